"""The report's charts."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, roc_curve

from vedette.evaluation.evaluate import Evaluation

_MOST_CLASSES_DRAWN = 60
_KNOWN, _UNKNOWN = "#1f77b4", "#d9541e"


def roc_curves(evaluation: Evaluation) -> Figure:
    figure = Figure((11, 4.6), layout="constrained")
    whole, corner = figure.subplots(1, 2)
    for name, scores in evaluation.curves.items():
        accepted, kept, _ = roc_curve(evaluation.is_known, scores)
        label = f"{'guarded cascade' if name == 'cascade' else name} ({evaluation.measure(scores).auroc:.4f})"
        style = {"cascade": ("k-", 2.2), "unguarded": ("k--", 1.4)}.get(name, ("-", 1.1))
        for axes in (whole, corner):
            axes.plot(accepted, kept, style[0], linewidth=style[1], label=label)
    whole.set(xlabel="unknowns accepted", ylabel="knowns kept")
    whole.legend(title="AUROC", loc="lower right")
    corner.set(xlabel="unknowns accepted (log scale)", xscale="log", xlim=(1e-4, 1), ylim=(0.9, 1.002))
    corner.grid(alpha=0.3)
    return figure


def score_histograms(evaluation: Evaluation) -> Figure:
    scores = evaluation.complete.scores
    figure = Figure((11, 5.6 if len(scores) > 3 else 2.9), layout="constrained")
    for index, (check, values) in enumerate(scores.items()):
        axes = figure.add_subplot(-(-len(scores) // 3), 3, index + 1, title=check, yscale="log")
        edges = np.histogram_bin_edges(values, 60).tolist()
        axes.hist(values[evaluation.is_known], edges, color=_KNOWN, alpha=0.6, label="known")
        axes.hist(values[~evaluation.is_known], edges, color=_UNKNOWN, alpha=0.6, label="unknown")
        if check in evaluation.checks:
            axes.axvline(evaluation.bundle.calibration.thresholds[check], color="k", linestyle="--", label="threshold")
        else:
            axes.set_title(f"{check} (no threshold)")
        axes.legend(fontsize=8)
    return figure


def confusion(evaluation: Evaluation) -> Figure:
    classes = evaluation.bundle.manifest.classes
    truth, answers = evaluation.truth, evaluation.served.answers
    mistakes = np.bincount(np.r_[truth, answers][np.tile(truth != answers, 2)] + 1, minlength=len(classes) + 1)[1:]
    drawn = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES_DRAWN])
    counts = confusion_matrix(truth, answers, labels=[*drawn, -1])
    names = [*(classes[label][:36] for label in drawn), "unknown"]

    side_in = min(12, 4 + 0.18 * len(names))
    figure = Figure((side_in, side_in), layout="constrained")
    axes = figure.add_subplot(xlabel="decision", ylabel="truth")
    if len(drawn) < len(classes):
        axes.set_title(f"the {len(drawn)} of {len(classes)} classes with the most mistakes")
    axes.imshow(np.ma.masked_equal(counts, 0), cmap="Blues", norm=LogNorm(0.3, max(2, counts.max())))
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    for row, column in np.argwhere(counts):
        colour = "white" if counts[row, column] > counts.max() ** 0.55 else "black"
        size = 5.5 if len(names) > 20 else 9
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", fontsize=size, color=colour)
    return figure


def against_members(evaluation: Evaluation) -> Figure:
    sizes = range(1, evaluation.votes.members + 1)
    accuracies, separations = zip(*map(evaluation.by_members, sizes), strict=True)
    figure = Figure((11, 3.2), layout="constrained")
    series = {"accuracy on knowns": accuracies, f"AUROC of {evaluation.checks[-1]}": [s.auroc for s in separations]}
    for axes, (title, values) in zip(figure.subplots(1, 2), series.items(), strict=True):
        axes.plot(sizes, values, "o-", color=_KNOWN, markersize=4)
        axes.set(title=title, xlabel="members averaged")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.ticklabel_format(useOffset=False)
        axes.grid(alpha=0.3)
    return figure

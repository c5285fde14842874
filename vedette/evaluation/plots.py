"""The report's charts, each small enough to read on a phone. None holds a class's name: few fonts have every script."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from vedette.evaluation.evaluate import Evaluation

_KNOWN, _UNKNOWN = "#1f77b4", "#d9541e"


def _axes(title: str, height_in: float = 2.8) -> Axes:
    axes = Figure((4, height_in), layout="constrained").add_subplot(title=title)
    axes.grid(alpha=0.3)
    return axes


def roc_curves(evaluation: Evaluation) -> Iterator[Axes]:
    if not evaluation.has_unknowns:
        return
    whole, corner = _axes("every keep", 3.6), _axes("the highest keeps", 3.6)
    for name, scores in evaluation.curves.items():
        accepted, kept, _ = roc_curve(evaluation.is_known, scores)
        label = f"{name} ({evaluation.measure(scores).auroc:.4f})"
        style = {"cascade": ("k-", 2.2), "unguarded": ("k--", 1.4)}.get(name, ("-", 1.1))
        for axes in (whole, corner):
            axes.plot(accepted, kept, style[0], linewidth=style[1], label=label)
    whole.set(xlabel="unknowns accepted", ylabel="knowns kept")
    whole.legend(title="AUROC", loc="lower right", fontsize=9)
    corner.set(xlabel="unknowns accepted", ylabel="knowns kept", xscale="log", xlim=(1e-4, 1), ylim=(0.9, 1.002))
    yield from (whole, corner)


def score_histograms(evaluation: Evaluation) -> Iterator[Axes]:
    for check, values in evaluation.complete.scores.items():
        axes = _axes(check if check in evaluation.checks else f"{check} (no threshold)")
        edges = np.histogram_bin_edges(values, 60).tolist()
        for name, rows, color in (("known", evaluation.is_known, _KNOWN), ("unknown", ~evaluation.is_known, _UNKNOWN)):
            if rows.any():
                axes.hist(values[rows], edges, histtype="stepfilled", log=True, color=color, alpha=0.6, label=name)
        if check in evaluation.checks:
            axes.axvline(evaluation.bundle.calibration.thresholds[check], color="k", linestyle="--", label="threshold")
        axes.legend(fontsize=9)
        yield axes


def against_members(evaluation: Evaluation) -> Iterator[Axes]:
    if evaluation.votes.members == 1:
        return
    sizes = range(1, evaluation.votes.members + 1)
    accuracies, aurocs = zip(*map(evaluation.by_members, sizes), strict=True)
    series = {"accuracy on knowns": accuracies}
    series |= {f"AUROC of {evaluation.checks[-1]}": aurocs} if evaluation.has_unknowns else {}
    for title, values in series.items():
        axes = _axes(title)
        axes.plot(sizes, values, "o-", color=_KNOWN, markersize=4)
        axes.set(xlabel="members averaged")
        axes.locator_params("x", integer=True)
        axes.ticklabel_format(useOffset=False)
        yield axes

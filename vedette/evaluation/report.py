"""`vedette eval --report`: one HTML file that needs no other."""

import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import confusion_matrix

from vedette.evaluation import findings, plots, reconstruction, tables
from vedette.evaluation.evaluate import Evaluation, Summary
from vedette.evaluation.frame_sets import FrameSets
from vedette.runtime.monitor import pictures
from vedette.storage import write_atomically

_MISTAKES_PICTURED = 8  # of each kind
_MOST_CLASSES_DRAWN = 60


def write(evaluation: Evaluation, sets: FrameSets, summary: Summary, found: findings.Findings, path: Path) -> None:
    charts = {
        "ROC curves": plots.roc_curves(evaluation),
        "Scores and thresholds": plots.score_histograms(evaluation),
        "Against the number of members": plots.against_members(evaluation),
    }
    pages = jinja2.Environment(loader=jinja2.PackageLoader("vedette", "evaluation"), autoescape=True)
    page = pages.get_template("report.html").render(
        name=evaluation.bundle.folder.resolve().name,
        summary=summary,
        found=found,
        headline=tables.headline(summary),
        keeps=tables.keeps(found),
        details=tables.details(summary, found),
        matrix=_confusion_matrix(evaluation),
        class_count=len(evaluation.bundle.manifest.classes),
        charts={title: {axes.get_title(): _png_url(axes) for axes in drawn} for title, drawn in charts.items()},
        mistakes=_mistakes(evaluation, sets),
    )
    write_atomically(path, page.encode(errors="backslashreplace"))


def _confusion_matrix(evaluation: Evaluation) -> dict[str | None, list[int]]:
    """By true class, of those with the most mistakes. The last row and column are for unknown."""
    truth, answers = evaluation.truth, evaluation.served.answers
    wrong = np.r_[truth, answers][np.tile(truth != answers, 2)]
    mistakes = np.bincount(wrong[wrong >= 0], minlength=len(evaluation.bundle.manifest.classes))
    drawn = np.r_[np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES_DRAWN]), -1]
    return dict(zip(evaluation.names_of(drawn), confusion_matrix(truth, answers, labels=drawn).tolist(), strict=True))


def _mistakes(evaluation: Evaluation, sets: FrameSets) -> list[dict[str, Any]]:
    """Each kind, with the worst first."""
    answers, known = evaluation.served.answers, evaluation.is_known
    least_familiar = np.argsort(evaluation.curves["cascade"], kind="stable")
    kinds = {
        "Unknowns accepted": (~known & (answers >= 0), least_familiar[::-1]),
        "Knowns given the wrong label": (known & (answers >= 0) & (answers != evaluation.truth), least_familiar[::-1]),
        "Knowns rejected": (known & (answers < 0), least_familiar),
    }
    ordered = {title: order[wrong[order]].tolist() for title, (wrong, order) in kinds.items() if wrong.any()}
    pictured = [row for rows in ordered.values() for row in rows[:_MISTAKES_PICTURED]]
    made = reconstruction.from_graph(evaluation.bundle, evaluation.backend_class, evaluation.frames[pictured])
    rebuilt = dict(zip(pictured, made, strict=False))

    def card(row: int) -> dict[str, Any]:
        (decision,) = evaluation.served.decisions(evaluation.bundle, slice(row, row + 1))
        return {"scores": decision.scores, "pictures": pictures.view_urls(evaluation.frames[row], rebuilt.get(row))}

    return [
        {
            "title": title,
            "all": findings.mistakes(evaluation, sets, rows),
            "cards": [card(row) for row in rows[:_MISTAKES_PICTURED]],
        }
        for title, rows in ordered.items()
    ]


def _png_url(axes: Axes) -> str:
    content = io.BytesIO()
    axes.figure.figure.savefig(content, format="png", dpi=150, metadata={"Software": None})
    return pictures.data_url(content.getvalue())

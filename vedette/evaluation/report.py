"""One self-contained HTML page about an evaluation."""

import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from vedette.evaluation import plots, reconstruction
from vedette.evaluation.evaluate import Evaluation, rows
from vedette.runtime.monitor import pictures
from vedette.storage import write_atomically

_MISTAKES_SHOWN = 8


def write(evaluation: Evaluation, path: Path) -> None:
    headline, table = rows(evaluation.summary())
    charts = {
        "ROC curves": plots.roc_curves(evaluation),
        "Scores and thresholds": plots.score_histograms(evaluation),
        "Confusion matrix, as served": plots.confusion(evaluation),
        "Accuracy and AUROC against the number of members": plots.against_members(evaluation),
    }
    pages = jinja2.Environment(loader=jinja2.PackageLoader("vedette", "evaluation"), autoescape=True)
    page = pages.get_template("report.html").render(
        name=evaluation.bundle.folder.resolve().name,
        headline=headline,
        table=table,
        charts={title: _png_url(figure) for title, figure in charts.items()},
        mistakes=_worst_mistakes(evaluation),
    )
    write_atomically(path, page.encode())


def _worst_mistakes(evaluation: Evaluation) -> dict[str, list[dict[str, Any]]]:
    answers, known, familiar = (
        evaluation.served.answers,
        evaluation.is_known,
        evaluation.curves["cascade"].astype(float),
    )
    kinds = {
        "Unknowns accepted, most familiar first": (~known & (answers >= 0), -familiar),
        "Knowns given the wrong label, most familiar first": (
            known & (answers >= 0) & (answers != evaluation.truth),
            -familiar,
        ),
        "Knowns rejected, least familiar first": (known & (answers < 0), familiar),
    }
    bundle = evaluation.bundle
    decisions = evaluation.served.decisions(bundle)
    shown = {f"{title} ({wrong.sum():,} in all)": _first(wrong, rank) for title, (wrong, rank) in kinds.items()}
    all_shown = [row for mistakes in shown.values() for row in mistakes]
    made = reconstruction.from_graph(bundle, evaluation.backend_class, evaluation.frames[all_shown])
    rebuilt = dict(zip(all_shown, made, strict=False))

    def card(row: int) -> dict[str, Any]:
        return {
            "truth": bundle.manifest.classes[evaluation.truth[row]] if known[row] else "unknown",
            "decision": decisions[row],
            "pictures": pictures.view_urls(evaluation.frames[row], rebuilt.get(row)),
        }

    return {title: [card(row) for row in mistakes] for title, mistakes in shown.items()}


def _first(wanted: NDArray[np.bool_], rank: NDArray[Any]) -> list[int]:
    order = np.argsort(rank, kind="stable")
    return order[wanted[order]][:_MISTAKES_SHOWN].tolist()


def _png_url(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=120, metadata={"Software": None})
    return pictures.data_url(content.getvalue())

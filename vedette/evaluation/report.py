"""One self-contained HTML page about an evaluation."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image
from skimage.metrics import structural_similarity

from vedette.evaluation import plots
from vedette.evaluation.evaluate import Evaluation, rows
from vedette.runtime.backends.onnxruntime import open_session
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
    answers, known, familiar = evaluation.served.answers, evaluation.is_known, evaluation.curves["cascade"].astype(int)
    kinds = {
        "Unknowns accepted, most familiar first": (~known & (answers >= 0), -familiar),
        "Knowns given the wrong label, most familiar first": (
            known & (answers >= 0) & (answers != evaluation.truth),
            -familiar,
        ),
        "Knowns rejected, least familiar first": (known & (answers < 0), familiar),
    }
    bundle = evaluation.bundle
    autoencoder = bundle.manifest.autoencoder and open_session(bundle.read(bundle.manifest.autoencoder))
    decisions = evaluation.served.decisions(bundle)

    def card(row: int) -> dict[str, Any]:
        pictures = {"frame": evaluation.frames[row]}
        if autoencoder:
            target, rebuilt = (batch[0] for batch in autoencoder.run(None, {"frames": evaluation.frames[row, None]}))
            pictures |= {"target": target, "rebuilt": rebuilt, "SSIM": _ssim_map(target, rebuilt)}
        return {
            "truth": bundle.manifest.classes[evaluation.truth[row]] if known[row] else "unknown",
            "decision": decisions[row],
            "pictures": {caption: _png_url(pixels) for caption, pixels in pictures.items()},
        }

    return {
        f"{title} ({wrong.sum():,} in all)": [card(row) for row in _first(wrong, rank)]
        for title, (wrong, rank) in kinds.items()
    }


def _first(wanted: NDArray[np.bool_], rank: NDArray[Any]) -> list[int]:
    order = np.argsort(rank, kind="stable")
    return order[wanted[order]][:_MISTAKES_SHOWN].tolist()


def _ssim_map(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.uint8]:
    _, local = structural_similarity(
        first, second, gaussian_weights=True, use_sample_covariance=False, channel_axis=2, full=True
    )
    return np.asarray(colormaps["viridis"](local.mean(axis=2).clip(0, 1), bytes=True))


def _png_url(picture: Figure | NDArray[np.uint8]) -> str:
    content = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(content, format="png", dpi=120, metadata={"Software": None})
    else:
        Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture).save(content, "PNG")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"

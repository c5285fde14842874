"""The command that says why a frame was accepted or refused."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from vedette.cli.options import BackendName, BundlePath, EarlyExit, PrecisionName
from vedette.cli.tables import print_table
from vedette.errors import InputError

log = logging.getLogger(__name__)


def explain(
    bundle: BundlePath,
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="One image file.", show_default=False)],
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="Where to draw it.")] = Path("explanation.png"),
    backend: BackendName = None,
    precision: PrecisionName = None,
    early_exit: EarlyExit = True,
) -> None:
    """Print and draw why a frame is accepted or rejected. The decision is the one that `classify` gives."""
    from vedette import images, storage
    from vedette.bundle import Bundle
    from vedette.engines import build
    from vedette.evaluation import explanation, explanation_picture
    from vedette.runtime.monitor import pictures

    if not image.is_file():
        raise InputError(f"{image} is not a file; expected one image")
    if out.suffix.lower() != ".png" or out.resolve() == image.resolve():
        raise InputError(f"got --out {out}; expected a name that ends in .png and is not the image's own")
    pixels = images.read(image, Bundle.open(bundle).manifest.frame.reduction)
    with build.load(bundle, backend, precision, early_exit=early_exit) as cascade:
        found = explanation.explain(cascade, pixels)
    try:
        storage.write_atomically(out, pictures.to_png(explanation_picture.draw(found)))
    except OSError as error:
        raise InputError(f"cannot write {out} ({error.strerror}); name another place with --out") from error

    print_table([(found.verdict,), (found.ensemble,)])
    rows = []
    for score in found.scores:
        threshold = "none" if score.threshold is None else f"{score.threshold:.4g}"
        rows.append((score.check, f"{score.value:.4g}", threshold, score.result, score.standing))
    print_table(rows, ["check", "score", "threshold", "result", "among calibration frames"])
    print_table([(name, f"{probability:.1%}") for name, probability in found.top_classes], ["class", "probability"])
    log.info("drawn in %s", out)

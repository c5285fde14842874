"""The command that adds a scout to a bundle."""

from pathlib import Path
from typing import Annotated

import typer

from vedette.cli.options import BundlePath
from vedette.cli.verdict import print_outcome


def scout(
    bundle: BundlePath,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Frames like those to be served. No labels are needed.")],
    known: Annotated[
        Path, typer.Option(metavar="DATA", help="Known frames to calibrate on again, as for `calibrate`.")
    ],
    unknown: Annotated[Path | None, typer.Option(metavar="DATA", help="Frames that should be rejected.")] = None,
    student: Annotated[
        str,
        typer.Option(
            metavar="NAME|FOLDER|none",
            help="A small pretrained network to build on, or none.",
            show_default="MobileNetV4-small, for frames over 64 pixels",
        ),
    ] = "auto",
    steps: Annotated[int | None, typer.Option(min=1, help="Of training; more make it settle more.")] = None,
) -> None:
    """Distil a small network that settles most frames before a calibrated bundle's own networks run."""
    from vedette.training.recipe import ScoutSettings
    from vedette.training.scout.add import add_scout

    print_outcome(add_scout(bundle, data, known, unknown, ScoutSettings(student=student, steps=steps)))

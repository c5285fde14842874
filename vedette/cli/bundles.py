"""Commands that make bundles and engines."""

from pathlib import Path
from typing import Annotated

import typer

from vedette.cli.options import BackendName, BundlePath, PrecisionName

Out = Annotated[Path, typer.Option("--out", metavar="BUNDLE", help="The folder to write.")]
_KEEP_HELP = "The share of known frames that the whole cascade keeps.  [default: 0.99]"


def train(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A folder of class folders, or an .npz.")],
    out: Out,
    members: Annotated[int | None, typer.Option(min=1, help="The size of the ensemble.  [default: 5]")] = None,
    recipe: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Further settings.")] = None,
    confusers: Annotated[Path | None, typer.Option(metavar="DATA", help="Images to learn as unknown.")] = None,
    measured: Annotated[Path | None, typer.Option(metavar="DATA", help="Real frames to add to synthetic DATA.")] = None,
    measured_frames: Annotated[int | None, typer.Option(min=0, help="Take only this many, evenly by class.")] = None,
    keep: Annotated[float | None, typer.Option(help=_KEEP_HELP)] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="[default: 0]")] = None,
) -> None:
    """Train, export and calibrate a bundle. Run it again to resume, or to add members."""
    from msgspec.structs import replace

    from vedette.training import recipe as recipes
    from vedette.training.train import train

    settings = recipes.read(recipe) if recipe else recipes.Recipe()
    settings = replace(
        settings,
        members=replace(settings.members, count=members or settings.members.count),
        keep=settings.keep if keep is None else keep,
        seed=settings.seed if seed is None else seed,
    )
    bundle = train(data, out, settings, confusers, measured, measured_frames)
    print(f"{out} is ready to serve: bundle {bundle.id}")


def calibrate(
    bundle: BundlePath,
    known: Annotated[Path, typer.Option(metavar="DATA", help="Known frames that the networks were not trained on.")],
    unknown: Annotated[Path | None, typer.Option(metavar="DATA", help="Frames that should be rejected.")] = None,
    keep: Annotated[float | None, typer.Option(help=_KEEP_HELP)] = None,
    youden: Annotated[bool, typer.Option("--youden", help="In place of --keep, take the largest TPR − FPR.")] = False,
    exit_budget: Annotated[
        float, typer.Option(min=0, max=0.5, help="The share of decisions that early exit may change; 0 turns it off.")
    ] = 0.002,
    remeasure: Annotated[
        bool,
        typer.Option("--remeasure", help="Measure the INT8 ranges and order the members anew: engines are rebuilt."),
    ] = False,
    backend: BackendName = None,
    precision: PrecisionName = None,
) -> None:
    """Set every threshold together, on the engines that will serve."""
    from vedette import datasets
    from vedette.bundle import Bundle
    from vedette.calibration.calibrate import DEFAULT_KEEP, calibrate

    if youden and keep is not None:
        raise typer.BadParameter("--youden chooses the share to keep, so leave out --keep")
    opened = Bundle.open(bundle)
    frame_format = opened.manifest.frame
    calibrated = calibrate(
        opened,
        datasets.load(known, frame_format),
        datasets.load(unknown, frame_format).frames if unknown else None,
        None if youden else DEFAULT_KEEP if keep is None else keep,
        exit_budget=exit_budget,
        remeasure=remeasure,
        backend=backend,
        precision=precision,
    )
    found = calibrated.calibration
    lowest, highest = found.keep_interval
    print(f"{bundle} keeps {found.keep:.2%} of known frames ({lowest:.2%} to {highest:.2%}): bundle {calibrated.id}")

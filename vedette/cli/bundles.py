"""Commands that make bundles and engines."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from vedette.cli.options import BackendName, BundlePath, MaxBatch, PrecisionName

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
    from vedette.bundle import Bundle
    from vedette.calibration.calibrate import DEFAULT_KEEP, calibrate
    from vedette.data import datasets
    from vedette.runtime.backends.base import EngineOptions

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
        engines=EngineOptions(backend, precision),
    )
    found = calibrated.calibration
    lowest, highest = found.keep_interval
    print(f"{bundle} keeps {found.keep:.2%} of known frames ({lowest:.2%} to {highest:.2%}): bundle {calibrated.id}")


def export(
    member: Annotated[
        list[str], typer.Option(metavar="MODEL...", help="Classifiers: .onnx, .pt2, or module:factory@weights.")
    ],
    out: Out,
    more_members: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    autoencoder: Annotated[str | None, typer.Option(metavar="MODEL", help="Returns its input, rebuilt.")] = None,
    gate: Annotated[str | None, typer.Option(metavar="MODEL", help="One logit for known, or two.")] = None,
    size: Annotated[str | None, typer.Option(metavar="N|WxH", help="Needed if the first member does not say.")] = None,
    color: Annotated[Literal["rgb", "gray"] | None, typer.Option(help="[default: the first member's, or rgb]")] = None,
    mean: Annotated[str, typer.Option(metavar="R,G,B", help="Models get (pixels / 255 − mean) / std.")] = "0",
    std: Annotated[str, typer.Option(metavar="R,G,B")] = "1",
    classes: Annotated[Path | None, typer.Option(metavar="FILE", help="One class name a line.")] = None,
    resize: Literal["area", "linear"] = "area",
    error: Annotated[Literal["ssim", "rmse"], typer.Option(help="How the autoencoder is scored.")] = "ssim",
    objectosphere: Annotated[bool, typer.Option("--objectosphere", help="The members were trained with it.")] = False,
) -> None:
    """Make a bundle from your own models. Calibrate it next."""
    from vedette.export.models.own_models import export_models, read_class_names

    try:
        means, deviations = ([float(number) for number in text.split(",")] for text in (mean, std))
    except ValueError:
        raise typer.BadParameter(
            "--mean and --std take numbers with commas between, such as 0.485,0.456,0.406"
        ) from None
    sides = re.fullmatch(r"(\d+)(?:[x×](\d+))?", size or "")
    if size and not sides:
        raise typer.BadParameter("--size takes 224, or a width and a height such as 320x240")
    export_models(
        [*member, *(more_members or [])],
        out,
        autoencoder=autoencoder,
        gate=gate,
        size=(int(sides[2] or sides[1]), int(sides[1])) if sides else None,
        color=color,
        mean=means,
        std=deviations,
        classes=read_class_names(classes) if classes else None,
        resize=resize,
        error=error,
        objectosphere=objectosphere,
    )
    print(f"{out} is written; next: vedette calibrate {out} --known DATA")


def build(
    bundle: BundlePath,
    backend: BackendName = None,
    precision: PrecisionName = None,
    max_batch: MaxBatch = None,
    graphs_only: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only write the ONNX files that TensorRT would be given.")
    ] = None,
) -> None:
    """Build this device's engines, and check them against the bundle's reference outputs."""
    if graphs_only:
        from vedette.bundle import Bundle
        from vedette.engines import tensorrt_graphs

        print(*tensorrt_graphs.write(Bundle.open(bundle), graphs_only, precision), sep="\n")
        return
    from vedette.engines import reference
    from vedette.engines.build import load

    with load(bundle, backend, precision, max_batch) as cascade:
        agreement = reference.check(cascade)
        print(
            f"{cascade.options}: {', '.join(cascade.engines)};"
            f" {agreement.changed} of {agreement.frames} reference labels changed"
        )

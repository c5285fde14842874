"""Commands that make bundles and engines."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vedette.cli.options import BackendName, BundlePath, MaxBatch, Out, PrecisionName, RayAddress
from vedette.cli.verdict import print_outcome

if TYPE_CHECKING:
    from vedette.bundle import Bundle

KeepText = Annotated[
    str | None,
    typer.Option(
        "--keep",
        metavar="auto|SHARE",
        help="The share of known frames to keep. auto takes the one from 0.90 to 0.99 with the fewest errors.",
        show_default="auto",
    ),
]


def _parse_keep(text: str | None) -> float | Literal["auto"]:
    try:
        return "auto" if text is None or text == "auto" else float(text)
    except ValueError:
        raise typer.BadParameter(f"got --keep {text}; expected auto, or a share such as 0.95") from None


def train(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A folder of class folders, or an .npz.")],
    out: Out,
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FOLDER|none",
            help="A pretrained network of timm or transformers to build on, or none to train from scratch.",
            show_default="DINOv2-small for photos and small sets",
        ),
    ] = None,
    old: Annotated[
        Path | None, typer.Option("--from", metavar="BUNDLE", help="Reuse all that this bundle can give.")
    ] = None,
    members: Annotated[int | None, typer.Option(min=1, help="The size of the ensemble.  [default: 5]")] = None,
    recipe: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Further settings.")] = None,
    confusers: Annotated[Path | None, typer.Option(metavar="DATA", help="Images to learn as unknown.")] = None,
    measured: Annotated[Path | None, typer.Option(metavar="DATA", help="Real frames to add to synthetic DATA.")] = None,
    measured_frames: Annotated[int | None, typer.Option(min=0, help="Take only this many, evenly by class.")] = None,
    scout: Annotated[
        bool | None,
        typer.Option(help="Add a small network that settles most frames.", show_default="where it pays"),
    ] = None,
    keep: KeepText = None,
    seed: Annotated[int | None, typer.Option(min=0, help="[default: 0]")] = None,
    ray: RayAddress = None,
) -> None:
    """Train, export and calibrate a bundle. Run it again to resume, or to add members."""
    from msgspec.structs import replace

    from vedette.bundle import Bundle
    from vedette.data import layouts
    from vedette.training import recipe as recipes
    from vedette.training.train import train

    settings, stated = recipes.read(recipe) if recipe else (recipes.Recipe(), set())
    stated |= {name for name, given in (("members.count", members), ("keep", keep)) if given}
    settings = replace(
        settings,
        members=replace(settings.members, count=members or settings.members.count),
        scout=settings.scout if scout is None else replace(settings.scout, enabled=scout),
        backbone=backbone or settings.backbone,
        keep=settings.keep if keep is None else _parse_keep(keep),
        seed=settings.seed if seed is None else seed,
    )
    spread = None
    if ray is not None:
        from vedette.cluster import train as on_cluster
        from vedette.cluster.workers import check_address

        check_address(ray)
        spread = partial(on_cluster.train_members, ray)
    earlier = Bundle.open(old) if old else None
    bundle = train(data, out, settings, confusers, measured, measured_frames, earlier, spread, stated)
    if test_split := layouts.splits(data).get("test"):
        _print_test_result(bundle, test_split)
    print_outcome(bundle)


def _print_test_result(bundle: "Bundle", folder: Path) -> None:
    from vedette.data import datasets
    from vedette.engines.build import load

    test = datasets.load(folder, bundle.manifest.frame).only(bundle.manifest.classes)
    if len(test):
        with load(bundle.folder) as cascade:
            answers = cascade.judge(test.frames, bundle.calibration.thresholds).answers
        kept, right = (answers >= 0).sum(), (answers == test.labels).sum()
        print(f"{folder}, neither trained nor calibrated on: {kept} of {len(test)} kept, and {right} of those right")


def calibrate(
    bundle: BundlePath,
    known: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Known frames that were not trained on. Without it, stored scores are used."),
    ] = None,
    unknown: Annotated[Path | None, typer.Option(metavar="DATA", help="Frames that should be rejected.")] = None,
    keep: KeepText = None,
    youden: Annotated[bool, typer.Option("--youden", help="As --keep auto against --unknown, but any share.")] = False,
    exit_budget: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=0.5,
            help="The share of decisions that early exit may change; 0 turns it off.",
            show_default="0.002, or 0.005 with a scout on a backbone",
        ),
    ] = None,
    remeasure: Annotated[
        bool,
        typer.Option("--remeasure", help="Measure the INT8 ranges and order the members anew: engines are rebuilt."),
    ] = False,
    store_frames: Annotated[
        bool, typer.Option("--store-frames", help="Check engines on 200 of these frames, which the bundle then holds.")
    ] = False,
    restore: Annotated[
        str | None, typer.Option(metavar="ID", help="Go back to a calibration that `inspect` lists.")
    ] = None,
    backend: BackendName = None,
    precision: PrecisionName = None,
) -> None:
    """Set every threshold together, on the engines that will serve, and say how good the bundle is."""
    from vedette.bundle import Bundle, writing
    from vedette.calibration import calibrate as steps
    from vedette.data import datasets
    from vedette.runtime.backends.base import EngineOptions

    changes_the_fit = bool(keep or youden or unknown or exit_budget is not None)
    if youden and keep:
        raise typer.BadParameter("--youden chooses the share to keep, so leave out --keep")
    if restore and (known or changes_the_fit):
        raise typer.BadParameter("--restore goes alone")
    if not known and (remeasure or store_frames or backend or precision or not (changes_the_fit or restore)):
        raise typer.BadParameter(
            "give --known DATA; only --keep, --unknown, --youden, --exit-budget and --restore work without it"
        )
    wanted: Literal["auto", "youden"] | float = "youden" if youden else _parse_keep(keep)

    Bundle.open(bundle)  # or the lock would be made in a folder that is no bundle
    with writing(bundle):
        opened = Bundle.open(bundle)
        strangers = datasets.load(unknown, opened.manifest.frame).frames if unknown else None
        if restore:
            calibrated = steps.restore(opened, restore)
        elif not known:
            is_stated = keep or youden or unknown
            calibrated = steps.change_keep(opened, wanted if is_stated else None, exit_budget, strangers)
        else:
            calibrated = steps.calibrate(
                opened,
                datasets.load(known, opened.manifest.frame, ["val"]),
                strangers,
                wanted,
                exit_budget=exit_budget,
                remeasure=remeasure,
                store_frames=store_frames,
                engines=EngineOptions(backend, precision),
            )
    print_outcome(calibrated)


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
        idle = [cascade.scout.spec.kind] if cascade.scout and cascade.scout.is_idle else []
        print(
            f"{cascade.options}: {', '.join(name for name in cascade.engines if name not in idle)};"
            f" {agreement.changed} of {agreement.frames} reference labels changed"
        )

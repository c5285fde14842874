"""`vedette export`."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from vedette.cli.options import Out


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

"""`vedette export`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from vedette.cli.options import Out


def _numbers(option: str, text: str | None) -> Any:
    try:
        return None if text is None else tuple(float(number) for number in text.split(","))
    except ValueError:
        raise typer.BadParameter(f"got {option} {text}; expected numbers with commas between") from None


def export(
    member: Annotated[
        list[str],
        typer.Option(
            metavar="MODEL...", help="Classifiers: .onnx, .pt2, module:factory@weights, a hub name, or its folder."
        ),
    ],
    out: Out,
    more_members: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    autoencoder: Annotated[str | None, typer.Option(metavar="MODEL", help="Returns its input, rebuilt.")] = None,
    gate: Annotated[str | None, typer.Option(metavar="MODEL", help="One logit for known, or two.")] = None,
    classes: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names: text, CSV, JSON or YAML.")] = None,
    logits: Annotated[str | None, typer.Option(metavar="NAME", help="The members' output, among several.")] = None,
    size: Annotated[str | None, typer.Option(metavar="N|WxH", help="Needed if the first member does not say.")] = None,
    fit: Annotated[
        Literal["stretch", "crop", "letterbox"] | None,
        typer.Option(help="For photos of another shape.", show_default="stretch"),
    ] = None,
    crop_share: Annotated[
        float | None, typer.Option(min=0.1, max=1, help="Keep this share of each side: 0.875 is 224 of 256.")
    ] = None,
    resize: Annotated[
        Literal["area", "fast", "linear", "bilinear", "bicubic"] | None,
        typer.Option(help="linear is OpenCV's. bilinear and bicubic are Pillow's.", show_default="area"),
    ] = None,
    color: Annotated[
        Literal["rgb", "bgr", "gray"] | None, typer.Option(help="The channels that models take.", show_default="rgb")
    ] = None,
    layout: Annotated[
        Literal["nchw", "nhwc"] | None, typer.Option(help="Needed if a model's sizes do not show it.")
    ] = None,
    pixel_range: Annotated[
        str | None, typer.Option("--range", metavar="BLACK,WHITE", help="Such as 0,255 or -1,1.", show_default="0,1")
    ] = None,
    mean: Annotated[
        str | None, typer.Option(metavar="A,B,C", help="Taken off next, in the models' channel order.")
    ] = None,
    std: Annotated[str | None, typer.Option(metavar="A,B,C", help="Divided by last.")] = None,
    error: Annotated[Literal["ssim", "rmse"], typer.Option(help="How the autoencoder is scored.")] = "ssim",
    objectosphere: Annotated[bool, typer.Option("--objectosphere", help="The members were trained with it.")] = False,
) -> None:
    """Make a bundle from your own models. Calibrate it next.

    What a model says of its preprocessing and its classes comes before the defaults below.
    """
    from vedette.export.models.labels import read_class_names
    from vedette.export.models.own_models import export_models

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
        layout=layout,
        pixel_range=_numbers("--range", pixel_range),
        mean=_numbers("--mean", mean),
        std=_numbers("--std", std),
        classes=read_class_names(classes) if classes else None,
        logits=logits,
        resize=resize,
        fit=fit,
        crop_share=crop_share,
        error=error,
        objectosphere=objectosphere,
    )
    print(f"{out} is written; next: vedette calibrate {out} --known DATA")

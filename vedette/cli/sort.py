"""`vedette sort`."""

from pathlib import Path
from typing import Annotated

import typer

from vedette.cli.tables import print_table


def sort(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Pictures, such as saved rejects.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, for copies of them.")],
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME|FOLDER", help="What judges likeness.", show_default="DINOv2-small")
    ] = None,
) -> None:
    """Sort pictures into folders of similar ones. Name a folder, and it is a class."""
    from vedette.training.pretrained import choice, sorting

    sizes = sorting.sort(folder, out, backbone or choice.DEFAULT_BACKBONE)
    print_table((str(out / name), f"{count:,}") for name, count in sizes.items())

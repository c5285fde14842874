"""Results on stdout, as tables or JSON."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any


def print_table(rows: Iterable[Sequence[str]], heading: Sequence[str] = ()) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*heading, box=box.SIMPLE_HEAD, show_header=bool(heading), show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    for column in table.columns[1:] if heading else ():
        column.justify = "right"
    console = Console(markup=False, emoji=False, highlight=False)  # class names are text, whatever they hold
    console.width = console.width if console.is_terminal else 160
    console.print(table, "")


def print_json(value: Any) -> None:
    import msgspec

    print(msgspec.json.format(msgspec.json.encode(value).decode()))


def print_lines(lines: Iterable[bytes]) -> None:
    """Flushed as they come, for whatever is reading the pipe."""
    output = sys.stdout.buffer
    for line in lines:
        output.write(line + b"\n")
        output.flush()

"""Results on stdout, as tables or JSON."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vedette.evaluation.tables import TextTable


def print_table(rows: Iterable[Sequence[str]], heading: Sequence[str] = (), text_columns: int = 1) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(*heading, box=box.SIMPLE_HEAD, show_header=bool(heading), show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    for place, column in enumerate(table.columns):
        column.overflow = "fold"  # a name or a path is never cut short
        column.justify = "right" if heading and place >= text_columns else "left"
    console = Console(markup=False, emoji=False, highlight=False)  # class names are text, whatever they hold
    console.width = console.width if console.is_terminal else 160
    console.print(table, "")


def print_titled(table: "TextTable", most_rows: int | None = None) -> None:
    if table.rows:
        cut = most_rows is not None and len(table.rows) > most_rows
        print(table.title + f" (the first {most_rows} of {len(table.rows):,}; --json has all)" * cut)
        print_table(table.rows[:most_rows], table.heading, table.text_columns)


def print_warnings(warnings: Iterable[str]) -> None:
    sys.stdout.flush()  # so that they come last, where they are seen
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


def print_json(value: Any) -> None:
    import msgspec

    print(msgspec.json.format(msgspec.json.encode(value).decode()))


def print_lines(lines: Iterable[bytes]) -> None:
    """Flushed as they come, for whatever is reading the pipe."""
    output = sys.stdout.buffer
    for line in lines:
        output.write(line + b"\n")
        output.flush()

"""`vedette doctor`."""

import json

import typer

from vedette.cli.options import AsJson

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def doctor(as_json: AsJson = False) -> None:
    """Try the libraries, a clip, the kernels and a small engine, and give remedies. Exits with 1 if a check failed."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from vedette.engines.doctor import examine

    findings = examine()
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    else:
        table = Table(Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold"), box=None, show_header=False)
        for subject, status, detail, remedy in findings:
            table.add_row(subject, Text(status, _COLOURS[status]), Text(f"{detail}\n→ {remedy}" if remedy else detail))
        Console().print(table)
    if any(finding.status == "failed" for finding in findings):
        raise typer.Exit(1)

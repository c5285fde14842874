"""The command that says whether a new bundle may replace an old one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vedette.cli.options import AsJson, BackendName, PrecisionName, TestKnown, TestUnknown
from vedette.cli.tables import print_json, print_table, print_titled, print_warnings
from vedette.errors import InputError

if TYPE_CHECKING:
    from vedette.evaluation.comparison import Comparison, Side

_CHANGES_LISTED = 20
_CLASSES_LISTED = 60


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The bundle that serves now.", show_default=False)],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The bundle to replace it.", show_default=False)],
    known: TestKnown,
    unknown: TestUnknown = None,
    tolerance: Annotated[
        float,
        typer.Option(metavar="SHARE", min=0, max=0.5, help="Pass a net loss of up to this share of a class's frames."),
    ] = 0.0,
    as_json: AsJson = False,
    backend: BackendName = None,
    precision: PrecisionName = None,
) -> None:
    """Run two bundles on the same frames, and exit with 1 if NEW is worse beyond noise."""
    import functools

    from vedette.bundle import Bundle
    from vedette.engines import build
    from vedette.evaluation import comparison
    from vedette.evaluation.evaluate import Evaluation
    from vedette.evaluation.frame_sets import FrameSets

    read = functools.cache(lambda frame_format: FrameSets(known, unknown or [], frame_format))
    old_sets, new_sets = map(read, [Bundle.open(folder).manifest.frame for folder in (old, new)])
    if unpaired := set(old_sets.files) ^ set(new_sets.files):
        raise InputError(f"{min(unpaired)} could be read for only one of the bundles; leave it out")

    def evaluated(folder: Path, sets: FrameSets) -> Evaluation:
        with build.load(folder, backend, precision) as cascade:
            return Evaluation(cascade, sets.known, sets.unknown)

    found = comparison.compare(evaluated(old, old_sets), evaluated(new, new_sets), old_sets, tolerance)
    if as_json:
        print_json(found)
    else:
        _print_tables(found)
    print_warnings(found.warnings)
    if not as_json:
        print(f"{new} is {'WORSE than' if found.is_worse else 'no worse than'} {old}", *found.losses, sep="\n  ")
    raise typer.Exit(found.is_worse)


def _print_tables(found: "Comparison") -> None:
    from vedette.evaluation.tables import TextTable, percent

    def described(side: "Side") -> dict[str, str]:
        return {
            "bundle": side.bundle,
            "engines": side.engines,
            "frames": side.frame,
            "classes": str(side.classes),
            "keep": f"{side.keep:g}",
            "accuracy on knowns": percent(side.accuracy),
            "knowns kept": percent(side.knowns_kept),
            "unknowns accepted": percent(side.unknowns_accepted),
            "frames/s": f"{side.frames_per_s:,.0f}",
        }

    old, new = described(found.old), described(found.new)
    print_table([(name, old[name], new[name]) for name in old], ["", "old", "new"])
    classes = sorted(found.classes, key=lambda each: (each.verdict == "same", each.chance_of_loss))
    parts = [
        (
            each.name,
            each.kind,
            f"{each.frames:,}",
            percent(each.old_right),
            percent(each.new_right),
            f"+{each.better:,} −{each.worse:,}",
            {"worse": "WORSE", "same": "", "better": "better"}[each.verdict],
        )
        for each in (*found.totals, *classes)
    ]
    heading = ["class", "kind", "frames", "old", "new", "changed", "verdict"]
    print_titled(TextTable("Frames decided rightly", heading, parts, 2), _CLASSES_LISTED)
    changed = [
        (each.file, each.truth or "(unknown)", each.old or "(rejected)", each.new or "(rejected)", each.change)
        for each in found.changed
    ]
    print_titled(TextTable("Frames that changed", ["file", "class", "old", "new", ""], changed, 5), _CHANGES_LISTED)

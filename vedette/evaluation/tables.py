"""`eval`'s figures in words, for the terminal and the report."""

from collections.abc import Sequence
from typing import NamedTuple

from vedette.evaluation.evaluate import Summary
from vedette.evaluation.findings import Findings, Unknowns


class TextTable(NamedTuple):
    title: str
    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the rest hold figures


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.2%}"


def headline(summary: Summary) -> list[tuple[str, str]]:
    rows = {
        "frames": f"{summary.known_frames:,} known, {summary.unknown_frames:,} unknown",
        "engines": f"{summary.backend} {summary.precision}, bundle {summary.bundle}",
        "accuracy on knowns": percent(summary.accuracy),
        "AUROC": summary.cascade and f"{summary.cascade.auroc:.4f}",
        "OSCR": summary.cascade and f"{summary.cascade.oscr:.4f}",
        "as served: knowns kept": percent(summary.knowns_kept),
        "as served: accuracy on those kept": percent(summary.accuracy_when_kept),
        "as served: unknowns accepted": percent(summary.unknowns_accepted)
        if summary.unknown_frames
        else "not measured: give --unknown DATA",
        "as served: knowns settled by the scout": None
        if summary.knowns_settled_by_scout is None
        else percent(summary.knowns_settled_by_scout),
        "as served: members per known frame": f"{summary.members_per_known_frame:.2f}",
        "as served: decisions changed by early exit": percent(summary.changed_by_early_exit),
    }
    return [(words, figure) for words, figure in rows.items() if figure]


def keeps(found: Findings) -> TextTable:
    rows = [
        (
            f"{each.keep:g}" + " (its own)" * each.is_own,
            *map(percent, (each.knowns_kept, each.accuracy_when_kept, each.unknowns_accepted)),
        )
        for each in found.keeps
    ]
    return TextTable("Which keep?", ["keep", "knowns kept", "right, of those", "unknowns accepted"], rows)


def details(summary: Summary, found: Findings) -> list[TextTable]:
    classes = [(each.name, f"{each.frames:,}", percent(each.kept), percent(each.accuracy)) for each in found.classes]
    confused = [(each.truth, each.taken_for, f"{each.frames:,}", percent(each.share)) for each in found.confused]
    return [
        _unknowns("Unknown sets", "set", found.unknown_sets, with_sources=True),
        _unknowns(
            "Unknown classes, the most accepted first", "class", found.unknown_classes, len(found.unknown_sets) > 1
        ),
        TextTable("Known classes, the weakest first", ["class", "frames", "kept", "accuracy"], classes),
        TextTable("Confused pairs, as served", ["class", "taken for", "frames", "of the class"], confused, 2),
        _checks(summary),
    ]


def _unknowns(title: str, kind: str, parts: list[Unknowns], with_sources: bool) -> TextTable:
    rows = [
        (
            ": ".join(filter(None, (each.source * with_sources, each.name))),
            each.most_often_as or "",
            f"{each.frames:,}",
            percent(each.accepted),
        )
        for each in parts
    ]
    return TextTable(title, [kind, "mostly as", "frames", "accepted"], rows, 2)


def _checks(summary: Summary) -> TextTable:
    title, knowns, unknowns = "Checks", summary.knowns_rejected_by, summary.unknowns_rejected_by
    if not (summary.cascade and summary.unguarded):
        return TextTable(title, ["score", "knowns rejected"], [(name, f"{count:,}") for name, count in knowns.items()])
    rows = []
    for name, each in {**summary.by_check, "unguarded": summary.unguarded, "cascade": summary.cascade}.items():
        counts = (
            f"{sum(by.values()):,}" if name == "cascade" else f"{by[name]:,}" if name in by else ""
            for by in (knowns, unknowns)
        )
        rows.append((name, f"{each.auroc:.4f}", f"{each.oscr:.4f}", *counts))
    return TextTable(title, ["score", "AUROC", "OSCR", "knowns rejected", "unknowns rejected"], rows)

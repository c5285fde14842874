"""`vedette compare`: two bundles' decisions on the same frames, and whether the new one's are worse."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette.errors import InputError
from vedette.evaluation.evaluate import Evaluation
from vedette.evaluation.findings import fitted_warning
from vedette.evaluation.frame_sets import FrameSets, Mask
from vedette.evaluation.paired_test import chance_of_gain
from vedette.quality import quoted

_FALSE_ALARMS = 0.05  # for a whole comparison: half for the totals, and half for the classes
_MOST_TOTALS = 2  # the knowns and the unknowns
_FEWEST_GROUPS = math.ceil(-math.log2(_FALSE_ALARMS / 2 / _MOST_TOTALS))  # with fewer, no loss is beyond chance
_RIGHT, _REJECTED, _WRONG_LABEL = 1, 0, -1

Kind = Literal["known", "added", "dropped", "unknown"]


class Side(msgspec.Struct):
    """The knowns are the frames of classes that both bundles have."""

    bundle: str
    engines: str
    frame: str
    classes: int
    keep: float
    accuracy: float
    knowns_kept: float
    unknowns_accepted: float | None
    frames_per_s: float


class Part(msgspec.Struct):
    """Some of the frames. An unknown one is right if it is rejected."""

    name: str
    kind: Kind
    frames: int
    old_right: float
    new_right: float
    better: int
    worse: int
    chance_of_loss: float  # of one this large, between equally good bundles
    verdict: Literal["better", "same", "worse"]


class Change(msgspec.Struct):
    file: str
    truth: str | None  # None if it is unknown
    old: str | None  # None if it was rejected
    new: str | None
    change: Literal["worse", "same", "better"]


class Comparison(msgspec.Struct):
    is_worse: bool
    losses: list[str]  # why it is
    warnings: list[str]
    old: Side
    new: Side
    totals: list[Part]
    classes: list[Part]
    changed: list[Change]  # those that got worse first


def compare(old: Evaluation, new: Evaluation, sets: FrameSets, tolerance: float) -> Comparison:
    """A loss of up to `tolerance` of a part's frames passes, however sure it is."""
    old_classes, new_classes = set(old.bundle.manifest.classes), set(new.bundle.manifest.classes)
    kinds = _kinds(sets, old_classes, new_classes)
    known, unknown = kinds == "known", kinds == "unknown"
    if (objects := len(np.unique(sets.groups[known]))) < _FEWEST_GROUPS:
        raise InputError(
            f"the known frames show only {objects} distinct pictures of classes that both bundles have, so no loss"
            f" could be told from chance; give at least {_FEWEST_GROUPS}, and hundreds to find a small one"
        )
    truths = sets.classes.copy()
    truths[unknown] = None
    before, after = old.names_of(old.served.answers), new.names_of(new.served.answers)
    old_merits, new_merits = (
        np.select([labels == truths, side.served.answers < 0], [_RIGHT, _REJECTED], _WRONG_LABEL)
        for side, labels in ((old, before), (new, after))
    )
    changes = np.sign(new_merits - old_merits)

    def part(name: str, rows: Mask, level: float) -> Part:
        own, groups = changes[rows], sets.groups[rows]
        chance_of_loss = chance_of_gain(-own, groups)
        is_worse, is_better = chance_of_loss <= level and -own.mean() > tolerance, chance_of_gain(own, groups) <= level
        return Part(
            name=name,
            kind=kinds[rows][0],
            frames=len(own),
            old_right=float((old_merits[rows] == _RIGHT).mean()),
            new_right=float((new_merits[rows] == _RIGHT).mean()),
            better=int((own > 0).sum()),
            worse=int((own < 0).sum()),
            chance_of_loss=chance_of_loss,
            verdict="worse" if is_worse else "better" if is_better else "same",
        )

    def parts(named: list[tuple[str, Mask]]) -> list[Part]:
        return [part(name, rows, _FALSE_ALARMS / 2 / len(named)) for name, rows in named]

    totals = parts([("all knowns", known)] + [("all unknowns", unknown)] * bool(unknown.any()))
    classes = parts([*sets.by_class(~unknown), *_unknown_parts(sets, unknown)])
    losses = [
        f"{each.name}: {each.worse:,} of {each.frames:,} frames got worse, and {each.better:,} better"
        for each in (*totals, *classes)
        if each.verdict == "worse"
    ]
    if dropped := old_classes - new_classes - set(sets.classes[~sets.given_as_known]):
        losses.append(f"it lacks {quoted(dropped)}; if that is meant, give their folders as --unknown")
    changed = np.flatnonzero(before != after)
    return Comparison(
        is_worse=bool(losses),
        losses=losses,
        warnings=[*_unproven(classes), *_warnings(old, new, sets, kinds), *fitted_warning(old), *fitted_warning(new)],
        old=_side(old, known, unknown),
        new=_side(new, known, unknown),
        totals=totals,
        classes=classes,
        changed=[
            Change(sets.files[row], truths[row], before[row], after[row], ("worse", "same", "better")[changes[row] + 1])
            for row in changed[np.argsort(changes[changed], kind="stable")]
        ],
    )


def _kinds(sets: FrameSets, old: set[str], new: set[str]) -> NDArray[np.object_]:
    def kind(name: str, given_as_known: bool) -> Kind:
        if name in new and name not in old:
            return "added"  # even under --unknown, where it lay while the old bundle served
        if given_as_known and name in old:
            return "known" if name in new else "dropped"
        return "unknown"

    return np.array(list(map(kind, sets.classes, sets.given_as_known)), object)


def _unknown_parts(sets: FrameSets, unknown: Mask) -> Iterator[tuple[str, Mask]]:
    return ((f"{source}: {name}" if name else source, rows) for source, name, rows in sets.by_source_and_class(unknown))


def _side(evaluation: Evaluation, known: Mask, unknown: Mask) -> Side:
    bundle, accepted = evaluation.bundle, evaluation.served.answers >= 0
    return Side(
        bundle=bundle.id,
        engines=f"{evaluation.backend} {evaluation.precision}",
        frame=str(bundle.manifest.frame),
        classes=len(bundle.manifest.classes),
        keep=bundle.calibration.keep,
        accuracy=float(evaluation.is_right[known].mean()),
        knowns_kept=float(accepted[known].mean()),
        unknowns_accepted=float(accepted[unknown].mean()) if unknown.any() else None,
        frames_per_s=evaluation.frames_per_s,
    )


def _unproven(classes: list[Part]) -> Iterator[str]:
    if halved := [
        each.name for each in classes if each.verdict == "same" and each.worse - each.better >= each.frames / 2
    ]:
        yield f"Half or more of these got worse, but too few objects were tried to be sure: {quoted(halved)}."


def _warnings(old: Evaluation, new: Evaluation, sets: FrameSets, kinds: NDArray[np.object_]) -> Iterator[str]:
    unknown, new_classes = kinds == "unknown", set(new.bundle.manifest.classes)
    if not unknown.any():
        yield "With no unknown frames, a bundle that accepts everything would pass: give --unknown DATA."
    if untested := new_classes - set(sets.classes[~unknown]):
        yield f"No frame tests these classes: {quoted(untested)}."
    if lacked := set(sets.classes[unknown & sets.given_as_known]):
        yield f"Both bundles lack these classes of --known, so they count as unknown: {quoted(lacked)}."
    added, labels = new_classes - set(old.bundle.manifest.classes), new.names_of(new.served.answers)
    for name, rows in _unknown_parts(sets, unknown):
        ((usual, count),) = Counter(labels[rows]).most_common(1)
        if usual in added and count > rows.sum() / 2:
            yield f"Most of {name} is now labelled {usual!r}. If it is that class, give its folder that name."
    if (keep := old.bundle.calibration.keep) != new.bundle.calibration.keep:
        yield (
            "The keeps differ, which trades knowns against unknowns. To compare like with like, run"
            f" `vedette calibrate {new.bundle.folder} --keep {keep:g}`."
        )

"""What `eval` finds beyond its summary: other keeps, each class and set apart, the mistakes, and warnings."""

from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from vedette.calibration import fit, fitted_frames, thresholds
from vedette.evaluation.evaluate import Evaluation
from vedette.evaluation.frame_sets import FrameSets, Mask
from vedette.quality import ClassQuality, Confusion, quoted

_KEEPS = 0.8, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999


class AtKeep(msgspec.Struct):
    keep: float
    is_own: bool
    knowns_kept: float
    accuracy_when_kept: float | None
    unknowns_accepted: float | None


class Unknowns(msgspec.Struct):
    source: str
    name: str | None  # of one class in it
    frames: int
    accepted: float
    most_often_as: str | None


class Mistake(msgspec.Struct):
    file: str
    truth: str | None  # None if it is unknown
    label: str | None  # None if it was rejected
    rejected_by: str | None


class Findings(msgspec.Struct):
    warnings: list[str]
    keeps: list[AtKeep]
    classes: list[ClassQuality]  # the weakest first
    unknown_sets: list[Unknowns]
    unknown_classes: list[Unknowns]  # the most accepted first
    confused: list[Confusion]  # as served
    mistakes: list[Mistake]


def of(evaluation: Evaluation, sets: FrameSets) -> Findings:
    known, answers = evaluation.is_known, evaluation.served.answers
    labels = evaluation.names_of(answers)

    def unknowns(source: str, name: str | None, rows: Mask) -> Unknowns:
        usual = Counter(labels[rows & (answers >= 0)]).most_common(1)
        return Unknowns(
            source, name, int(rows.sum()), float((answers[rows] >= 0).mean()), usual[0][0] if usual else None
        )

    classes = [
        ClassQuality(name, int(rows.sum()), float((answers[rows] >= 0).mean()), float(evaluation.is_right[rows].mean()))
        for name, rows in sets.by_class(known)
    ]
    unknown_classes = [unknowns(source, name, rows) for source, name, rows in sets.by_source_and_class(~known) if name]
    sizes, is_confused = Counter(sets.classes[known]), known & (answers >= 0) & (answers != evaluation.truth)
    pairs = Counter(zip(sets.classes[is_confused], labels[is_confused], strict=True)).most_common()
    keeps = _keeps(evaluation)
    return Findings(
        warnings=[*_missed_promise(evaluation, sets, keeps), *_doubts(evaluation, sets), *fitted_warning(evaluation)],
        keeps=keeps,
        classes=sorted(classes, key=lambda each: each.kept * (each.accuracy or 0)),
        unknown_sets=[unknowns(source, None, rows) for source, rows in sets.by_source(~known)],
        unknown_classes=sorted(unknown_classes, key=lambda each: -each.accepted),
        confused=[Confusion(truth, label, count, count / sizes[truth]) for (truth, label), count in pairs],
        mistakes=mistakes(evaluation, sets, np.flatnonzero(answers != evaluation.truth)),
    )


def mistakes(evaluation: Evaluation, sets: FrameSets, rows: Iterable[int]) -> list[Mistake]:
    served = evaluation.served
    truths, labels = evaluation.names_of(evaluation.truth), evaluation.names_of(served.answers)
    reasons = np.array([*served.checks, None], object)[served.failed_check]
    return [Mistake(sets.files[row], truths[row], labels[row], reasons[row]) for row in rows]


def _keeps(evaluation: Evaluation) -> list[AtKeep]:
    bundle, own = evaluation.bundle, evaluation.bundle.calibration
    others = fit.choices(bundle.manifest, evaluation.evidence, _KEEPS, own.exit_budget)
    answers = {each.keep: evaluation.complete.answers(each.thresholds) for each in others}
    answers[own.keep] = evaluation.served.answers
    return [AtKeep(keep, keep == own.keep, *evaluation.rates(answers[keep])) for keep in sorted(answers)]


def _missed_promise(evaluation: Evaluation, sets: FrameSets, keeps: list[AtKeep]) -> Iterator[str]:
    promise, kept = evaluation.bundle.calibration.keep, evaluation.served.answers[evaluation.is_known] >= 0
    lost = int((~kept).sum())
    if kept.mean() >= promise or thresholds.keep_interval(kept, np.arange(len(kept)), lost)[1] >= promise:
        return  # groups, which are slow to find, would only widen the interval
    lowest, highest = thresholds.keep_interval(kept, sets.known_groups[evaluation.is_known[sets.given_as_known]], lost)
    if highest < promise:
        enough = [f", or use --keep {each.keep:g}" for each in keeps if each.knowns_kept >= promise]
        yield (
            f"The promise is missed: the bundle should keep {promise:.1%} of known frames, and kept {kept.mean():.1%}"
            f" of these (95% interval {lowest:.1%} to {highest:.1%}). Calibrate it on other frames like"
            f" them{''.join(enough[:1])}."
        )


def _doubts(evaluation: Evaluation, sets: FrameSets) -> Iterator[str]:
    if lacked := set(sets.classes[sets.given_as_known & ~evaluation.is_known]):
        yield f"The bundle lacks these classes of --known, so they count as unknown: {quoted(lacked)}."
    if owned := set(sets.classes[~sets.given_as_known]) & set(evaluation.bundle.manifest.classes):
        yield f"These classes of --unknown count as unknown, though the bundle has their names: {quoted(owned)}."


def fitted_warning(evaluation: Evaluation) -> Iterator[str]:
    bundle = evaluation.bundle
    if stored := bundle.manifest.fitted_frames:
        fitted = fitted_frames.are_among(evaluation.frames, bundle, stored)
        if fitted.any():
            yield f"{bundle.folder} was fitted to {fitted.sum():,} of these frames, which flatters it. Use others."

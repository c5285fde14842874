"""How good a calibrated bundle is, what is likely to be wrong with it, and what to do."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from vedette.bundle import Manifest
from vedette.calibration.evidence import NO_LABEL, Evidence
from vedette.calibration.fit import AUTO_KEEPS, Fit
from vedette.quality import ClassQuality, Confusion, KeepOption, Quality, listed

_POOR_ACCURACY, _FAIR_ACCURACY = 0.8, 0.95
_POOR_LOOKALIKES, _FAIR_LOOKALIKES = 0.5, 0.15
_FEW_PICTURES = 30  # of one class, to train on
_FEW_FRAMES = 5  # of one class, to judge it by
_FAR_BELOW_PROMISE = 0.1
_INSEPARABLE_SHARE = 0.2
_MANY_STRANGERS = 0.05
_KEEPS_SHOWN = 0.9, 0.95, 0.97, 0.99
_LISTED = 5

_PREPROCESSING = "export again with the --range, --mean, --std and --color that the model was trained with"
_WRONG_PREPROCESSING = f"The likely cause is wrong preprocessing: {_PREPROCESSING}."


class _Problem(NamedTuple):
    grade: Literal["good", "fair", "poor"]  # the best that a bundle with it can be
    text: str


def judge(manifest: Manifest, evidence: Evidence, fitted: Fit) -> Quality:
    chosen, labels, labelled = fitted.chosen, evidence.known.card.labels, evidence.truth != NO_LABEL
    accuracy = float((labels == evidence.truth)[labelled].mean()) if labelled.any() else None
    classes, confused = _by_class(manifest, evidence, fitted), _confusions(manifest, evidence)
    problems = [
        *_label_problems(manifest, evidence, accuracy, confused),
        *_rejection_problems(evidence, fitted),
        *_class_problems(manifest, classes, fitted),
    ]
    grades = {problem.grade for problem in problems}
    weakest = sorted(classes, key=lambda each: each.kept * (1 if each.accuracy is None else each.accuracy))
    shown = {each.keep: each for each in fitted.alternatives if each.keep in _KEEPS_SHOWN} | {chosen.keep: chosen}
    source: Literal["unknown frames", "left-out classes"] = "unknown frames" if evidence.unknown else "left-out classes"
    return Quality(
        grade="poor" if "poor" in grades else "fair" if "fair" in grades else "good",
        accuracy=accuracy,
        kept=float(chosen.kept.mean()),
        lookalikes_accepted=chosen.lookalikes_accepted,
        lookalikes_from=None if chosen.lookalikes_accepted is None else source,
        problems=[problem.text for problem in problems],
        weakest=[each for each in weakest if each.kept < 1 or (each.accuracy or 0) < (accuracy or 0)][:_LISTED],
        confused=confused[:_LISTED],
        keeps=[KeepOption(keep, shown[keep].lookalikes_accepted) for keep in sorted(shown)],
    )


def _by_class(manifest: Manifest, evidence: Evidence, fitted: Fit) -> list[ClassQuality]:
    labels, truth = evidence.known.card.labels, evidence.truth
    owners = np.where(truth == NO_LABEL, labels, truth)
    found = []
    for label in np.unique(owners[owners != NO_LABEL]):
        rows, labelled = owners == label, truth == label
        accuracy = float((labels[labelled] == label).mean()) if labelled.any() else None
        found.append(
            ClassQuality(manifest.classes[label], int(rows.sum()), float(fitted.chosen.kept[rows].mean()), accuracy)
        )
    return found


def _confusions(manifest: Manifest, evidence: Evidence) -> list[Confusion]:
    pairs = [
        pair
        for pair in zip(evidence.truth.tolist(), evidence.known.card.labels.tolist(), strict=True)
        if pair[0] != NO_LABEL
    ]
    sizes = Counter(truth for truth, _ in pairs)
    mistakes = Counter(pair for pair in pairs if pair[0] != pair[1]).most_common()
    names = manifest.classes
    return [Confusion(names[truth], names[label], count, count / sizes[truth]) for (truth, label), count in mistakes]


def _label_problems(
    manifest: Manifest, evidence: Evidence, accuracy: float | None, confused: list[Confusion]
) -> Iterator[_Problem]:
    is_imported = not (manifest.training_pictures or manifest.objectosphere)
    labels = evidence.known.card.labels
    if accuracy is None:
        if is_imported and len(np.unique(labels)) == 1 and labels[0] != NO_LABEL:
            only = manifest.classes[labels[0]]
            yield _Problem("poor", f"Every frame is labelled {only!r}. If they are not all that, {_PREPROCESSING}.")
        elif is_imported and (evidence.auroc_against_noise or 1) < 0.6:
            yield _Problem(
                "poor",
                f"These frames score no higher than noise. {_WRONG_PREPROCESSING}",
            )
        return

    grade: Literal["fair", "poor"] = "poor" if accuracy < _POOR_ACCURACY else "fair"
    if accuracy < _FAIR_ACCURACY:
        yield _Problem(grade, f"Only {accuracy:.1%} of labels are right. {_cause(manifest, evidence, is_imported)}")
    if accuracy >= 0.5:  # below that, every pair is confused
        inseparable = [each for each in confused if each.share >= _INSEPARABLE_SHARE and each.frames >= _FEW_FRAMES]
        for each in inseparable[:_LISTED]:
            yield _Problem(
                "fair",
                f"{each.truth!r} is taken for {each.taken_for!r} {each.share:.0%} of the time. If they cannot be told"
                " apart at this size, merge them or raise the recipe's `size`; otherwise look for misfiled images.",
            )


def _cause(manifest: Manifest, evidence: Evidence, is_imported: bool) -> str:
    labelled = evidence.truth != NO_LABEL
    truth, labels = evidence.truth[labelled], evidence.known.card.labels[labelled]
    if is_imported:
        usual = {each: np.bincount(labels[truth == each]).argmax() for each in np.unique(truth)}
        is_consistent = np.mean([usual[each] for each in truth] == labels) >= _POOR_ACCURACY
        if is_consistent and len(set(usual.values())) == len(usual) and any(each != usual[each] for each in usual):
            return "Each class always gets the same wrong name: put --classes in the order of the model's outputs."
        return _WRONG_PREPROCESSING
    if manifest.training_pictures and np.median(manifest.training_pictures) < 10 * _FEW_PICTURES:
        typical = np.median(manifest.training_pictures)
        return f"The likely cause is too few images, about {typical:.0f} distinct ones a class: add more."
    return (
        "The classes may not show at this size, or the frames differ from the training images:"
        " train on frames like these, with a larger `size` or more `steps`."
    )


def _rejection_problems(evidence: Evidence, fitted: Fit) -> Iterator[_Problem]:
    accepted, keep = fitted.chosen.lookalikes_accepted, fitted.chosen.keep
    if accepted is None:
        yield _Problem("fair", "How many look-alikes pass is not known: calibrate with some as --unknown.")
    elif accepted > _FAIR_LOOKALIKES:
        remedy = "Add images of each class, and real look-alikes as --confusers"
        if fitted.alternatives and keep > AUTO_KEEPS[0]:
            remedy += f"; --keep {AUTO_KEEPS[0]:g} would let {fitted.alternatives[0].lookalikes_accepted:.0%} through"
        yield _Problem(
            "poor" if accepted > _POOR_LOOKALIKES else "fair",
            f"About {accepted:.0%} of look-alikes pass as known. {remedy}.",
        )
    if evidence.left_out:
        share = evidence.left_out / (evidence.left_out + len(evidence.groups))
        yield _Problem(
            "fair" if share > _MANY_STRANGERS else "good",
            f"These figures leave out {evidence.left_out} frames ({share:.1%}) that did not seem to belong. If they do,"
            " that many more are rejected: train on frames like them.",
        )
    if not fitted.alternatives:
        pictures = len(np.unique(evidence.groups))
        yield _Problem("fair", f"{pictures} distinct calibration pictures cannot support a keep of 90%: add more.")


def _class_problems(manifest: Manifest, classes: list[ClassQuality], fitted: Fit) -> Iterator[_Problem]:
    if scarce := [
        f"{name!r} ({count})"
        for name, count in zip(manifest.classes, manifest.training_pictures or (), strict=False)
        if count < _FEW_PICTURES // 6
    ]:
        yield _Problem(
            "fair", f"Too few distinct images to train on: {listed(scarce)}. Add {_FEW_PICTURES} or more of each."
        )
    judged = [each for each in classes if each.frames >= _FEW_FRAMES]
    least = fitted.chosen.keep - _FAR_BELOW_PROMISE
    if neglected := sorted((each for each in judged if each.kept < least), key=lambda each: each.kept):
        names = ", ".join(f"{each.name!r} ({each.kept:.0%} of {each.frames})" for each in neglected)
        yield _Problem(
            "fair" if neglected[0].kept < 0.5 else "good",
            f"Kept far less often than promised: {names}. Add more varied images of these.",
        )
    if classes and (unseen := [name for name in manifest.classes if name not in {each.name for each in judged}]):
        yield _Problem(
            "good", f"Too few calibration frames to say how often these are kept: {listed(list(map(repr, unseen)))}."
        )

"""What a recipe makes of its data sets: frames to train on, frames to calibrate on, and confusers."""

import difflib
import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vedette.calibration import thresholds
from vedette.calibration.fit import check_enough_frames, least_cuts
from vedette.calibration.held_out import plain_split
from vedette.data import copies, datasets, large_arrays, layouts
from vedette.data.datasets import Dataset
from vedette.errors import InputError
from vedette.images import Pixels
from vedette.training.recipe import Recipe

log = logging.getLogger(__name__)

_CALIBRATION_SHARES = 0.12, 0.3  # the default is as little as `keep` allows, within these
_FEWEST_CALIBRATION_FRAMES, _AMPLE_CALIBRATION_FRAMES = 12, 20_000  # which bend those limits
_AUTO_KEEP_TO_SUPPORT = 0.98  # the 499 frames that 0.99 takes are better spent on training, in a small set
_CONFUSER_WEIGHT = 0.2  # of all known frames'
_MOST_MEASURED_WEIGHT = 0.3
_MEASURED_REPEATS = 40
_STAND_IN_FRAMES = 15


@dataclass(frozen=True)
class Material:
    training: Dataset  # known frames, synthetic and measured
    is_measured: NDArray[np.bool_]
    confusers: Pixels  # in-library: real images to be called unknown
    calibration: Dataset
    fusion: Dataset | None  # held out from both the members and the thresholds
    is_cross_validated: bool = False  # the calibration frames are the first of the training frames

    def distinct_pictures(self) -> list[int]:
        """For each class, in the training frames."""
        labels, groups = self.training.labels, self.training.groups
        return [len(np.unique(groups[labels == label])) for label in range(len(self.training.classes))]

    def sampling_weights(self) -> NDArray[np.float64]:
        """For the training frames, then the confusers. Rare classes and measured frames are drawn more often."""
        labels, measured = self.training.labels, self.is_measured
        weights = np.bincount(labels)[labels] ** -0.5
        if measured.any():
            most = (
                _MOST_MEASURED_WEIGHT / (1 - _MOST_MEASURED_WEIGHT) * weights[~measured].sum() / weights[measured].sum()
            )
            weights[measured] *= max(1, min(_MEASURED_REPEATS, most))
        count = len(self.confusers)
        return np.r_[weights, np.full(count, _CONFUSER_WEIGHT * weights.sum() / max(count, 100))]


def gather(
    recipe: Recipe,
    data: Path,
    confusers: Path | None,
    measured: Path | None,
    measured_frames: int | None,
    cross_validates: bool = False,
) -> Material:
    """With `cross_validates`, a set that has no frames to spare is calibrated on its training frames."""
    if recipe.keep != "auto":
        thresholds.check_keep(recipe.keep)
    everything = datasets.load(data, recipe.frame_format, ["train"])
    classes = recipe.classes or [name for name in everything.classes if name not in recipe.confuser_classes]
    _check_classes(everything, classes, recipe.confuser_classes, data)
    known = everything.only(classes)
    confuser_frames = [everything.only(recipe.confuser_classes).frames]
    if confusers:
        confuser_frames.append(datasets.load(confusers, known.format).frames)

    training, held_out = _split(recipe, known, layouts.splits(data).get("val"), cross_validates)
    fusion, calibration = held_out.split(0.5, recipe.seed) if recipe.fusion == "weighted" else (None, held_out)
    if fusion is not None and len(absent := np.setdiff1d(training.labels, fusion.labels)):
        # Too rare to hold a group out twice. Frames that the members saw are better than a class never predicted.
        rare = training.take(np.isin(training.labels, absent))
        fusion = fusion.joined(sample_by_class(rare, min(len(rare), _STAND_IN_FRAMES * len(absent)), recipe.seed))
    try:  # before training, rather than after it
        check_enough_frames(len(calibration), recipe.keep, _least_cuts(recipe))
    except InputError as error:
        pictures = len(np.union1d(training.groups, held_out.groups))
        raise InputError(f"too few images, with {pictures:,} distinct pictures among them: {error}") from None

    synthetic_count, is_cross_validated = len(training), calibration is training
    if measured:
        real = datasets.load(measured, known.format).only([*classes, *recipe.confuser_classes])
        if not len(real):
            raise InputError(f"{measured} has none of the classes of {data}; they are matched by name")
        real = sample_by_class(real, len(real) if measured_frames is None else measured_frames, recipe.seed)
        confuser_frames.append(real.only(recipe.confuser_classes).frames)
        training = training.joined(real.only(classes))
    elif measured_frames is not None:
        raise InputError("--measured-frames says how many frames to take from --measured DATA; give that too")
    is_measured = np.arange(len(training)) >= synthetic_count
    confuser_pixels = large_arrays.concatenate(confuser_frames)
    return Material(training, is_measured, confuser_pixels, calibration, fusion, is_cross_validated)


def sample_by_class(data: Dataset, count: int, seed: int) -> Dataset:
    """The classes take turns, so each gets an equal part as far as its frames go."""
    if count > len(data):
        raise InputError(f"got --measured-frames {count}; there are only {len(data)} measured frames of these classes")
    shuffled = np.random.default_rng(seed).permutation(len(data))
    turns = np.empty(len(data), int)
    for label in range(len(data.classes)):
        of_class = data.labels[shuffled] == label
        turns[of_class] = np.arange(of_class.sum())
    return data.take(shuffled[np.argsort(turns, kind="stable")[:count]])


def _check_classes(data: Dataset, classes: list[str], confuser_classes: list[str], path: Path) -> None:
    named = [*classes, *confuser_classes]
    counts = np.bincount(data.labels, minlength=len(data.classes))
    for name in named:
        if name not in data.classes:
            nearest = difflib.get_close_matches(name, data.classes, 1, cutoff=0)[0]
            raise InputError(f"{path} has no class {name!r}; the nearest is {nearest!r}")
        if named.count(name) > 1:
            raise InputError(f"class {name!r} is named twice; each class is either known or a confuser, once")
        if not counts[data.classes.index(name)]:
            raise InputError(f"class {name!r} in {path} has no images; add some, or remove the class")
    if len(classes) < 2:
        raise InputError(f"{path} has {len(classes)} known class; expected a folder for each of at least 2")


def _least_cuts(recipe: Recipe) -> int:
    guards = recipe.watchdog.autoencoder + recipe.watchdog.gate
    has_stages = recipe.members.count > 1 and recipe.fusion == "average"
    return least_cuts(guards, True, has_stages or recipe.scout.enabled is not False)


def _split(recipe: Recipe, known: Dataset, validation: Path | None, cross_validates: bool) -> tuple[Dataset, Dataset]:
    """(to train on, held out), with no picture on both sides unless it is cross-validated."""
    if validation:
        return _given_split(known, datasets.load(validation, known.format).only(known.classes), validation)
    known = copies.grouped(known)
    if cross_validates:
        training, aside = plain_split(known, recipe.seed)
        return training, training if aside is None else aside
    keep = _AUTO_KEEP_TO_SUPPORT if recipe.keep == "auto" else recipe.keep
    # Sized for the most checks that there can be, so that adding members or guards later leaves the split as it is.
    needed_share = (thresholds.frames_needed(keep, least_cuts(2, True, True)) + 1) / len(known)
    needed_share *= 2 if recipe.fusion == "weighted" else 1
    least = min(_CALIBRATION_SHARES[0], _AMPLE_CALIBRATION_FRAMES / len(known))
    most = max(_CALIBRATION_SHARES[1], min(0.5, _FEWEST_CALIBRATION_FRAMES / len(known)))
    share = recipe.calibration_share or min(
        most, max(least, math.ceil(100 * needed_share) / 100 if needed_share > least else 0)
    )
    return known.split(share, recipe.seed)


def _given_split(training: Dataset, validation: Dataset, path: Path) -> tuple[Dataset, Dataset]:
    if not len(validation):
        raise InputError(f"{path} has none of the training split's classes; they are matched by name")
    both = copies.grouped(training.joined(validation))
    is_training = np.arange(len(both)) < len(training)
    is_held_out = ~np.isin(both.groups, both.groups[is_training])
    log.info("calibrating on %s, less %d near copies of training images", path, len(validation) - is_held_out.sum())
    return both.take(is_training), both.take(is_held_out)

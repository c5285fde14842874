"""Objects kept and unknown objects accepted: python -m bench.tracks.accuracy GTSRB_TRAIN.npz SIGNS_OPEN_BUNDLE

GTSRB's test file has no tracks. The known objects are the training tracks that the bundle's networks never saw, in
folds: each is played to a copy of the bundle that was calibrated on the others. The unknown objects are the tracks of
the classes that it never saw at all, shared out among the same folds.
"""

import argparse
import itertools
import logging
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np

import vedette
from bench.protocols.data import PROTOCOLS
from vedette.bundle import Bundle
from vedette.calibration.calibrate import calibrate, change_keep
from vedette.calibration.fit import Keep
from vedette.data import datasets
from vedette.data.datasets import Dataset
from vedette.images import Pixels
from vedette.runtime.cascade.cascade import Cascade
from vedette.training import material

FOLDS = 20  # so that each copy has nearly as many tracks as the bundle itself
KEEPS: tuple[Keep, ...] = "auto", 0.95, 0.9
JITTER = 0.06
_SIDE_PX, _MARGIN_PX = 128, 32  # a picture is enlarged and given a margin, so that a box can move by less than a pixel
_FRAMES_PER_S = 15


def as_video(pictures: Pixels, track: int) -> list[vedette.Frame]:
    """Each box's centre, width and height are off by up to JITTER of the side, evenly and independently."""
    frames, rng = [], np.random.default_rng(track)
    for number, picture in enumerate(pictures):
        large = cv2.resize(picture, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_CUBIC)
        scene = cv2.copyMakeBorder(large, _MARGIN_PX, _MARGIN_PX, _MARGIN_PX, _MARGIN_PX, cv2.BORDER_REPLICATE)
        shift, growth = rng.uniform(-JITTER, JITTER, (2, 2)) * _SIDE_PX
        box = *(_MARGIN_PX + shift - growth / 2), *(_SIDE_PX + growth)
        frames.append(vedette.Frame(scene, objects=[{"box": box, "track": track}], captured_at=number / _FRAMES_PER_S))
    return frames


def play(cascade: Cascade, data: Dataset, counts: Counter[str]) -> None:
    judge = cascade.decide_with_guesses

    def counting(frames: Pixels) -> tuple[list[vedette.Decision], list[str]]:
        counts["scored"] += len(frames)
        return judge(frames)

    for track in np.unique(data.groups).tolist():
        own = data.take(data.groups == track)
        video = as_video(own.frames, track)
        cascade.decide_with_guesses = counting
        answers = [each.objects[0] for each in cascade.classify(video)]
        del cascade.decide_with_guesses
        events = cascade.take_events(end_tracks=True)
        settled = next((answers[place:] for place, each in enumerate(answers) if each.settled), [])
        untracked = [vedette.Frame(each.image, objects=[{"box": each.objects[0]["box"]}]) for each in video]
        alone = [each.label for each in cascade.classify(untracked)]
        counts.update(
            objects=1,
            frames=len(video),
            accepted=events[-1].status == "accepted",
            right=events[-1].label == own.classes[own.labels[0]],
            changed=len({(each.label, each.settled) for each in settled}) > 1,
            events=len(events),
            flickered_alone=len(set(alone)) > 1,
            accepted_alone=len(alone) - alone.count(None),
        )


def swap(cascade: Cascade, data: Dataset, counts: Counter[str]) -> None:
    """The hardest reuse of an id: in the very next frame and in the same place, it is an object of another class."""
    tracks = [data.take(data.groups == track) for track in np.unique(data.groups)]
    for first, second in itertools.pairwise(tracks):
        video = as_video(np.concatenate([first.frames, second.frames]), int(first.groups[0]))
        labels = [each.label for each in cascade.classify(video)]
        cascade.take_events(end_tracks=True)
        if first.labels[0] != second.labels[0] and (old := labels[len(first) - 1]):
            counts.update(swaps=1, inherited=labels[len(first) + 2] == old)


def fold_of_row(data: Dataset) -> np.ndarray:
    return np.unique(data.groups, return_inverse=True)[1] % FOLDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--known-only", action="store_true", help="for choosing settings, which unknowns must not")
    arguments = parser.parse_args()
    logging.getLogger("vedette").setLevel(logging.ERROR)
    recipe = PROTOCOLS["signs-open"].recipe
    known = material.gather(recipe, arguments.data, None, None, None).calibration
    everything = datasets.load(arguments.data, known.format)
    unseen = [name for name in everything.classes if name not in {*recipe.classes, *recipe.confuser_classes}]
    sets = {"known": known} if arguments.known_only else {"known": known, "unknown": everything.only(unseen)}

    results: dict[tuple[Keep, str], Counter[str]] = defaultdict(Counter)
    swaps: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(arguments.bundle, Path(scratch) / "bundle", ignore=shutil.ignore_patterns("weights"))
        for fold in range(FOLDS):
            calibrate(Bundle.open(folder), known.take(fold_of_row(known) != fold))
            for keep in KEEPS[:1] if arguments.known_only else KEEPS:
                change_keep(Bundle.open(folder), keep)
                with vedette.load(folder) as cascade:
                    for name, data in sets.items():
                        play(cascade, data.take(fold_of_row(data) == fold), results[keep, name])
                    if keep == "auto":
                        swap(cascade, known.take(fold_of_row(known) == fold), swaps)
    for (keep, name), counts in results.items():
        print(
            f"keep {keep}, {counts['objects']} {name} objects: {counts['accepted']} accepted"
            f" ({counts['accepted'] / counts['objects']:.1%}), {counts['right']} with the right label;"
            f" {counts['events']} events; {counts['changed']} settled answers changed;"
            f" {counts['scored']} of {counts['frames']} frames scored ({counts['scored'] / counts['frames']:.1%})."
            f" With no tracks, {counts['accepted_alone'] / counts['frames']:.1%} of frames are accepted"
            f" and {counts['flickered_alone']} objects flicker"
        )
    print(f"{swaps['inherited']} of {swaps['swaps']} objects that took over an id in place had its label in frame 3")


if __name__ == "__main__":
    main()

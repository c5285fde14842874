"""How many look-alikes would pass, found with no unknown data: leave classes out in turn, and see how they score.

A member cannot forget a class: with its logit and its centre taken away, its frames still lie far from the others, and
the estimate would be zero. So a few more members, the probes, are trained briefly, each without some of the classes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vedette.data.datasets import Dataset
from vedette.runtime.cascade.fusion import Fused, scores_of, summarise
from vedette.training.loop import as_pixels
from vedette.training.members import Lessons, rows_of_each
from vedette.training.networks import Member

_STEP_SHARE, _AMPLE_STEPS = 0.5, 600
_MANY_CLASSES = 12
_MOST_FOLDS = 4
_FRAMES_PER_CLASS = 150
_MOST_KNOWN_FRAMES = 4000
_MOST_MEMBERS = 8  # more add little to the gain
_PERCENTILES = (np.arange(200) + 0.5) / 200


def steps(member_steps: int) -> int:
    """A probe has fewer classes to learn than a member. But half of a short training leaves it far worse than one."""
    return max(round(_STEP_SHARE * member_steps), min(member_steps, _AMPLE_STEPS))


def folds(classes: int, seed: int) -> list[list[int]]:
    """The classes that each probe leaves out. With two classes there is nothing left to learn."""
    if classes < 3:
        return []
    shuffled = np.random.default_rng(seed).permutation(classes)
    return [
        sorted(fold.tolist())
        for fold in np.array_split(shuffled, 2 if classes >= _MANY_CLASSES else min(classes, _MOST_FOLDS))
    ]


def without(left_out: Sequence[int], lessons: Lessons, lookalike_sources: Tensor) -> Lessons:
    """The lessons with no trace of these classes, and the others numbered anew."""
    gone = torch.tensor(left_out, device=lessons.labels.device)
    is_gone = torch.isin(lessons.labels, gone)
    labels = lessons.labels - (lessons.labels[:, None] > gone).sum(1)
    lookalikes = lessons.lookalikes[~torch.isin(lookalike_sources, gone)]
    return lessons._replace(
        labels=labels.masked_fill(is_gone, -1), weights=lessons.weights * ~is_gone, lookalikes=lookalikes
    )


def lookalike_ranks(
    probes: Sequence[tuple[Member, Sequence[int]]], members: Sequence[Member], training: Dataset, held_out: Dataset
) -> list[float]:
    """Percentiles, with each class counting equally, of the share of known frames that a left-out frame outscores.

    Ranks carry over from a probe to the ensemble, and to another site's frames, where scores would not.
    """
    if not probes:
        return []
    held_out = held_out.take(np.arange(0, len(held_out), 1 + len(held_out) // _MOST_KNOWN_FRAMES))
    narrowing = _narrowing([_familiarity(member, held_out.frames) for member in members[:_MOST_MEMBERS]])

    def as_ensemble(probe: Member, frames: NDArray[np.uint8]) -> NDArray[np.float64]:
        scores = _familiarity(probe, frames)
        return np.median(scores) + narrowing * (scores - np.median(scores))

    of_classes = []
    for probe, left_out in probes:
        is_known = ~np.isin(held_out.labels, left_out)
        if not is_known.any():
            continue
        known = as_ensemble(probe, held_out.frames[is_known])
        for label in left_out:
            rows = rows_of_each(torch.from_numpy(training.labels), [label], _FRAMES_PER_CLASS).numpy()
            of_classes.append(ranks_among(known, as_ensemble(probe, training.frames[rows])))
    return pooled_ranks(of_classes)


def ranks_among(known: NDArray[np.floating], of_class: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.quantile((np.sort(known).searchsorted(of_class) + 0.5) / (len(known) + 1), _PERCENTILES)


def pooled_ranks(of_classes: Sequence[NDArray[np.float64]]) -> list[float]:
    return np.quantile(of_classes, _PERCENTILES).round(4).tolist() if of_classes else []


def _narrowing(by_member: Sequence[NDArray[np.float64]]) -> float:
    """A probe is one network. This is how much shallower the known frames' low tail gets when several are averaged."""

    def depth(scores: NDArray[np.float64]) -> float:
        return float(np.median(scores) - scores[scores <= np.quantile(scores, 0.1)].mean())

    return min(1.0, depth(np.mean(by_member, axis=0)) / max(1e-9, float(np.mean([depth(each) for each in by_member]))))


def _familiarity(probe: Member, frames: NDArray[np.uint8]) -> NDArray[np.float64]:
    outputs = zip(*(probe(as_pixels(part)) for part in torch.from_numpy(frames).split(128)), strict=True)
    return scores_of(summarise(Fused(*(torch.cat(parts).double().numpy() for parts in outputs)))[1])["familiarity"]

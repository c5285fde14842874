"""The cascade: a list of tiers, of which each sees only the frames that the last one let go on."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from vedette.bundle import SCOUT, Bundle, Calibration, TierSpec
from vedette.errors import BundleError, EngineError
from vedette.images import Color, Pixels
from vedette.runtime.backends import forks
from vedette.runtime.backends.base import Backend, Engine, EngineOptions, Later
from vedette.runtime.cascade.ensemble import Ensemble
from vedette.runtime.cascade.fusion import Votes, scores_of, summarise
from vedette.runtime.cascade.gate import Gate
from vedette.runtime.cascade.outcome import Outcome, Scorecard, Thresholds
from vedette.runtime.cascade.scout import Scout
from vedette.runtime.cascade.tier import Batch, Tier
from vedette.runtime.cascade.trunk import Trunk
from vedette.runtime.cascade.watchdog import Watchdog
from vedette.runtime.decision import Decision
from vedette.runtime.frame import decide_each
from vedette.runtime.tracks.table import Tracks
from vedette.runtime.tracks.track import TrackEvent

TIERS: dict[str, type[Tier]] = {
    "autoencoder": Watchdog,
    "gate": Gate,
    SCOUT: Scout,
    "trunk": Trunk,
    "distance": Trunk,
}
"""By their kind in the manifest. The ensemble follows them."""


class Cascade:
    """A bundle, loaded onto a device. On a CPU, threads may share it and take turns; on a GPU, only its loader may."""

    def __init__(self, bundle: Bundle, backend: Backend, options: EngineOptions, engines: Mapping[str, Engine]) -> None:
        self.bundle = bundle
        self.backend = backend
        self.options = options  # with nothing left open
        self.engines = engines
        *specs, last = bundle.manifest.tiers
        self.front = [_class_of(spec)(spec, bundle, engines, backend.device) for spec in specs]
        self.scout = next((tier for tier in self.front if isinstance(tier, Scout)), None)
        if self.scout and not options.early_exit:
            self.scout.settler = None
        self.ensemble = Ensemble(last, bundle, engines, backend.device, options.early_exit)
        self.seconds_by_tier: dict[str, float] = Counter()  # type: ignore[assignment]
        self._tiers: list[Tier | Ensemble] = [*self.front, self.ensemble]
        self._buffers_in_use = threading.Lock()
        self._checks = bundle.manifest.checks
        self.tracks = Tracks()  # those of `classify`; a server keeps its own, across reloads
        self._frame_numbers = itertools.count()
        forks.claim(self)

    @property
    def calibration(self) -> Calibration:
        """The bundle's, with the deciles of the scores that this cascade's decisions carry."""
        found = self.bundle.calibration
        is_scouting = self.scout and self.scout.settler
        return replace(found, deciles=found.scout_rule.deciles) if is_scouting and found.scout_rule else found

    def classify(self, frames: Any, color: Color = "rgb") -> list[Decision]:
        """One decision for each frame of an NHWC array, or of a list of images of any sizes."""
        decide_objects = partial(self.tracks.decide, bundle=self.bundle, judge=self.decide_with_guesses)
        return decide_each(frames, color, self.bundle, self.decide, decide_objects, self._frame_numbers)

    def take_events(self, end_tracks: bool = False) -> list[TrackEvent]:
        """Of the tracks that have settled or ended since the last call. After the last frame, end those that remain."""
        self.tracks.end_all() if end_tracks else self.tracks.expire(time.monotonic())
        return self.tracks.take_events()

    def decide(self, frames: Pixels) -> list[Decision]:
        """As `classify`, for frames that are already in the bundle's format."""
        decisions: list[Decision] = []
        outcome = Outcome(len(frames), self._checks, self.bundle.calibration.thresholds)
        self._fill(outcome, frames, lambda rows: decisions.extend(outcome.decisions(self.bundle, rows)))
        return decisions

    def decide_with_guesses(self, frames: Pixels) -> tuple[list[Decision], list[str]]:
        """As `decide`, with each frame's likeliest label even if it is rejected."""
        outcome, classes = self.judge(frames, self.bundle.calibration.thresholds), self.bundle.manifest.classes
        return outcome.decisions(self.bundle), [classes[label] for label in outcome.labels.tolist()]

    def judge(self, frames: Pixels, thresholds: Thresholds) -> Outcome:
        """Each frame goes only as far as its decision needs."""
        outcome = Outcome(len(frames), self._checks, thresholds)
        self._fill(outcome, frames, lambda rows: None)
        return outcome

    def _fill(self, outcome: Outcome, frames: Pixels, when_decided: Callable[[slice], None]) -> None:
        with self._turn() as later:
            for batch in self._batches(frames, later):
                rows = batch.rows
                for tier in self._tiers:
                    began_s = time.perf_counter()
                    rows = tier.decide(batch, rows, outcome)
                    self.seconds_by_tier[tier.spec.kind] += time.perf_counter() - began_s
                    if not len(rows):
                        break
                later(outcome.check_conclusions)
                later(partial(when_decided, slice(batch.rows[0], batch.rows[-1] + 1)))

    def score(self, frames: Pixels) -> tuple[Scorecard, Votes]:
        """Every frame, of which there must be one, gets every tier's scores and every member's vote."""
        scores = {check: np.empty(len(frames)) for check in self._checks}
        parts, estimates = [], []
        with self._turn() as later:
            for batch in self._batches(frames, later):
                for tier in self.front:
                    for check, values in tier.score(batch, batch.rows).items():
                        scores[check][batch.rows] = values
                parts.append(self.ensemble.votes(batch, batch.rows))
                estimates += [batch.estimates_of(batch.rows)] if self.scout else []
        votes = Votes.join(parts, axis=0)
        labels, statistics = summarise(self.ensemble.fusion(votes))
        joined = np.concatenate(estimates) if estimates else None
        return Scorecard(scores | scores_of(statistics), labels, joined), votes

    @contextmanager
    def _turn(self) -> Iterator[Later]:
        if forks.is_inherited(self):
            raise EngineError(
                "this cascade was loaded before the process forked, and its engines' threads stayed behind; "
                'load it in the process that uses it, and on a GPU start that process with "spawn"'
            )
        with self._buffers_in_use, self.backend.device.overlapping() as later:
            yield later

    def _batches(self, frames: Pixels, later: Later) -> Iterator[Batch]:
        """Stays one upload ahead, so that the next batch is copied while a GPU scores this one."""
        size, device = self.backend.max_batch, self.backend.device
        uploads = [device.upload(frames[:size])] if len(frames) else []
        for start in range(0, len(frames), size):
            if len(rest := frames[start + size : start + 2 * size]):
                later(partial(lambda rest: uploads.append(device.upload(rest)), rest))
            yield Batch(device, uploads.pop(0), np.arange(start, min(start + size, len(frames))), later)

    def close(self) -> None:
        if not forks.is_inherited(self):
            self.backend.close()

    def __enter__(self) -> "Cascade":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _class_of(spec: TierSpec) -> type[Tier]:
    if spec.kind not in TIERS:
        raise BundleError(f"the bundle has a {spec.kind!r} tier, which this release lacks; upgrade Vedette")
    return TIERS[spec.kind]

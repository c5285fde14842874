"""Vedette against plain pipelines, in one process, at equal batch, taking turns."""

import logging
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

import vedette
from bench.markdown import table
from bench.peers import pipelines
from bench.peers.pipelines import Runner, Tuning
from bench.peers.preparation import Peer, Quality, Study
from vedette.benchmark.measure import time_batches
from vedette.images import Pixels

log = logging.getLogger(__name__)

_ROUNDS = 3
_BATCHES, _CHUNKS = (32, 1024), (8, 16, 32)
_BACKBONE_CHUNKS = 4, 16
_TRIAL_SHARE = 0.25  # of a turn
_HEADING = "Frames", "Batch", "Vedette, frames/s", "Changed", "No early exit"


class Tuned(NamedTuple):
    peer: Peer
    tuning: Tuning
    frames_per_s: float

    @property
    def run(self) -> Runner:
        return pipelines.runner(self.peer.design, self.tuning)


class Point(NamedTuple):
    peer: Peer | None  # None for Vedette
    quality: Quality
    frames_per_s: float


class Race(NamedTuple):
    """One workload at one batch size."""

    study: Study
    workload: str
    batch: int
    turn_s: float

    @property
    def frames(self) -> Pixels:
        return self.study.workloads[self.workload]

    def speed(self, run: Runner, share_of_turn: float = 1) -> float:
        return time_batches(run, self.frames, self.batch, share_of_turn * self.turn_s).frames_per_s

    def fastest(self, peers: Iterable[Peer]) -> Tuned:
        """Tries each with every tuning, and the three leaders again for longer."""

        def tried(peer: Peer, tuning: Tuning, share: float) -> Tuned:
            return Tuned(peer, tuning, self.speed(pipelines.runner(peer.design, tuning), share))

        tunings = pipelines.tunings(_BACKBONE_CHUNKS if self.study.backbone else _CHUNKS, self.batch)
        trials = [tried(peer, tuning, _TRIAL_SHARE) for peer in peers for tuning in tunings]
        leaders = sorted(trials, key=lambda each: each.frames_per_s)[-3:]
        return max((tried(*each[:2], 2 * _TRIAL_SHARE) for each in leaders), key=lambda each: each.frames_per_s)

    def in_turns(self, runs: Sequence[Runner]) -> list[float]:
        return np.median([[self.speed(run) for run in runs] for _ in range(_ROUNDS)], axis=0).tolist()


def equals(study: Study) -> list[Peer]:
    """Those that may be the cheapest of equal quality. If none is equal, the most accurate stands in."""
    if study.backbone:
        return study.peers
    equal = [peer for peer in study.peers if peer.quality.equals(study.ours.quality)]
    return [peer for peer in equal if not any(_is_part_of(other, peer) for other in equal)] or [
        max(study.peers, key=lambda peer: (peer.quality.accuracy, peer.quality.auroc))
    ]


def _is_part_of(lesser: Peer, greater: Peer) -> bool:
    networks, more = ({*peer.design.guards, *peer.design.members} for peer in (lesser, greater))
    return networks < more


def _lone_members(study: Study) -> list[Peer]:
    return [peer for peer in study.peers if len(peer.design.members) == 1 and not peer.design.guards]


def compare(study: Study, turn_s: float) -> tuple[str, list[Point]]:
    """The tables; and for a bundle with no backbone, every side's speed on mixed frames at the larger batch."""
    rows, cases = [], [("known", _BATCHES[0])] if study.backbone else product(study.workloads, _BATCHES)
    with vedette.load(study.bundle.folder) as early, vedette.load(study.bundle.folder, early_exit=False) as whole:
        for race in (Race(study, workload, batch, turn_s) for workload, batch in cases):
            log.info("timing %s: %s frames, batch %d", study.name, race.workload, race.batch)
            rivals = [race.fastest(equals(study))] + ([] if study.backbone else [race.fastest(_lone_members(study))])
            ours, unhurried, *theirs = race.in_turns([early.classify, whole.classify, *(each.run for each in rivals)])
            row = [race.workload, f"{race.batch:,}", f"{ours:,.0f}", f"{study.ours.changed[race.workload]:.2%}"]
            row += [f"{unhurried:,.0f}", _title(study, rivals[0]), f"{theirs[0]:,.0f}", f"**{ours / theirs[0]:.2f}×**"]
            rows.append(row + [f"{speed:,.0f} ({ours / speed:.2f}×)" for speed in theirs[1:]])
        points = [] if study.backbone else _survey(race, early.classify)
    heading = [*_HEADING, "The cheapest peer of equal quality", "Frames/s", "Lead", "One member, no guards"]
    text = f"`{study.name}`, on {study.ours.engines}: {_in_words(study.ours.quality)}.\n\n"
    return text + table(heading[: len(rows[0])], rows) + (f"\n{_quality_table(points)}" if points else ""), points


def _title(study: Study, tuned: Tuned) -> str:
    is_equal = not tuned.peer.quality or tuned.peer.quality.equals(study.ours.quality)
    return f"{'' if is_equal else 'None is equal. '}{tuned.peer.design}; {tuned.tuning}"


def _survey(race: Race, ours: Runner) -> list[Point]:
    """One turn each. A family of pipelines shares the tuning that suits its two-member one."""
    points = [Point(None, race.study.ours.quality, race.speed(ours))]
    families: dict[object, list[Peer]] = {}
    for peer in race.study.peers:
        families.setdefault((peer.design.precision, peer.design.guards), []).append(peer)
    for family in families.values():
        tuning = race.fastest(family[:2][-1:]).tuning
        points += [Point(peer, peer.quality, race.speed(pipelines.runner(peer.design, tuning))) for peer in family]
    return points


def _in_words(quality: Quality) -> str:
    return "accuracy {}, AUROC {}, {} of knowns kept, {} of unknowns accepted".format(*_cells(quality))


def _cells(quality: Quality) -> list[str]:
    shares = quality.knowns_kept, quality.unknowns_accepted
    return [f"{quality.accuracy:.2%}", f"{quality.auroc:.4f}", *(f"{share:.1%}" for share in shares)]


def _quality_table(points: list[Point]) -> str:
    rows = [[peer.design if peer else "Vedette", f"{speed:,.0f}", *_cells(quality)] for peer, quality, speed in points]
    heading = [f"Mixed frames, batch {_BATCHES[-1]:,}", "Frames/s", "Accuracy", "AUROC", "Kept", "Unknowns accepted"]
    return f"<details><summary>Every side</summary>\n\n{table(heading, rows)}\n</details>\n"

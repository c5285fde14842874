"""The last tier: the members, in stages. It decides every frame that reaches it."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from vedette.bundle import Bundle, Check, TierSpec
from vedette.runtime.backends.base import Device, Engine
from vedette.runtime.cascade.early_exit import EarlyExit
from vedette.runtime.cascade.fusion import Fusion, Votes, summarise
from vedette.runtime.cascade.outcome import Outcome, Rows
from vedette.runtime.cascade.tier import Batch

_STAGE_PREFIX = "members-"
SHIFTABLE = "magnitude", "familiarity"


def stage_name(start: int, stop: int) -> str:
    return f"{_STAGE_PREFIX}{start}-{stop}"


class Ensemble:
    """Each stage's engine gives `logits` [N, members, classes], and `magnitudes` and `closeness` [N, members]."""

    def __init__(
        self, spec: TierSpec, bundle: Bundle, engines: Mapping[str, Engine], device: Device, exits_early: bool
    ) -> None:
        self.spec = spec
        self.fusion = Fusion(bundle)
        self.offsets: Mapping[Check, float] = {}  # added to those of the SHIFTABLE scores that it names
        names = [name for name in engines if name.startswith(_STAGE_PREFIX)]
        self.boundaries = [int(name.rpartition("-")[2]) for name in names]  # members that have run after each stage
        self._stages = [engines[name] for name in names]
        self._device = device
        self._early_exit = EarlyExit.of(bundle) if exits_early else None

    def votes(self, batch: Batch, rows: Rows) -> Votes:
        """Of every member."""
        return Votes.join([self._run(stage, batch, rows) for stage in self._stages], axis=1)

    def decide(self, batch: Batch, rows: Rows, outcome: Outcome) -> Rows:
        votes = None
        for stage in self._stages:
            latest = self._run(stage, batch, rows)
            votes = latest if votes is None else Votes.join([votes, latest], axis=1)
            if stage is self._stages[-1]:
                batch.later(partial(self._conclude, rows, votes, outcome))
            elif self._early_exit:
                labels, statistics = summarise(self.fusion(votes))
                if (weights := self._early_exit.scout_weights) is not None:
                    statistics += weights[votes.members - 1] * (batch.estimates_of(rows)["statistics"] - statistics)
                done = self._early_exit.settled(statistics, votes.members)
                outcome.conclude(rows[done], labels[done], statistics[done], votes.members)
                if done.all():
                    break
                rows, votes = rows[~done], votes[~done]
        return rows[:0]

    def _conclude(self, rows: Rows, votes: Votes, outcome: Outcome) -> None:
        outcome.conclude(rows, *summarise(self.fusion(votes)), votes.members)

    def _run(self, stage: Engine, batch: Batch, rows: Rows) -> Votes:
        votes = Votes(*map(self._device.download, stage(batch.read(self.spec.reads, rows))))
        if not self.offsets:
            return votes
        magnitude, familiarity = (np.float32(self.offsets.get(check, 0)) for check in SHIFTABLE)
        return Votes(votes.logits, votes.magnitudes + magnitude, votes.closeness + familiarity)

"""A trunk: a network that runs once a frame, for later tiers to share."""

from vedette.runtime.cascade.outcome import Rows, Scores
from vedette.runtime.cascade.tier import Batch, Tier


class Trunk(Tier):
    """Its engine gives `features`, which stay on the device. It rejects nothing."""

    def score(self, batch: Batch, rows: Rows) -> Scores:
        (features,) = self.engine(batch.read(self.spec.reads, rows))
        batch.offer(self.spec.kind, features, rows)
        return {}

"""The gate: a binary classifier for what gets past the autoencoder."""

from vedette.runtime.cascade.outcome import Rows, Scores
from vedette.runtime.cascade.tier import Batch, Tier


class Gate(Tier):
    """Its engine gives each frame's probability of being a real, known one."""

    def score(self, batch: Batch, rows: Rows) -> Scores:
        (probability,) = self.engine(batch.read(self.spec.reads, rows))
        return {"gate": self.device.download(probability)}

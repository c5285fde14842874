"""The autoencoder: a frame that it cannot rebuild is unlike those that it learned."""

from vedette.runtime.cascade.outcome import Rows, Scores
from vedette.runtime.cascade.tier import Batch, Tier


class Watchdog(Tier):
    """Its engine gives a uint8 pair, whose SSIM is the score; or the score itself, if that is 1 − RMSE / 255."""

    def score(self, batch: Batch, rows: Rows) -> Scores:
        (check,), outputs = self.spec.checks, self.engine(batch.read(self.spec.reads, rows))
        return {check: self.device.download(self.device.ssim(*outputs) if check == "ssim" else outputs[0])}

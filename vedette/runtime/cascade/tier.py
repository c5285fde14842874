"""What a tier is, and the batch that the tiers hand on."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from vedette.bundle import FRAMES, Bundle, TierSpec
from vedette.runtime.backends.base import Device, Engine, Later, Tensor
from vedette.runtime.cascade.outcome import Estimates, Outcome, Rows, Scores


class Batch:
    """What is on the device for one batch: its frames, and the features that tiers have made of them."""

    def __init__(self, device: Device, frames: Tensor, rows: Rows, later: Later) -> None:
        self.rows = rows  # their places in the whole run
        self.later = later  # for host work that no tier waits for
        self.estimates: Estimates | None = None  # a scout's, for each of `rows`
        self._device = device
        self._held = {FRAMES: (frames, rows)}

    def offer(self, source: str, tensor: Tensor, rows: Rows) -> None:
        self._held[source] = tensor, rows

    def estimates_of(self, rows: Rows) -> Estimates:
        assert self.estimates is not None
        return self.estimates.take(rows - self.rows[0])

    def read(self, source: str, rows: Rows) -> Tensor:
        """Only those rows, packed together. Valid until the next read."""
        tensor, held = self._held[source]
        return tensor if len(rows) == len(held) else self._device.gather(tensor, held.searchsorted(rows))


class Tier(ABC):
    """One step of the cascade. Its graph takes frames of any size, or an earlier tier's features."""

    def __init__(self, spec: TierSpec, bundle: Bundle, engines: Mapping[str, Engine], device: Device) -> None:
        self.spec = spec
        self.engine = engines[spec.kind]
        self.device = device

    @abstractmethod
    def score(self, batch: Batch, rows: Rows) -> Scores:
        """One array for each of the tier's checks."""

    def decide(self, batch: Batch, rows: Rows, outcome: Outcome) -> Rows:
        """The rows that go on. A tier that can also accept a frame overrides this, and calls `outcome.conclude`."""
        return outcome.check(rows, self.score(batch, rows))

"""The cascade: autoencoder and SSIM, then the gate, then the ensemble. Only one tier's survivors reach the next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vedette.bundle import Bundle, Check
from vedette.images import Color, Pixels
from vedette.runtime import fusion
from vedette.runtime.backends.base import Backend, Engine, Precision, Tensor
from vedette.runtime.decision import Decision
from vedette.runtime.outcome import Outcome


@dataclass
class Cascade:
    """A bundle, loaded onto a device. Use it from the thread that loaded it."""

    bundle: Bundle
    backend: Backend
    backend_name: str
    precision: Precision
    engines: Mapping[str, Engine]

    def classify(self, frames: Any, color: Color = "rgb") -> list[Decision]:
        """One decision for each frame of an NHWC array, or of a list of images of any sizes."""
        return self.decide(self.bundle.manifest.frame.fit_all(frames, color))

    def decide(self, frames: Pixels) -> list[Decision]:
        """As `classify`, for frames that are already in the bundle's format."""
        return self.run(frames, self.bundle.calibration.thresholds).decisions(self.bundle)

    def run(self, frames: Pixels, thresholds: Mapping[Check, float]) -> Outcome:
        """With no thresholds, every frame gets every score."""
        outcome = Outcome(len(frames), self.bundle.manifest.checks, thresholds)
        for start, uploaded in self._uploads(frames):
            self._run_batch(uploaded, start, min(self.backend.max_batch, len(frames) - start), outcome)
        return outcome

    def _run_batch(self, uploaded: Tensor, start: int, count: int, outcome: Outcome) -> None:
        device, engines = self.backend.device, self.engines
        rows = np.arange(start, start + count)

        def survivors() -> Tensor:
            return uploaded if len(rows) == count else device.gather(uploaded, rows - start)

        if "autoencoder" in engines:
            target, reconstruction = engines["autoencoder"](uploaded)
            rows = outcome.check(rows, {"ssim": device.download(device.ssim(target, reconstruction))})

        if "gate" in engines and len(rows):
            (probability,) = engines["gate"](survivors())
            rows = outcome.check(rows, {"gate": device.download(probability)})

        if len(rows):
            logits, magnitudes = map(device.download, engines["ensemble"](survivors()))
            outcome.labels[rows], scores = fusion.fuse(logits, magnitudes)
            outcome.members[rows] = magnitudes.shape[1]
            outcome.check(rows, scores)

    def _uploads(self, frames: Pixels) -> Iterator[tuple[int, Tensor]]:
        """Stays one batch ahead, so that a GPU copies the next while it scores this one."""
        size, upload = self.backend.max_batch, self.backend.device.upload
        upcoming = upload(frames[:size]) if len(frames) else None
        for start in range(0, len(frames), size):
            current, rest = upcoming, frames[start + size : start + 2 * size]
            upcoming = upload(rest) if len(rest) else None
            yield start, current

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> "Cascade":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

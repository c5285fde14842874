"""The cascade: autoencoder and SSIM, then the gate, then the ensemble. Only one tier's survivors reach the next."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from vedette.bundle import Bundle, Check
from vedette.images import Color, Pixels
from vedette.runtime.backends.base import Backend, Engine, Precision, Tensor
from vedette.runtime.cascade.early_exit import EarlyExit
from vedette.runtime.cascade.fusion import Fusion, Votes, stack_votes
from vedette.runtime.cascade.outcome import Outcome
from vedette.runtime.decision import Decision


class Cascade:
    """A bundle, loaded onto a device. On a CPU, threads may share it and take turns; on a GPU, only its loader may."""

    def __init__(
        self, bundle: Bundle, backend: Backend, backend_name: str, precision: Precision, engines: Mapping[str, Engine]
    ) -> None:
        self.bundle = bundle
        self.backend = backend
        self.backend_name = backend_name
        self.precision = precision
        self.engines = engines
        self.stages = [engine for name, engine in engines.items() if name.startswith("members-")]
        self.fusion = Fusion(bundle)
        self.early_exit = EarlyExit.of(bundle)
        self.seconds_by_tier: dict[str, float] = Counter()  # type: ignore[assignment]
        self._buffers_in_use = threading.Lock()
        self._checks = bundle.manifest.checks

    def classify(self, frames: Any, color: Color = "rgb") -> list[Decision]:
        """One decision for each frame of an NHWC array, or of a list of images of any sizes."""
        return self.decide(self.bundle.manifest.frame.fit_all(frames, color))

    def decide(self, frames: Pixels) -> list[Decision]:
        """As `classify`, for frames that are already in the bundle's format."""
        return self.run(frames, self.bundle.calibration.thresholds).decisions(self.bundle)

    def run(self, frames: Pixels, thresholds: Mapping[Check, float], votes: list[Votes] | None = None) -> Outcome:
        """With no thresholds, every frame gets every score from every member. `votes` then collects the members'."""
        outcome = Outcome(len(frames), self._checks, thresholds)
        with self._buffers_in_use:
            for start, uploaded in self._uploads(frames):
                last_votes = self._run_batch(uploaded, start, min(self.backend.max_batch, len(frames) - start), outcome)
                if votes is not None and last_votes is not None:
                    votes.append(last_votes)
        return outcome

    def _run_batch(self, uploaded: Tensor, start: int, count: int, outcome: Outcome) -> Votes | None:
        device, engines = self.backend.device, self.engines
        rows = np.arange(start, start + count)
        lap_s = time.perf_counter()

        def survivors() -> Tensor:
            return uploaded if len(rows) == count else device.gather(uploaded, rows - start)

        if "autoencoder" in engines:
            error, outputs = self.bundle.manifest.reconstruction_error, engines["autoencoder"](uploaded)
            rows = outcome.check(
                rows, {error: device.download(device.ssim(*outputs) if error == "ssim" else outputs[0])}
            )
            lap_s = self._charge("autoencoder", lap_s)

        if "gate" in engines and len(rows):
            (probability,) = engines["gate"](survivors())
            rows = outcome.check(rows, {"gate": device.download(probability)})
            lap_s = self._charge("gate", lap_s)

        votes = None
        early_exit = self.early_exit if outcome.thresholds else None
        for stage in self.stages:
            if not len(rows):
                break
            votes = stack_votes(votes, *map(device.download, stage(survivors())))
            if stage is self.stages[-1]:
                outcome.conclude(rows, *self.fusion(votes), members=votes.shape[1])
            elif early_exit:
                labels, statistics = self.fusion(votes)
                done = early_exit.settled(statistics, members=votes.shape[1])
                outcome.conclude(rows[done], labels[done], statistics[done], members=votes.shape[1])
                rows, votes = rows[~done], votes[~done]
        self._charge("ensemble", lap_s)
        return votes

    def _charge(self, tier: str, since_s: float) -> float:
        now_s = time.perf_counter()
        self.seconds_by_tier[tier] += now_s - since_s
        return now_s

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

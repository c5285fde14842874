"""Time per tier, throughput against batch size, and latency against load."""

import logging
import os
import platform
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from vedette.benchmark.load import LoadPoint, open_loop
from vedette.cores import thread_count
from vedette.data import datasets
from vedette.engines import build
from vedette.images import Pixels
from vedette.runtime.backends import cpu
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.client.client import Client
from vedette.runtime.server.process import serving

log = logging.getLogger(__name__)

_LOAD_SHARES = 0.05, 0.2, 0.4, 0.6, 0.8, 0.9
_WARM_UP_SHARE = 0.25


class BatchPoint(msgspec.Struct):
    batch: int
    frames_per_s: float
    median_ms: float


class Results(msgspec.Struct):
    bundle: str
    hardware: dict[str, str]
    engines: list[str]
    frames: int
    members_per_frame: float
    tier_us_per_frame: dict[str, float]  # at full batches, over all frames, whether or not they reached that tier
    batches: list[BatchPoint]
    served_frames_per_s: float
    served_round_trip_ms: float  # the median, one frame at a time
    loads: list[LoadPoint]


def time_batches(decide: Callable[[Pixels], object], frames: Pixels, batch: int, seconds: float) -> BatchPoint:
    """Walks through the frames, warming up first."""
    pool = np.resize(frames, (len(frames) + batch, *frames.shape[1:]))
    position = 0
    for phase_s in (_WARM_UP_SHARE * seconds, seconds):
        timings_s: list[float] = []
        end_s = time.perf_counter() + phase_s
        while (before_s := time.perf_counter()) < end_s or not timings_s:
            decide(pool[position : position + batch])
            timings_s.append(time.perf_counter() - before_s)
            position = (position + batch) % len(frames)
    return BatchPoint(batch, batch / statistics.fmean(timings_s), 1000 * statistics.median(timings_s))


def hardware(cascade: Cascade) -> dict[str, str]:
    return {
        "system": platform.platform(),
        "processor": f"{cpu.description()}, {thread_count()} of {os.cpu_count()} cores",
        "backend": f"{cascade.backend.identity()}, {cascade.options.precision}",
        "python": platform.python_version(),
    }


def run(bundle: Path, data: Path | None, seconds: float, options: EngineOptions) -> Results:
    """Without `data`, the frames are the bundle's reference set, whose scores only resemble real frames'."""
    with build.open_cascade(bundle, options) as cascade:
        opened, full = cascade.bundle, cascade.backend.max_batch
        given = datasets.load(data, opened.manifest.frame).frames if data else None
        frames = opened.arrays(opened.calibration.reference)["frames"] if given is None else given
        frames = np.random.default_rng(0).permutation(frames)
        log.info("timing batches" if data else "timing batches of reference frames; --frames DATA times your own")
        sizes = sorted({*(4**power for power in range(5) if 4**power < full), full, 8 * full})
        batches = [time_batches(cascade.decide, frames, size, seconds) for size in sizes]

        many = np.resize(frames, (max(full, round(batches[-1].frames_per_s * seconds)), *frames.shape[1:]))
        cascade.seconds_by_tier.clear()
        members = float(
            np.mean([each.members for at in range(0, len(many), full) for each in cascade.decide(many[at : at + full])])
        )
        tiers = {tier: 1e6 * spent_s / len(many) for tier, spent_s in cascade.seconds_by_tier.items()}
        described, engines = hardware(cascade), list(cascade.engines)

    log.info("timing a server over ZeroMQ")
    arguments = [f"--backend={cascade.options.backend}", f"--precision={cascade.options.precision}"]
    arguments += [] if options.early_exit else ["--no-early-exit"]
    with serving(bundle, *arguments) as address, Client(address) as client:
        capacity = time_batches(client.classify, many, len(many), seconds).frames_per_s
        round_trip_ms = time_batches(client.classify, frames, 1, seconds).median_ms
        loads = [open_loop(client, frames, share * capacity, 2 * seconds) for share in _LOAD_SHARES]
    return Results(opened.id, described, engines, len(frames), members, tiers, batches, capacity, round_trip_ms, loads)

"""Whether a scout pays on this device. A GPU may run the networks that it would spare nearly as fast as the scout."""

import logging
import os
import timeit

import msgspec
import numpy as np

from vedette.engines import cache
from vedette.engines.reference import Reference
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.cascade.scout import Scout
from vedette.storage import read_cached, write_cached

log = logging.getLogger(__name__)

_ROUNDS = 3
_TIMED_FRAMES = 16  # on a CPU


def leave_out_unless_it_pays(cascade: Cascade) -> None:
    """One that holds the guards runs anyway. With $VEDETTE_STAGES, for devices that must agree, any scout stays."""
    scout, rule = cascade.scout, cascade.bundle.calibration.scout_rule
    if not (scout and scout.settler and rule) or scout.spec.checks or os.environ.get("VEDETTE_STAGES"):
        return
    path = cache.entry_path(cascade.backend, "seconds", cascade.bundle.manifest.tiers, cascade.options.precision)
    if not (timings := read_cached(path)):
        write_cached(path, timings := msgspec.json.encode(seconds(cascade, scout)))
    own_s, spared_s = msgspec.json.decode(timings)
    if own_s >= rule.settled * spared_s:
        scout.settler = None
        log.info(
            "leaving the scout out: it takes %.0f%% as long as what follows it, and settles %.0f%% of known frames",
            *(100 * own_s / spared_s, 100 * rule.settled),
        )


def seconds(cascade: Cascade, scout: Scout) -> tuple[float, float]:
    """For a batch: the scout's, and those of the tiers after it. They take turns, and the best time counts."""
    backend, frames = cascade.backend, Reference.of_bundle(cascade.bundle).frames
    count = backend.max_batch if len(backend.buckets) > 1 else min(backend.max_batch, _TIMED_FRAMES)
    frames = np.resize(frames, (count, *frames.shape[1:]))
    later = [tier.kind for tier in cascade.bundle.manifest.tiers[cascade.front.index(scout) + 1 :]]

    def one_round() -> tuple[float, float]:
        own_s = timeit.timeit(lambda: backend.device.download(scout.engine(backend.device.upload(frames))[0]), number=1)
        cascade.judge(frames, {})
        spared_s = sum(cascade.seconds_by_tier[kind] for kind in later)
        cascade.seconds_by_tier.clear()
        return own_s, spared_s

    settler, scout.settler = scout.settler, None
    own_s, spared_s = np.min([one_round() for _ in range(_ROUNDS)], axis=0).tolist()
    scout.settler = settler
    return own_s, spared_s

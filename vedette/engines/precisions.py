"""Which precision to try first on this device. INT8 can lose: a GPU pads narrow layers, and a CPU may lack the
instructions."""

import functools
import logging
import os
import timeit
from collections.abc import Sequence
from contextlib import closing
from typing import get_args

import msgspec
import numpy as np

from vedette.bundle import Bundle, Ranges, StoredFile
from vedette.engines import cache
from vedette.errors import EngineError, InputError
from vedette.runtime.backends import Entry
from vedette.runtime.backends.base import Backend, Precision
from vedette.storage import read_cached, write_cached

log = logging.getLogger(__name__)

CLEAR_GAIN = 1.15
_ROUNDS = 5, 40  # the least and the most
_TIMING_S = 0.3


def in_order(
    bundle: Bundle, entry: Entry, max_batch: int, offered: Sequence[Precision], ranges: dict[str, Ranges]
) -> list[Precision]:
    """The two narrowest race. The thresholds' own precision, or else the more exact, yields only to a clear gain.

    A first calibration does not race: if INT8 lost on the machine that trains, no device would be offered it.
    """
    if pinned := _pinned():
        return sorted(offered, key=lambda each: [*pinned, each].index(each))
    found = bundle.manifest.calibration
    if len(offered) < 2 or not found:
        return list(offered)
    narrow, wide, *rest = offered
    holder, challenger = (narrow, wide) if found.precision == narrow else (wide, narrow)
    with closing(entry.backend_class().for_probing(bundle.manifest.frame.shape, [max_batch])) as backend:
        seconds = _remembered_seconds(bundle, backend, (narrow, wide), ranges)
    if seconds and seconds[challenger] * CLEAR_GAIN < seconds[holder]:
        return [challenger, holder, *rest]
    return [holder, challenger, *rest]


def _pinned() -> list[str]:
    """$VEDETTE_PRECISIONS: the order to try them in, for devices that must agree exactly."""
    text = os.environ.get("VEDETTE_PRECISIONS", "")
    if text and not set(text.split(",")) <= set(get_args(Precision)):
        raise InputError(f"got VEDETTE_PRECISIONS={text!r}; expected precisions with commas between, such as int8,fp32")
    return text.split(",") if text else []


def _remembered_seconds(
    bundle: Bundle, backend: Backend, rivals: Sequence[Precision], ranges: dict[str, Ranges]
) -> dict[str, float]:
    """Empty if one of them does not build, which the build itself will then report."""
    largest = max(bundle.manifest.graphs, key=lambda each: ((bundle.folder / each.name).stat().st_size, each.sha256))
    path = cache.entry_path(backend, "seconds", largest.sha256, rivals, ranges.get(largest.name))
    with cache.one_builder(path):
        if kept := read_cached(path):
            return msgspec.json.decode(kept)
        try:
            seconds = time_graph(bundle, largest, backend, rivals, ranges)
        except EngineError as error:
            log.info("%s could not be timed against %s: %s", *rivals, error)
            seconds = {}
        for name, each in seconds.items():
            log.info("%s takes %.2f ms for %d frames in %s", largest.name, 1e3 * each, backend.max_batch, name)
        write_cached(path, msgspec.json.encode(seconds))
    return seconds


def time_graph(
    bundle: Bundle, stored: StoredFile, backend: Backend, rivals: Sequence[Precision], ranges: dict[str, Ranges]
) -> dict[str, float]:
    """Seconds for a full batch. They take turns and the best time counts, so other work on the device favours none."""
    from vedette.engines import derive, stages  # a warm start does without onnx

    graphs = (derive.Derivation(bundle, each, backend.int8_style, ranges).alone(stored) for each in rivals)
    runs = [functools.partial(stages.probe(graph, backend), backend.max_batch) for graph in graphs]

    def one_round() -> list[float]:
        return [timeit.timeit(run, number=1) for run in runs]

    rounds = int(np.clip(_TIMING_S / sum(one_round()), *_ROUNDS))
    return dict(zip(rivals, np.min([one_round() for _ in range(rounds)], axis=0).tolist(), strict=True))

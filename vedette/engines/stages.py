"""How to group the members into stages on this device.

Every stage costs a launch and a look at its scores, and every member in it may be wasted on a frame that could have
left. A CPU ends up with small first stages; a GPU, where launches dominate, with a few wide ones.
"""

import timeit
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vedette.engines.derive import Derivation
from vedette.export import graphs
from vedette.runtime.backends.base import Backend
from vedette.runtime.backends.onnx_input import input_row
from vedette.runtime.cascade.fusion import Votes, summarise

StageCost = Callable[[int, float], float]
"""Seconds for a stage of so many members, on so many frames."""

_PROBE_MEMBERS = 8
_PROBE_FRAMES = 1, 4, 16
_MIDDLING_BATCH = 32
_UNKNOWN_UNSETTLED = 0.01  # beyond the known frames that calibration saw go on


def plan(derivation: Derivation, backend: Backend, pinned: Sequence[int] = ()) -> list[int]:
    """Stage boundaries, from 0 to the number of members. Unless some are `pinned`, they follow from timings."""
    manifest = derivation.bundle.manifest
    rule = manifest.calibration and manifest.calibration.exit_rule
    if not rule:
        return [0, len(manifest.members)]
    if pinned:
        return [0, *(each for each in pinned if each < len(manifest.members)), len(manifest.members)]
    scout_rule = derivation.bundle.calibration.scout_rule
    arriving = 1 - scout_rule.settled if scout_rule and rule.scout_weights else 1
    return cheapest_boundaries(rule.unsettled, measure(derivation, backend), backend.max_batch, arriving)


def measure(derivation: Derivation, backend: Backend) -> StageCost:
    """Time a narrow and a wide stage on a few batch sizes, and interpolate."""
    wide = min(_PROBE_MEMBERS, len(derivation.bundle.manifest.members))
    sizes = [*(size for size in _PROBE_FRAMES if size < backend.max_batch), backend.max_batch]
    if len(backend.buckets) > 2:  # each would have to be built
        sizes = [1, backend.max_batch]
    with closing(backend.for_probing(backend.frame_shape, sizes)) as probing:
        seconds = np.array([_time_stage(derivation.stage(0, members), probing, sizes) for members in (1, wide)])
    per_member = np.maximum(seconds[1] - seconds[0], 0) / (wide - 1)
    fixed = np.maximum(seconds[0] - per_member, 0)
    return lambda members, frames: float(np.interp(frames, sizes, fixed + members * per_member))


def probe(graph: bytes, backend: Backend) -> Callable[[int], list[NDArray[Any]]]:
    """A function that runs the graph on so many blank rows, and waits for its outputs."""
    engine, device = backend.load(backend.compile(graph)), backend.device
    row = input_row(graphs.parse(graph).graph)
    return lambda count: [device.download(output) for output in engine(device.blank(count, *row))]


def _time_stage(graph: bytes, backend: Backend, sizes: list[int]) -> list[float]:
    run = probe(graph, backend)

    def best_seconds(frames: int) -> float:
        repeats = 8 if frames <= _PROBE_FRAMES[-1] else 3
        return min(timeit.repeat(lambda: summarise(Votes(*run(frames)).mean()), number=1, repeat=repeats))

    return [best_seconds(size) for size in sizes]


def cheapest_boundaries(unsettled: Sequence[float], cost: StageCost, max_batch: int, arriving: float = 1) -> list[int]:
    """Minimises the expected time, with a lone frame, a middling batch and a full one counting equally.

    `arriving` is the share of frames that a scout passes on, of which `unsettled` are shares.
    """
    members = len(unsettled) + 1
    reaching = [min(1, arriving * share + _UNKNOWN_UNSETTLED) for share in (1, *unsettled)]

    def expected(start: int, stop: int) -> float:
        total = 0.0
        for batch in (1, min(_MIDDLING_BATCH, max_batch), max_batch):
            runs_at_all = 1 - (1 - reaching[start]) ** batch
            total += runs_at_all * cost(stop - start, batch * reaching[start] / runs_at_all) / cost(1, batch)
        return total

    best = [(0.0, [0])]
    for stop in range(1, members + 1):
        best.append(min((spent + expected(start, stop), [*path, stop]) for start, (spent, path) in enumerate(best)))
    return best[-1][1]

"""INT8 ranges: how far each quantised tensor reaches on real frames."""

from contextlib import closing

import numpy as np
import onnx
import onnx_ir as ir

from vedette.bundle import FRAMES, Bundle, Ranges, TierSpec
from vedette.engines.derive import network
from vedette.export import graphs
from vedette.export.passes import int8
from vedette.images import Pixels
from vedette.runtime.backends.base import Backend

_BATCH_VALUES = 32 * 32 * 32 * 3
_FRAME_PERCENTILE = 99  # one odd frame in a hundred may clip, rather than coarsen the grid for all


def measure(bundle: Bundle, frames: Pixels, backend: type[Backend]) -> dict[str, Ranges]:
    """For each of the bundle's graphs, by its file's name."""
    size = max(1, _BATCH_VALUES // frames[0].size)
    found: dict[str, Ranges] = {}
    for tier in bundle.manifest.tiers:
        for stored in tier.graphs:
            model = network(bundle, stored)
            found[stored.name] = {}
            if names := list(int8.quantised_inputs(model, every_output=True)):
                with closing(backend.for_probing(bundle.manifest.frame.shape, [size])) as opened:
                    chain = [*_feeding(bundle, tier), _with_extremes(model, names)]
                    found[stored.name] = dict(zip(names, _reaches(opened, chain, frames), strict=True))
    return found


def _feeding(bundle: Bundle, tier: TierSpec) -> list[onnx.ModelProto]:
    """The networks that turn frames into what this tier reads."""
    if tier.reads == FRAMES:
        return []
    source = next(each for each in bundle.manifest.tiers if each.kind == tier.reads)
    return [*_feeding(bundle, source), network(bundle, source.graphs[0])]


def _with_extremes(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    """Its one output has the lowest and the highest value of each tensor, in turn."""
    build = graphs.Builder(graphs.editable(model), "range/")
    values = ir.convenience.create_value_mapping(build.graph)
    flat = [build("Flatten", values[name]) for name in names]
    probes = [build(reduction, each, [1], keepdims=1) for each in flat for reduction in ("ReduceMin", "ReduceMax")]
    extremes = build("Concat", *probes, axis=1, name="extremes")
    return build.finish(graphs.as_batch(extremes, ir.DataType.FLOAT, len(probes)))


def _reaches(backend: Backend, chain: list[onnx.ModelProto], frames: Pixels) -> list[tuple[float, float]]:
    engines, parts = [backend.load(backend.compile(model.SerializeToString())) for model in chain], []
    for start in range(0, len(frames), backend.max_batch):
        batch = backend.device.upload(frames[start : start + backend.max_batch])
        for engine in engines:
            batch = engine(batch)[0]
        parts.append(backend.device.download(batch).copy())
    lows, highs = np.percentile(np.concatenate(parts), [100 - _FRAME_PERCENTILE, _FRAME_PERCENTILE], axis=0).tolist()
    return list(zip(lows[::2], highs[1::2], strict=True))

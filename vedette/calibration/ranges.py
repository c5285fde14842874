"""INT8 ranges: which of a graph's layers are quantised, and how far their inputs reach on real frames."""

from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from vedette.bundle import FRAMES, Bundle, Channels, Ranges, StoredFile, TierSpec
from vedette.engines.derive import network
from vedette.export import graphs
from vedette.export.passes import grids, int8, rewrites
from vedette.images import Pixels
from vedette.runtime.backends.base import SMALL_FRAME_PIXELS, Backend, Int8Style

_BATCH_VALUES = 32 * 32 * 32 * 3
_FRAMES = 256
_FRAME_PERCENTILE = 99  # one odd frame in a hundred may clip, rather than coarsen the grid for all
_CHANNEL_FRAMES = 64
_NORMALISING = {"Cast", "Transpose", "Add", "Sub", "Mul", "Div", "Gather", "Slice", "Pad", "Identity"}
_EVERY_PAIR = Int8Style(unsigned=True, every_output=True)  # any other style's pairs are among these


def measure(
    bundle: Bundle,
    known: Pixels,
    backend: type[Backend],
    others: Pixels | None = None,
    measured: dict[str, Ranges] | None = None,
) -> dict[str, Ranges]:
    """For each of the bundle's graphs, by its file's name. The frames are in random order."""
    pools = known, known[::-1] if others is None else others
    return {
        stored.name: measured[stored.name]
        if measured and stored.name in measured
        else of_graph(bundle, tier, stored, pools, backend)
        for tier in bundle.manifest.tiers
        for stored in tier.graphs
    }


def of_graph(
    bundle: Bundle,
    tier: TierSpec,
    stored: StoredFile,
    pools: tuple[Pixels, Pixels],
    backend: type[Backend],
    by_channel: bool = False,
) -> Ranges:
    """Unless `by_channel` is set, a plain network that is small or one of several gets one range for each tensor.

    That is quicker on small maps, and lets members run as a group.
    """
    model = network(bundle, stored)
    layers = _Layers(model)
    is_one_of_several = tier.kind == "ensemble" and len(tier.graphs) > 1
    by_channel = by_channel or layers.have_uneven_channels or (layers.take_large_frames and not is_one_of_several)
    chosen = layers.over_many_places() if by_channel else layers.convolutions()
    left = {layer.input[0] for layer in int8.weighted_layers(model)} - {layer.input[0] for layer in chosen}
    names = [name for name in int8.paired_inputs(model, chosen, _EVERY_PAIR) if name not in left]
    if not names:
        return {}
    channels = {layer.input[0]: (layer.op_type, layers.channels(layer)) for layer in chosen} if by_channel else {}
    known, others = pools
    frames = known[: _CHANNEL_FRAMES if by_channel else _FRAMES]
    if any(layer.op_type == "MatMul" for layer in chosen):
        # Unknown frames would clip badly in a transformer. A convolutional network loses more by making room for them.
        frames = np.concatenate([known[: _CHANNEL_FRAMES * 3 // 4], others[: _CHANNEL_FRAMES // 4]])
    black_and_white = np.stack([np.full_like(frames[0], level) for level in (0, 255)])
    chain = [*_feeding(bundle, tier), _with_statistics(model, names, channels)]
    rows = run_chain(chain, np.concatenate([frames, black_and_white]), backend, max(1, _BATCH_VALUES // frames[0].size))
    ends = np.cumsum([3 * channels.get(name, ("", 1))[1] for name in names])
    pixels = [layer.input[0] for layer in chosen[:1] if tier.reads == FRAMES and layers.reads_pixels(layer)]
    found: Ranges = {}
    for name, columns in zip(names, np.split(rows, ends[:-1], axis=1), strict=True):
        lows, highs, means = np.split(columns if by_channel and name in pixels else columns[:-2], 3, axis=1)
        if by_channel:
            lows, highs, means = lows.min(axis=0), highs.max(axis=0), means[: len(frames)].mean(axis=0)
            each = Channels(_rounded(lows), _rounded(highs), _rounded(means), name in pixels)
            found[name] = each if name in channels else grids.extremes(each)
        else:
            low, high = np.percentile(lows, 100 - _FRAME_PERCENTILE), np.percentile(highs, _FRAME_PERCENTILE)
            found[name] = float(low), float(high)
    return found


class _Layers:
    """Those that may be quantised: none that resizes the frames, and none after a member's features."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = graph = model.graph
        self._shapes = {
            name: [dim.dim_value for dim in kind.shape.dim] for name, kind in graphs.tensor_types(model).items()
        }
        self._shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
        ends = [each.name for each in graph.output if each.name == "magnitude"] or [each.name for each in graph.output]
        before = {node.output[0] for node in graphs.leading_to(graph.node, ends)}
        self._layers = [
            layer
            for layer in int8.weighted_layers(model)
            if layer.output[0] in before and not layer.output[0].startswith(rewrites.RESIZE_PREFIX)
        ]

    def convolutions(self) -> list[onnx.NodeProto]:
        return [layer for layer in self._layers if layer.op_type == "Conv"]

    def over_many_places(self) -> list[onnx.NodeProto]:
        """A layer that runs once a frame, as a head or a squeeze-and-excite does, costs little and matters much."""
        return [layer for layer in self._layers if self._places(layer) != 1]

    @property
    def have_uneven_channels(self) -> bool:
        """As mobile networks and transformers do."""
        return any(layer.op_type == "MatMul" or self._groups(layer) > 1 for layer in self.over_many_places())

    @property
    def take_large_frames(self) -> bool:
        return bool(self._layers) and self._places(self._layers[0]) > SMALL_FRAME_PIXELS

    def reads_pixels(self, layer: onnx.NodeProto) -> bool:
        """Whether its input is only the frame, scaled and shifted by constants."""
        before = graphs.leading_to(self._graph.node, layer.input[:1])
        own = {node.op_type for node in before if not node.output[0].startswith(rewrites.RESIZE_PREFIX)}
        return own <= _NORMALISING and graphs.attributes(layer).get("auto_pad", b"NOTSET") == b"NOTSET"

    def channels(self, layer: onnx.NodeProto) -> int:
        weights = self._shapes[layer.input[1]]
        return weights[0] if layer.op_type == "MatMul" else weights[1] * self._groups(layer)

    def _places(self, layer: onnx.NodeProto) -> int:
        """The pixels or tokens that it reads, or 0 if the graph does not say how many."""
        shape = self._shapes.get(layer.input[0], [])
        if layer.op_type == "MatMul":
            return int(np.prod(shape[1:-1]))
        return int(np.prod(shape[2:] or 0)) if len(self._shapes[layer.input[1]]) == 4 else 1

    @staticmethod
    def _groups(layer: onnx.NodeProto) -> int:
        return graphs.attributes(layer).get("group", 1)


def _rounded(values: NDArray[np.float32]) -> list[float]:
    """A transformer has tens of thousands, so they are stored with few digits."""
    return [float(f"{value:.5g}") for value in values.tolist()]


def _feeding(bundle: Bundle, tier: TierSpec) -> list[onnx.ModelProto]:
    """The networks that turn frames into what this tier reads."""
    if tier.reads == FRAMES:
        return []
    source = next(each for each in bundle.manifest.tiers if each.kind == tier.reads)
    return [*_feeding(bundle, source), network(bundle, source.graphs[0])]


def _with_statistics(model: onnx.ModelProto, names: list[str], channels: dict[str, tuple[str, int]]) -> onnx.ModelProto:
    """Its one output has the lowest, highest and mean value of each tensor in turn, or of each of its channels."""
    build = graphs.Builder(graphs.editable(model), "range/")
    values = ir.convenience.create_value_mapping(build.graph)
    batch = build("Shape", build.graph.inputs[0], end=1)  # a tensor's own first axis may count windows of a frame
    probes = []
    for name in names:
        operator, count = channels.get(name, ("", 1))
        value, axes = values[name], [2, 3]
        if operator != "Conv":
            value, axes = build("Reshape", value, build("Concat", batch, [-1, count], axis=0)), [1]
        probes += [build(each, value, axes, keepdims=0) for each in ("ReduceMin", "ReduceMax", "ReduceMean")]
    width = 3 * sum(channels.get(name, ("", 1))[1] for name in names)
    return build.finish(graphs.as_batch(build("Concat", *probes, axis=1, name="statistics"), ir.DataType.FLOAT, width))


def run_chain(
    chain: Sequence[onnx.ModelProto],
    frames: Pixels,
    backend: type[Backend],
    size: int,
    on_frames: Callable[[int], None] = lambda count: None,
) -> NDArray[np.float32]:
    """The last graph's first output, where each reads the first output of the one before."""
    _, height, width, depth = frames.shape
    with closing(backend.for_probing((height, width, depth), [size])) as opened:
        engines, parts = [opened.load(opened.compile(model.SerializeToString())) for model in chain], []
        for start in range(0, len(frames), opened.max_batch):
            batch = opened.device.upload(frames[start : start + opened.max_batch])
            for engine in engines:
                batch = engine(batch)[0]
            parts.append(opened.device.download(batch).copy())
            on_frames(len(parts[-1]))
    return np.concatenate(parts)

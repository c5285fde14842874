"""Which layers' rounding disturbs a graph's outputs most.

One FP32 engine can round the input of any one layer, so all are tried without a build for each. Engines have a single
input, so the layer's number travels in an extra row of the frame.
"""

import numpy as np
import onnx
import onnx_ir as ir

from vedette.bundle import Ranges
from vedette.calibration.ranges import run_chain
from vedette.export import graphs
from vedette.export.passes.int8 import Quantiser, along_channels
from vedette.images import Pixels
from vedette.runtime.backends.base import Backend, Int8Style
from vedette.runtime.backends.onnx_input import input_row

_FRAMES = 3


def noise_shares(
    model: onnx.ModelProto, ranges: Ranges, frames: Pixels, backend: type[Backend], style: Int8Style
) -> dict[str, float]:
    """Each layer's input, and its share of the outputs' squared error."""
    quantiser = Quantiser(model, ranges, style)
    readers = {layer.input[0]: layer for layer in quantiser.layers.values()}
    switched, widths = _switched(model, quantiser, readers)
    frames, trials = frames[:_FRAMES], np.arange(len(readers) + 1)  # trial 0 rounds nothing
    numbers = (trials[:, None] - 255 * np.arange(frames[0, 0].size)).clip(0, 255).astype(np.uint8)  # a row's sum
    numbered = [np.concatenate([frame, row.reshape(frame[:1].shape)]) for row in numbers for frame in frames]
    outputs = run_chain([switched], np.stack(numbered), backend, size=1).reshape(len(trials), len(frames), -1)
    squares = np.square(outputs[1:] - outputs[0]).sum(axis=1)
    by_output = np.add.reduceat(squares, np.cumsum([0, *widths[:-1]]), axis=1)
    shares = (by_output / (by_output.sum(axis=0) + 1e-30)).sum(axis=1)
    return dict(zip(readers, (shares / (shares.sum() + 1e-30)).tolist(), strict=True))


def without_noisiest(ranges: Ranges, shares: dict[str, float], noise_left: float) -> Ranges:
    """The fewest layers return to floating point that leave at most this share of the squared error."""
    quietest_first = sorted(shares, key=shares.__getitem__)
    kept = np.cumsum([shares[name] for name in quietest_first]).searchsorted(noise_left, "right")
    return {name: each for name, each in ranges.items() if name not in quietest_first[kept:]}


def _switched(
    model: onnx.ModelProto, quantiser: Quantiser, readers: dict[str, onnx.NodeProto]
) -> tuple[onnx.ModelProto, list[int]]:
    """Its one output joins the model's. Also returns their widths."""
    (height, width, depth), _ = input_row(model.graph)
    build = graphs.Builder.taking(graphs.INPUT_NAME, ir.DataType.UINT8, (height + 1, width, depth), "switch/")
    pixels = build("Cast", build.graph.inputs[0], to=onnx.TensorProto.FLOAT)
    number = build("ReduceSum", build("Slice", pixels, [height], [height + 1], [1]), keepdims=0)
    outputs = build.include(graphs.editable(model), build("Slice", pixels, [0], [height], [1]))
    widths = [int(np.prod(graphs.row_shape(each))) for each in outputs]
    values = ir.convenience.create_value_mapping(build.graph)
    for trial, (name, layer) in enumerate(readers.items(), 1):
        grid, value = quantiser.grids[name], values[name]
        uses, levels = value.uses(), np.iinfo(grid.zero_point.dtype)
        steps, offsets = along_channels(grid.steps, layer), along_channels(grid.offsets, layer)
        lowest, highest = (np.float32(end - int(grid.zero_point)) for end in (levels.min, levels.max))
        level = build("Floor", build("Add", build("Div", build("Sub", value, offsets), steps), np.float32(0.5)))
        error = build("Sub", build("Add", build("Mul", build("Clip", level, lowest, highest), steps), offsets), value)
        is_on = build("Relu", build("Sub", np.float32(1), build("Abs", build("Sub", number, np.float32(trial)))))
        disturbed = build("Add", value, build("Mul", error, is_on))
        for node, index in uses:
            node.replace_input_with(index, disturbed)
    joined = build("Concat", *(build("Flatten", each) for each in outputs), axis=1, name="outputs")
    build.graph.sort()
    return build.finish(graphs.as_batch(joined, ir.DataType.FLOAT, sum(widths))), widths

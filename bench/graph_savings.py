"""What each graph rewrite saves, and how near the INT8 peak the engines are: python -m bench.graph_savings BUNDLE"""

import argparse
import math
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from bench.markdown import table
from vedette.benchmark.measure import time_batches
from vedette.bundle import Bundle
from vedette.export import graphs
from vedette.export.passes import int8, rewrites
from vedette.export.passes.fuse import fuse
from vedette.export.passes.group import group
from vedette.runtime.backends.openvino import OpenVinoBackend

_MEMBERS = 5
_BATCH = 128
_ROUNDS = 5
_TURN_S = 0.15


def multiply_adds(model: onnx.ModelProto) -> int:
    """Of the convolutions, for one frame, counting taps that fall on padding."""
    types, values = graphs.tensor_types(model), graphs.constants(model.graph)
    return sum(
        values[node.input[1]].size * math.prod(dim.dim_value for dim in types[node.output[0]].shape.dim[2:])
        for node in model.graph.node
        if node.op_type == "Conv"
    )


def merged_first_convolution(members: list[onnx.ModelProto]) -> onnx.ModelProto:
    """Branches behind one wide first convolution. Grouping includes this, so only the benchmark has it alone."""
    model = fuse(members)
    nodes, values = list(model.graph.node), graphs.constants(model.graph)
    source = next(node for node in nodes if node.op_type == "Conv").input[0]
    firsts = [node for node in nodes if node.op_type == "Conv" and node.input[0] == source]
    relus = [next(node for node in nodes if node.input[0] == first.output[0]) for first in firsts]
    for position, name in ((1, "wide/kernel"), (2, "wide/bias")):
        values[name] = np.concatenate([values[first.input[position]] for first in firsts])
    merged = [
        helper.make_node("Conv", [source, "wide/kernel", "wide/bias"], ["wide"], **graphs.attributes(firsts[0])),
        helper.make_node("Relu", ["wide"], ["wide/relu"]),
        helper.make_node("Split", ["wide/relu"], [relu.output[0] for relu in relus], axis=1, num_outputs=len(relus)),
    ]
    at = nodes.index(firsts[0])
    rest = [node for node in nodes[at:] if node not in firsts + relus]
    return graphs.assemble([*nodes[:at], *merged, *rest], values, model.graph.input, model.graph.output)


def peak_graph(shape: tuple[int, int, int]) -> tuple[onnx.ModelProto, int]:
    """Wide 3×3 convolutions that stay in cache, which is INT8's best case; and their multiply-adds."""
    rng, width, depth = np.random.default_rng(0), 128, 6
    nodes = [
        helper.make_node("Cast", ["frames"], ["float"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["float"], ["r0"], perm=[0, 3, 1, 2]),
    ]
    values = {}
    for layer in range(depth):
        values[f"k{layer}"] = rng.normal(0, 0.03, (width, width if layer else shape[2], 3, 3)).astype(np.float32)
        nodes.append(helper.make_node("Conv", [f"r{layer}", f"k{layer}"], [f"c{layer}"]))
        nodes.append(helper.make_node("Relu", [f"c{layer}"], [f"r{layer + 1}"]))
    nodes.append(helper.make_node("GlobalAveragePool", [f"r{depth}"], ["out"]))
    ends = (
        graphs.batch_value("frames", TensorProto.UINT8, *shape),
        graphs.batch_value("out", TensorProto.FLOAT, width, 1, 1),
    )
    model = graphs.assemble(nodes, values, ends[:1], ends[1:])
    return model, multiply_adds(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    bundle = Bundle.open(parser.parse_args().bundle)
    stored, shape = bundle.manifest.members[:_MEMBERS], bundle.manifest.frame.shape
    backend, frames = OpenVinoBackend(shape, _BATCH), bundle.arrays(bundle.calibration.reference)["frames"]
    ranges = int8.widest([bundle.ranges()[each.name] for each in stored])
    ranges |= {f"m{index}/{name}": extremes for index in range(len(stored)) for name, extremes in ranges.items()}

    def engines(*models: onnx.ModelProto, known: dict = ranges) -> Callable:
        quantised = (int8.quantise(model, known, backend.int8_style) for model in models)
        loaded = [backend.load(backend.compile(model.SerializeToString())) for model in quantised]
        return lambda batch: [engine(batch) for engine in loaded]

    whole = [graphs.parse(bundle.read(each)) for each in stored]
    cropped = [rewrites.crop_padded_taps(graphs.parse(bundle.read(each))) for each in stored]
    peak, peak_multiply_adds = peak_graph(shape)
    sides = {
        "One engine for each member": engines(*whole),
        "Padded taps cropped": engines(*cropped),
        "And as branches, sharing the normalisation": engines(fuse(cropped)),
        "And with one merged first convolution": engines(merged_first_convolution(cropped)),
        "Grouped throughout, but not cropped": engines(group(whole)),
        "Grouped throughout and cropped (what is built)": engines(group(cropped)),
        "peak": engines(peak, known={f"r{layer}": (0, 255) for layer in range(7)}),
    }
    timings: dict[tuple[str, int], list[float]] = {}
    for _ in range(_ROUNDS):
        for title, run in sides.items():
            for batch in (1, _BATCH):
                timings.setdefault((title, batch), []).append(time_batches(run, frames, batch, _TURN_S).median_ms)
    us = {(title, batch): 1000 * statistics.median(each) / batch for (title, batch), each in timings.items()}

    rows = [[title, *(f"{us[title, batch] / len(stored):.1f}" for batch in (1, _BATCH))] for title in list(sides)[:-1]]
    print(table([f"µs a frame and member, {len(stored)} members", "Batch 1", f"Batch {_BATCH}"], rows))
    ours = len(stored) * multiply_adds(cropped[0]) / us[list(sides)[-2], _BATCH] / 1000
    best = peak_multiply_adds / us["peak", _BATCH] / 1000
    print(f"Cropping leaves {multiply_adds(cropped[0]):,} of {multiply_adds(whole[0]):,} multiply-adds.")
    print(
        f"The members run at {ours:.0f} G multiply-adds a second: {ours / best:.0%} of the measured peak, {best:.0f} G."
    )


if __name__ == "__main__":
    main()

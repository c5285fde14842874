"""How often the graphs that TensorRT gets decide as FP32 does, when ONNX Runtime runs them on the CPU.

    python bench/tensorrt_agreement.py BUNDLE DATA...

This measures the graphs' rounding, not TensorRT's kernels. Every member runs, and the result is JSON.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from vedette.bundle import Bundle
from vedette.cores import thread_count
from vedette.data import datasets
from vedette.engines import tensorrt_graphs
from vedette.export import graphs
from vedette.images import Pixels
from vedette.runtime.backends.base import Engine, EngineOptions, Precision
from vedette.runtime.backends.onnxruntime import OnnxRuntimeBackend, onnxruntime
from vedette.runtime.cascade.cascade import Cascade


class LiteralBackend(OnnxRuntimeBackend):
    """Runs a graph as it is written. Optimised, it would run ONNX Runtime's idea of INT8 instead."""

    def load(self, compiled: bytes) -> Engine:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = thread_count()
        graph = with_rounding(graphs.parse(compiled)).SerializeToString()
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        return lambda frames: session.run(None, {graphs.INPUT_NAME: frames})


def with_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """A CPU computes FP16 layers in FP32 and passes that on unrounded, unless something between has to store FP16."""
    types, nodes = graphs.tensor_types(model), []
    for node in model.graph.node:
        nodes.append(node)
        name = node.output[0]
        if name in types and types[name].elem_type == TensorProto.FLOAT16:
            node.output[0] = f"{name}/exact"
            nodes.append(helper.make_node("Identity", [f"{name}/exact"], [f"{name}/stored"]))
            nodes.append(helper.make_node("Identity", [f"{name}/stored"], [name]))
    return graphs.assemble(nodes, graphs.constants(model.graph), model.graph.input, model.graph.output)


def answers(bundle: Bundle, precision: Precision, frames: Pixels) -> NDArray[np.intp]:
    """Each frame's label, or -1 if it is not accepted."""
    backend = LiteralBackend(bundle.manifest.frame.shape, max_batch=32)
    engines = {name: backend.load(graph) for name, graph in tensorrt_graphs.derive(bundle, precision).items()}
    return (
        Cascade(bundle, backend, EngineOptions("onnxruntime", precision), engines)
        .judge(frames, bundle.calibration.thresholds)
        .answers
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    options = parser.parse_args()
    bundle = Bundle.open(options.bundle)
    parts = [datasets.load(path, bundle.manifest.frame).frames for path in options.data]
    frames, ends = np.concatenate(parts), np.cumsum([len(part) for part in parts])
    expected = answers(bundle, "fp32", frames)
    report: dict[str, object] = {"bundle": bundle.id, "frames": len(frames)}
    for precision in ("fp16", "int8"):
        same = answers(bundle, precision, frames) == expected
        by_data = {path.name: part.mean() for path, part in zip(options.data, np.split(same, ends[:-1]), strict=True)}
        report[precision] = {"agreement": same.mean(), "changed": int((~same).sum()), "by_data": by_data}
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()

"""ONNX Runtime on the CPU."""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads

import onnxruntime

from vedette.cores import thread_count
from vedette.errors import EngineError
from vedette.runtime.backends import cpu
from vedette.runtime.backends.base import Backend, Engine, Int8Style

onnxruntime.disable_telemetry_events()


def open_session(graph: bytes, folded_copy: Path | None = None) -> onnxruntime.InferenceSession:
    """`folded_copy` gets the graph with its constants folded, still in standard operators."""
    options = onnxruntime.SessionOptions()
    if folded_copy:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded_copy)
        # These would add reshapes around a transformer's products, and transposes between them.
        options.add_session_config_entry(
            "optimization.disable_specified_optimizers", "MatMulAddFusion;TransposeOptimizer"
        )
        options.add_session_config_entry("session.disable_quant_qdq", "1")  # so that quantised weights fold too
    options.intra_op_num_threads = thread_count()
    options.log_severity_level = 4  # errors are raised anyway
    # Each session has its own threads, and the tiers take turns: one that kept spinning would slow the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no narrower base
        raise EngineError(f"ONNX Runtime cannot load the graph: {error}") from error


class OnnxRuntimeBackend(Backend):
    int8_style = Int8Style(unsigned=True, every_output=True, weight_limit=cpu.int8_weight_limit())
    device = cpu.CpuDevice()

    def identity(self) -> str:
        return f"ONNX Runtime {onnxruntime.__version__} on {cpu.description()}"

    def load(self, compiled: bytes) -> Engine:
        session = open_session(compiled)
        name = session.get_inputs()[0].name
        return lambda batch: session.run(None, {name: batch})

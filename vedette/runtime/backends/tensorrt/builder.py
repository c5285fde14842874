"""From an ONNX graph to a serialised TensorRT engine. The network is strongly typed: the graph sets every precision."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from vedette.errors import EngineError
from vedette.runtime.backends.base import Int8Style
from vedette.runtime.backends.tensorrt.library import Library
from vedette.storage import read_cached, write_cached

log = logging.getLogger(__name__)

# FP32 around the INT8 layers: a graph with FP16 scales is reported to build on Thor and not on Orin
# (github.com/NVIDIA/TensorRT/issues/4832). Where much is left outside them, FP16 wins the race.
INT8_STYLE = Int8Style(unsigned=False, every_output=False)

_WORKSPACE_BYTES = 1 << 30  # the default is all of the GPU's memory, which on a Jetson is also the system's
_MOST_AUX_STREAMS = 7  # NVIDIA's advice for many small networks in one graph: github.com/NVIDIA/TensorRT/issues/2828


class Ports(msgspec.Struct):
    input_name: str
    input_row_shape: tuple[int, ...]
    output_names: list[str]  # in the graph's order, which an engine need not keep


def build_engine(library: Library, graph: bytes, buckets: Sequence[int], timing_cache: Path | None) -> bytes:
    """A line of JSON with the engine's Ports, and then TensorRT's own bytes.

    Profile `i` is tuned for batches of exactly `buckets[i]`.
    """
    trt, checked = library.trt, library.checked
    try:
        builder = trt.Builder(library.logger)
    except TypeError:  # how the bindings report a null from TensorRT
        builder = None
    builder = checked(builder, "start its builder")
    strongly_typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)  # the bit differs between versions
    network = checked(builder.create_network(strongly_typed), "create a network")
    parser = trt.OnnxParser(network, library.logger)  # it owns the weights, so it must outlive the build
    if not parser.parse(graph):
        reasons = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise EngineError(f"TensorRT could not parse the graph: {reasons}")

    config = checked(builder.create_builder_config(), "create a build configuration")
    config.clear_flag(trt.BuilderFlag.TF32)  # or FP32 layers round their operands to 10 bits
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    frames, outputs = network.get_input(0), [network.get_output(index) for index in range(network.num_outputs)]
    if outputs[0].name == "logits" and len(outputs[0].shape) == 3:  # a stage, whose members can run side by side
        config.max_aux_streams = min(outputs[0].shape[1] - 1, _MOST_AUX_STREAMS)
    for bucket in buckets:
        shape = (bucket, *tuple(frames.shape)[1:])
        profile = checked(builder.create_optimization_profile(), "create a profile")
        profile.set_shape(frames.name, shape, shape, shape)
        checked(config.add_optimization_profile(profile) >= 0, f"add a profile for batches of {bucket}")

    timings = _attach_timings(library, config, timing_cache) if timing_cache else None
    engine = bytes(checked(builder.build_serialized_network(network, config), "build the engine"))
    if timing_cache and timings is not None:
        write_cached(timing_cache, bytes(checked(timings.serialize(), "serialise its timing cache")))
    output_names = [output.name for output in outputs]
    return msgspec.json.encode(Ports(frames.name, tuple(frames.shape)[1:], output_names)) + b"\n" + engine


def unpack(compiled: bytes) -> tuple[Ports, bytes]:
    ports, engine = compiled.split(b"\n", 1)
    return msgspec.json.decode(ports, type=Ports), engine


def _attach_timings(library: Library, config: Any, path: Path) -> Any:
    """Layer timings from earlier builds, which make a retrained bundle quick to build. Keep the result alive."""
    if kept := read_cached(path):
        timings = config.create_timing_cache(kept)
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
        log.warning("TensorRT refused the timing cache %s, so a new one replaces it", path)
    timings = library.checked(config.create_timing_cache(b""), "create a timing cache")
    library.checked(config.set_timing_cache(timings, False), "attach a timing cache")
    return timings

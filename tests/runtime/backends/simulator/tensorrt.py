"""A strict stand-in for the part of TensorRT that Vedette uses. Its engines run in ONNX Runtime.

It offers nothing else, and its arguments must have exactly the annotated types. test_tensorrt_names.py holds every
public name and signature here against the real bindings, so code that runs on this uses only what they have.
"""

import enum
import functools
import inspect
import json
import weakref
from typing import ClassVar

import numpy as np
import onnx

from tests.runtime.backends.simulator import driver
from vedette.runtime.backends.onnxruntime import open_session

__version__ = "10.3.0"

_ALIGNMENT = 256
_SCRATCH_BYTES = 4096


class _Faults:
    """What tests make go wrong, and what they observe."""

    def __init__(self):
        self.refused = set()  # the names of methods that fail
        self.refuses_int8 = False
        self.wrong_slots = {}  # by batch size, the rows whose results are wrong
        self.waits_in_enqueue = False  # as a network with data-dependent shapes does
        self.builds, self.warm_timing_caches, self.batches = 0, 0, []
        self.aux_streams = []  # that each build was allowed


_faults = _Faults()
_first_logger = None


def _strict(cls):
    def checked(method):
        signature = inspect.signature(method)

        @functools.wraps(method)
        def call(*arguments):
            for name, value in signature.bind(*arguments).arguments.items():
                kind = signature.parameters[name].annotation
                assert kind is inspect.Parameter.empty or isinstance(value, kind), f"{name} is {type(value)}"
            assert driver.has_context() or cls is ILogger, f"{method.__name__} was called with no current context"
            if method.__name__ in _faults.refused:
                return _fail(
                    f"{method.__name__} was made to fail", False if signature.return_annotation is bool else None
                )
            return method(*arguments)

        return call

    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, checked(member))
    return cls


def _fail(message, result):
    _first_logger.log(ILogger.Severity.ERROR, message)
    return result


def _use_logger(logger):
    global _first_logger
    _first_logger = _first_logger or logger
    assert logger is _first_logger, "TensorRT ignores a second logger"


def _platform():
    return f"{__version__} {driver.count('model')}"


# The values are none of the real ones, which differ between versions.
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 5})
BuilderFlag = enum.Enum("BuilderFlag", ["TF32"])
MemoryPoolType = enum.Enum("MemoryPoolType", ["WORKSPACE"])
ExecutionContextAllocationStrategy = enum.Enum("ExecutionContextAllocationStrategy", ["USER_MANAGED"])
DataType = enum.Enum("DataType", {"FLOAT": onnx.TensorProto.FLOAT, "UINT8": onnx.TensorProto.UINT8})


def nptype(trt_type):
    return onnx.helper.tensor_dtype_to_np_dtype(trt_type.value).type


class ILogger:
    Severity = enum.Enum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING"])


@_strict
class ITensor:
    def __init__(self, value):
        self._value = value

    name = property(lambda self: self._value.name)
    shape = property(lambda self: [size.dim_value or -1 for size in self._value.type.tensor_type.shape.dim])


@_strict
class INetworkDefinition:
    def get_input(self, index: int):
        return ITensor(self._model.graph.input[index])

    num_outputs = property(lambda self: len(self._model.graph.output))

    def get_output(self, index: int):
        return ITensor(self._model.graph.output[index])


@_strict
class ParserError:
    def desc(self):
        return "the parser was made to fail"


@_strict
class OnnxParser:
    def __init__(self, network: INetworkDefinition, logger: ILogger):
        self._network = network

    num_errors = property(lambda self: 1)

    def parse(self, model: bytes) -> bool:
        self._network._model, self._network._parser = onnx.load_model_from_string(model), weakref.ref(self)
        return True

    def get_error(self, index: int):
        return ParserError()


@_strict
class IOptimizationProfile:
    def set_shape(self, input: str, min: tuple, opt: tuple, max: tuple):
        assert all(0 <= low <= best <= high for low, best, high in zip(min, opt, max, strict=True))
        self._limits = {input: (min, max)}


@_strict
class ITimingCache:
    def __init__(self, content):
        self._content = content

    def serialize(self):
        return memoryview(_platform().encode())


@_strict
class IBuilderConfig:
    max_aux_streams = -1

    def __init__(self):
        self._profiles, self._flags, self._timings = [], {BuilderFlag.TF32}, None

    def clear_flag(self, flag: BuilderFlag):
        self._flags.discard(flag)

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int):
        assert pool_size > 0

    def add_optimization_profile(self, profile: IOptimizationProfile):
        self._profiles.append(profile._limits)
        return len(self._profiles) - 1

    def create_timing_cache(self, serialized_timing_cache: bytes):
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        assert not ignore_mismatch
        if cache._content not in (b"", _platform().encode()):
            return _fail("the timing cache is from another device", False)
        _faults.warm_timing_caches += bool(cache._content)
        self._timings = weakref.ref(cache)
        return True


@_strict
class Builder:
    def __init__(self, logger: ILogger):
        _use_logger(logger)

    def create_network(self, flags: int):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig):
        assert network._parser(), "the parser, which owns the weights, is gone"
        assert config._timings is None or config._timings(), "the timing cache is gone"
        assert config._profiles and not config._flags
        if _faults.refuses_int8 and any(node.op_type == "QuantizeLinear" for node in network._model.graph.node):
            return _fail("Could not find any implementation for node", None)
        _faults.builds += 1
        _faults.aux_streams.append(config.max_aux_streams)
        header = json.dumps([_platform(), config._profiles]).encode()
        return memoryview(header + b"\n" + network._model.SerializeToString())


class _Child:
    """TensorRT's objects must be destroyed before whatever made them, and with a context current."""

    _live: ClassVar = weakref.WeakSet()

    def _adopt(self, parent):
        self._parent = weakref.ref(parent)
        self._live.add(self)

    def __del__(self):
        if self._parent() is None or not driver.has_context():
            driver.misuses.append(f"{type(self).__name__} outlived its maker or the CUDA context")


@_strict
class IExecutionContext(_Child):
    def __init__(self, engine):
        self._adopt(engine)
        self._profile, self._shape, self._scratch, self._addresses = 0, None, None, {}
        self._settled = False  # whether it has run since its last change
        self._changes = [0]  # shared with queued work, which must not keep the context alive

    def _change(self):
        self._settled = False
        self._changes[0] += 1

    def __del__(self):
        self._change()
        super().__del__()

    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        if not 0 <= profile_index < len(self._parent()._profiles):
            raise RuntimeError("Error in set optimization profile async.")
        self._profile, self._shape = profile_index, None
        self._change()
        return True

    def set_input_shape(self, name: str, shape: tuple) -> bool:
        least, most = self._parent()._profiles[self._profile][name]
        if not all(low <= size <= high for low, size, high in zip(least, shape, most, strict=True)):
            return _fail(f"{shape} is outside the profile", False)
        self._shape = shape
        self._change()
        return True

    def get_tensor_shape(self, name: str):
        return [self._shape[0] if self._shape else -1, *self._parent()._tensors[name].shape[1:]]

    def set_device_memory(self, memory: int, size: int):
        assert memory % _ALIGNMENT == 0 and size >= _SCRATCH_BYTES
        self._scratch = memory
        self._change()

    def set_tensor_address(self, name: str, memory: int) -> bool:
        if name not in self._parent()._tensors or memory % _ALIGNMENT:
            return _fail(f"{name} is unknown or misaligned", False)
        self._addresses[name] = memory
        self._change()
        return True

    def execute_async_v3(self, stream_handle: int) -> bool:
        engine = self._parent()
        if not (self._shape and self._scratch and self._addresses.keys() == engine._tensors.keys()):
            return _fail("a shape, an address or the scratch memory is not set", False)
        siblings = [each for each in self._live if each._parent() is engine]
        assert [each._profile for each in siblings].count(self._profile) == 1, "contexts share a profile"
        assert self._settled or not driver.is_capturing(), "the first run after a change was captured"
        if _faults.waits_in_enqueue and not driver.synchronize(stream_handle):
            return _fail("operation not permitted when stream is capturing", False)
        self._settled = True
        places = {
            name: (self._addresses[name], self.get_tensor_shape(name), nptype(engine.get_tensor_dtype(name)))
            for name in engine._tensors
        }
        session, scratch, changes, changes_when_queued = engine._session, self._scratch, self._changes, self._changes[0]

        input_name = next(iter(places))

        def run():
            assert changes[0] == changes_when_queued, "the context changed, or was destroyed, under queued work"
            driver.view(scratch, [_SCRATCH_BYTES], np.uint8).fill(0xAB)
            frames, *outputs = (driver.view(*place) for place in places.values())
            _faults.batches.append(len(frames))
            if (slots := _faults.wrong_slots.get(len(frames))) is not None:
                frames = frames.copy()
                frames[slots] = 255 - frames[slots]
            for output, result in zip(outputs, session.run(None, {input_name: frames}), strict=True):
                np.copyto(output, result, casting="no")

        driver.enqueue(stream_handle, run)
        return True


@_strict
class ICudaEngine(_Child):
    def __init__(self, runtime, profiles, graph):
        self._adopt(runtime)
        self._profiles, self._session = profiles, _session(graph)
        parsed = onnx.load_model_from_string(graph).graph
        self._tensors = {value.name: ITensor(value) for value in (*parsed.input, *parsed.output)}

    num_io_tensors = property(lambda self: len(self._tensors))
    device_memory_size_v2 = property(lambda self: _SCRATCH_BYTES)

    def get_tensor_name(self, index: int):
        return sorted(self._tensors)[index]  # not the graph's order, which TensorRT does not promise

    def get_tensor_dtype(self, name: str):
        return DataType(self._tensors[name]._value.type.tensor_type.elem_type)

    def create_execution_context(self, strategy: ExecutionContextAllocationStrategy):
        return IExecutionContext(self)


@_strict
class Runtime:
    def __init__(self, logger: ILogger):
        _use_logger(logger)

    def deserialize_cuda_engine(self, serialized_engine: bytes):
        header, graph = serialized_engine.split(b"\n", 1)
        platform, profiles = json.loads(header)
        assert platform == _platform(), "an engine from another GPU or version may crash the real runtime"
        return ICudaEngine(self, profiles, graph)


_session = functools.cache(open_session)

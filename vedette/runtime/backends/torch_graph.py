"""An ONNX graph as a sequence of PyTorch calls, so that the torch backends need no network's source code."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from torch import Tensor

from vedette.errors import EngineError
from vedette.runtime.backends.torch_operators import OPERATORS, TAKE_NUMBERS


class _Step(NamedTuple):
    call: Callable[..., Any]
    arguments: list[Any]  # a string names a tensor that depends on the frames
    outputs: list[str]


class TorchGraph:
    """Whatever depends only on constants and shapes is worked out on the host, at the first run of each batch size.

    Later runs neither copy from the host nor wait for the device, so a CUDA graph can capture them.
    """

    def __init__(self, graph: onnx.GraphProto, device: torch.device) -> None:
        self._nodes, self._device = list(graph.node), device
        self._input, self._outputs = graph.input[0].name, [output.name for output in graph.output]
        self._constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._weights: dict[str, Tensor] = {}
        self._plans: dict[int, dict[int, _Step]] = {}  # by batch size, and by node

        varying = {self._input}
        for node in self._nodes:
            if node.op_type != "Shape" and varying.intersection(node.input):
                varying.update(node.output)
        self._varying = varying
        needed = {node.op_type for node in self._nodes if node.output[0] in varying}
        if missing := sorted(needed - OPERATORS.keys()):
            raise EngineError(f"the torch backend has no {', '.join(missing)} operator; use another backend")
        last_readers = {name: index for index, node in enumerate(self._nodes) for name in node.input}
        self._spent: list[list[str]] = [[] for _ in self._nodes]
        for name in varying.intersection(last_readers).difference(self._outputs):
            self._spent[last_readers[name]].append(name)

    @torch.inference_mode()
    def __call__(self, frames: Tensor) -> list[Tensor]:
        values, plan = {self._input: frames}, self._plans.get(len(frames), {})
        known = None if plan else dict(self._constants)
        for index, spent in enumerate(self._spent):
            try:
                if known is not None and (step := self._plan(self._nodes[index], values, known)):
                    plan[index] = step
                if step := plan.get(index):
                    result = step.call(*[values[each] if isinstance(each, str) else each for each in step.arguments])
                    values.update(zip(step.outputs, [result] if isinstance(result, Tensor) else result, strict=True))
            except (TypeError, ValueError, KeyError, AttributeError, RuntimeError) as error:
                operator = self._nodes[index].op_type
                raise EngineError(f"the torch backend cannot run this {operator} ({error})") from error
            for name in spent:
                del values[name]
        self._plans[len(frames)] = plan
        return [values[name] for name in self._outputs]

    def _plan(self, node: onnx.NodeProto, values: dict[str, Tensor], known: dict[str, NDArray[Any]]) -> _Step | None:
        """None if the node's result does not depend on the frames' content. It is then added to `known`."""
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.output[0] in self._varying:
            arguments = [self._argument(node, position, known) for position in range(len(node.input))]
            return _Step(functools.partial(OPERATORS[node.op_type], **attributes), arguments, list(node.output))
        if node.op_type == "Shape" and node.input[0] in values:
            sizes = values[node.input[0]].shape[attributes.get("start") : attributes.get("end")]
            known[node.output[0]] = np.array(sizes, np.int64)
        else:
            from onnx.reference import ReferenceEvaluator  # slow to import, and few graphs need it

            results = ReferenceEvaluator(node).run(None, {name: known[name] for name in node.input if name})
            known.update(zip(node.output, map(np.asarray, results), strict=True))
        return None

    def _argument(self, node: onnx.NodeProto, position: int, known: dict[str, NDArray[Any]]) -> Any:
        name = node.input[position]
        if name not in known:
            return name or None
        array = known[name]
        if position and (node.op_type in TAKE_NUMBERS or (node.op_type == "Gather" and not array.ndim)):
            return array.tolist()
        kept = self._weights if name in self._constants else {}
        if name not in kept:
            layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
            kept[name] = torch.tensor(array, device=self._device).contiguous(memory_format=layout)
        return kept[name]

"""Work on whole frames, done with the channels last, as frames come and go. The result is exact.

PyTorch puts the channels first, so a network transposes each frame that it takes or gives. In a small network those
transposes, and the pixel shuffle that ends a decoder, take a quarter of the time.
"""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper

from vedette.export import graphs

_TO_FIRST, _TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]
_POINTWISE = {"Add", "Sub", "Mul", "Div", "Sqrt", "Clip"}


def keep_channels_last(model: onnx.ModelProto) -> onnx.ModelProto:
    """Such a tensor gets a twin, with each frame's values in one row, which vectorises where three channels do not.

    Its own name is then made from the twin, if anything still reads it.
    """
    rewriter = _Rewriter(model)
    for node in model.graph.node:
        rewriter.take(node)
    return graphs.assemble(rewriter.nodes, rewriter.values, model.graph.input, model.graph.output)


class _Rewriter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.values, self.nodes = graphs.constants(model.graph), list[onnx.NodeProto]()
        self._sizes = {
            name: [dim.dim_value for dim in kind.shape.dim[1:]] for name, kind in graphs.tensor_types(model).items()
        }
        self._writers = {node.output[0]: node for node in model.graph.node}
        self._readers = graphs.readers(model.graph)
        self._twins = {name: name for name, value in self.values.items() if not value.ndim}

    def take(self, node: onnx.NodeProto) -> None:
        result, source = node.output[0], [*node.input, ""][0]
        if node.op_type == "Transpose" and graphs.attributes(node).get("perm") == _TO_LAST and source in self._twins:
            self._reshaped(self._twins[source], self._sizes[result], result)
        elif len(sizes := self._sizes.get(result, [])) == 3 and all(sizes) and (twin := self._twin(node)):
            self._twins[result] = twin
            last = self._reshaped(twin, [*sizes[1:], sizes[0]], f"{result}/last")
            self._add("Transpose", [last], result, perm=_TO_FIRST)
        else:
            self.nodes.append(node)

    def _twin(self, node: onnx.NodeProto) -> str | None:
        kind, given, result, twins = node.op_type, graphs.attributes(node), node.output[0], self._twins
        name, row = f"{result}/row", [1, 1, math.prod(self._sizes[result])]
        if kind == "Transpose" and given.get("perm") == _TO_FIRST:
            return self._reshaped(node.input[0], row, name)
        if kind == "DepthToSpace" and given.get("mode") == b"CRD" and self._is_painted(node.input[0]):
            return self._reshaped(self._shuffled(self._writers[node.input[0]], given["blocksize"], name), row, name)
        if self._is_mean_of_frame(node) and node.input[0] in twins:
            return self._add(kind, [twins[node.input[0]], node.input[1]], name)
        if kind in _POINTWISE and all(each in twins for each in node.input):
            sizes = [self._sizes[each] for each in node.input if each not in self.values]
            if all(each in (self._sizes[result], [1, 1, 1]) for each in sizes):
                return self._add(kind, [twins[each] for each in node.input], name)
        return None

    def _is_mean_of_frame(self, node: onnx.NodeProto) -> bool:
        axes = self.values.get([*node.input, ""][1]) if node.op_type == "ReduceMean" else None
        return axes is not None and sorted(axes.tolist()) == [1, 2, 3] and graphs.attributes(node).get("keepdims", 1)

    def _is_painted(self, name: str) -> bool:
        """By a plain convolution, for this one reader."""
        layer = self._writers.get(name)
        if not layer or layer.op_type != "Conv" or graphs.attributes(layer).get("group", 1) > 1:
            return False
        return len(self._readers[name]) == 1 and all(each in self.values for each in layer.input[1:])

    def _shuffled(self, layer: onnx.NodeProto, block: int, result: str) -> str:
        """With the layer's outputs in the order of a patch's bytes, the shuffle moves whole rows of a patch."""
        depth, _, columns = self._sizes[layer.output[0]]
        channels = depth // block**2
        order = np.arange(depth).reshape(channels, -1).T.ravel()
        names = [f"{result}/weights", f"{result}/bias"][: len(layer.input) - 1]
        self.values |= {new: self.values[old][order] for new, old in zip(names, layer.input[1:], strict=True)}
        patches = self._add("Conv", [layer.input[0], *names], f"{result}/patches", **graphs.attributes(layer))
        patches = self._add("Transpose", [patches], f"{result}/patches/last", perm=_TO_LAST)
        patches = self._reshaped(patches, [columns, block, block * channels], f"{result}/bands")
        return self._add("Transpose", [patches], f"{result}/lines", perm=[0, 2, 1, 3])

    def _reshaped(self, source: str, sizes: list[int], output: str) -> str:
        self.values[f"{output}/shape"] = np.array([-1, *sizes], np.int64)
        return self._add("Reshape", [source, f"{output}/shape"], output)

    def _add(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

"""Two graphs of one network at two sizes, with its weights stored once."""

import hashlib

import onnx

BORROWED_PREFIX = "borrowed/"


def borrowing(model: onnx.ModelProto, lender: onnx.ModelProto) -> onnx.ModelProto:
    """In place. A constant that the lender has too is dropped, and read as `borrowed/` and the lender's name for it."""
    lent = {_content(tensor): BORROWED_PREFIX + tensor.name for tensor in lender.graph.initializer}
    names = {tensor.name: lent.get(_content(tensor)) for tensor in model.graph.initializer}
    for node in model.graph.node:
        node.input[:] = [names.get(name) or name for name in node.input]
    own = [tensor for tensor in model.graph.initializer if not names[tensor.name]]
    del model.graph.initializer[:]
    model.graph.initializer.extend(own)
    return model


def borrowed_names(model: onnx.ModelProto) -> set[str]:
    return {name for node in model.graph.node for name in node.input if name.startswith(BORROWED_PREFIX)}


def make_whole(model: onnx.ModelProto, lender: onnx.ModelProto) -> None:
    wanted = borrowed_names(model)
    for tensor in lender.graph.initializer:
        if (name := BORROWED_PREFIX + tensor.name) in wanted:
            model.graph.initializer.append(tensor)
            model.graph.initializer[-1].name = name


def _content(tensor: onnx.TensorProto) -> tuple[object, ...]:
    """`graphs.assemble` stores every constant as raw bytes."""
    return tensor.data_type, *tensor.dims, hashlib.sha256(tensor.raw_data).digest()

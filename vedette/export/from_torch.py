"""PyTorch to ONNX, with a dynamic batch, checked against PyTorch. The only step of export that needs torch."""

import logging
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from vedette.errors import EngineError
from vedette.export import graphs
from vedette.images import Pixels
from vedette.runtime.backends.onnxruntime import open_session


class _FromFrames(nn.Module):
    """Takes uint8 NHWC frames, for a network that takes NCHW floats from 0 to 255."""

    output_names: Sequence[str]

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        return self.outputs(frames.float().permute(0, 3, 1, 2))  # in this order: TensorRT cannot transpose uint8

    def outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError


class AutoencoderGraph(_FromFrames):
    output_names = "target", "reconstruction"

    def outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple((image.permute(0, 2, 3, 1) + 0.5).to(torch.uint8) for image in self.network(pixels))


class GateGraph(_FromFrames):
    output_names = ("probability",)

    def outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.network(pixels).sigmoid()[:, 0],)


class MemberGraph(_FromFrames):
    output_names = "logits", "magnitude", "closeness"

    def outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return self.network(pixels)


def to_onnx(module: _FromFrames, frames: Pixels) -> bytes:
    """Export, then run `frames` through both. Raises EngineError if they differ."""
    module.eval()
    example = torch.from_numpy(np.repeat(frames[:1], 2, axis=0))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it reports each torchvision operator that it lacks
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            module,
            (example,),
            input_names=[graphs.INPUT_NAME],
            output_names=list(module.output_names),
            dynamic_shapes=({0: "batch"},),
            opset_version=graphs.OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    if (opset := next(entry.version for entry in exported.opset_import if not entry.domain)) != graphs.OPSET:
        raise EngineError(f"PyTorch exported opset {opset}; expected {graphs.OPSET}")
    graph = exported.graph
    model = graphs.assemble(graph.node, graphs.constants(graph), graph.input, graph.output)
    onnx.checker.check_model(model)
    content = model.SerializeToString()
    check_against_torch(content, module, frames)
    return content


def check_against_torch(content: bytes, module: _FromFrames, frames: Pixels) -> None:
    session = open_session(content)
    for batch in (frames[:1], frames):
        with torch.no_grad():
            expected = [output.numpy() for output in module(torch.from_numpy(batch))]
        for name, ours, theirs in zip(module.output_names, session.run(None, {"frames": batch}), expected, strict=True):
            allowed = 1 if theirs.dtype == np.uint8 else 1e-3 * max(1, np.abs(theirs).max())
            error = np.abs(ours.astype(np.float32) - theirs).max() if ours.shape == theirs.shape else np.inf
            if not error <= allowed:
                raise EngineError(
                    f"the exported `{name}` differs from PyTorch's by {error:.3g}; expected {allowed:.3g}"
                )

"""PyTorch to ONNX, with a dynamic batch, checked against PyTorch. The only step of export that needs torch."""

import logging
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from vedette.errors import EngineError
from vedette.export import graphs
from vedette.images import Pixels
from vedette.runtime.backends.base import FEATURES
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
        return tuple(map(_as_frames, self.network(pixels)))


class ScoutGraph(_FromFrames):
    def __init__(self, network: nn.Module, has_guards: bool) -> None:
        super().__init__(network)
        self.output_names = [*["target", "reconstruction", "probability"] * has_guards, "logits", "scores"]

    def outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(_as_frames(output) if output.ndim == 4 else output for output in self.network(pixels))


def _as_frames(image: Tensor) -> Tensor:
    return (image.permute(0, 2, 3, 1) + 0.5).to(torch.uint8)


class GateGraph(_FromFrames):
    output_names = ("probability",)

    def outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.network(pixels).sigmoid()[:, 0],)


class TrunkGraph(_FromFrames):
    output_names = (FEATURES,)

    def outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.network(pixels),)


class MemberGraph(_FromFrames):
    output_names = "logits", "magnitude", "closeness"

    def outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return self.network(pixels)


def to_onnx(module: _FromFrames, frames: Pixels) -> bytes:
    model = checked_export(module, torch.tensor(frames), graphs.INPUT_NAME, module.output_names)
    return graphs.assemble(
        model.graph.node, graphs.constants(model.graph), model.graph.input, model.graph.output
    ).SerializeToString()


def checked_export(
    source: nn.Module | ExportedProgram, batch: Tensor, input_name: str, output_names: Sequence[str]
) -> onnx.ModelProto:
    """Export, then run `batch` through both. Raises EngineError if they differ."""
    is_module = isinstance(source, nn.Module)  # a program's batch is whatever it was traced with
    module = source.eval() if isinstance(source, nn.Module) else source.module()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it reports each torchvision operator that it lacks
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            source,
            (batch,),
            input_names=[input_name],
            output_names=list(output_names),
            dynamic_shapes=({0: "batch"},) if is_module else None,
            opset_version=graphs.OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    if (opset := next(entry.version for entry in model.opset_import if not entry.domain)) != graphs.OPSET:
        raise EngineError(f"PyTorch exported opset {opset}; expected {graphs.OPSET}")
    for part in (batch, batch[:1]) if is_module else (batch,):
        check_against_torch(model, module, part)
    return model


def check_against_torch(model: onnx.ModelProto, module: nn.Module, batch: Tensor) -> None:
    exported = open_session(model.SerializeToString()).run(None, {model.graph.input[0].name: batch.numpy()})
    with torch.no_grad():
        expected = [output.numpy() for output in tree_leaves(module(batch))]
    for output, ours, theirs in zip(model.graph.output, exported, expected, strict=True):
        allowed = 1 if theirs.dtype == np.uint8 else 1e-3 * max(1, np.abs(theirs).max())
        error = np.abs(ours.astype(np.float32) - theirs).max() if ours.shape == theirs.shape else np.inf
        if not error <= allowed:
            raise EngineError(
                f"the exported `{output.name}` is {error:.3g} off PyTorch's; expected at most {allowed:.3g}"
            )

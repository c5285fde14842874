"""Finding a user's PyTorch model, and exporting it as it is."""

import copy
import os
import pkgutil
import sys
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.utils._pytree import keystr, tree_leaves, tree_leaves_with_path

from vedette.errors import InputError
from vedette.export.models.checkpoints import load_weights
from vedette.export.models.from_torch import checked_export


class _TensorsOnly(nn.Module):
    """Of a network that returns a tuple, a dictionary or one of transformers' records."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> list[Tensor]:
        return [each for each in tree_leaves(self.network(images)) if isinstance(each, Tensor)]


def to_float_onnx(model: Any, row_shape: tuple[int, int, int] | None) -> onnx.ModelProto:
    """`row_shape` is that of one image, as a module takes it."""
    try:
        if isinstance(model, str | os.PathLike):
            model = torch.export.load(model) if Path(model).suffix.lower() == ".pt2" else _from_factory(str(model))
        if isinstance(model, torch.export.ExportedProgram):
            example = model.example_inputs[0][0]
            batch = torch.rand(example.shape).to(example.dtype)
            return checked_export(model, batch, "images", _output_names(model.module(), batch))
        if not isinstance(model, nn.Module):
            raise InputError(f"got a {type(model).__name__}; expected an nn.Module")
        if row_shape is None:
            raise InputError("a module does not say what size it takes; give --size")
        module = copy.deepcopy(_unwrapped(model)).float().cpu().eval()  # the caller's own stays as it is
        batch = torch.rand(2, *row_shape)
        return checked_export(_TensorsOnly(module), batch, "images", _output_names(module, batch))
    except InputError:
        raise
    except (RuntimeError, ValueError, AssertionError) as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"PyTorch cannot load or export it: {cause[:400]}") from error


def _output_names(module: nn.Module, batch: Tensor) -> list[str]:
    """A dictionary's keys, or a tuple's positions."""
    with torch.no_grad():
        leaves = tree_leaves_with_path(module(batch))
    return [keystr(path).strip("[]'.") or "output" for path, leaf in leaves if isinstance(leaf, Tensor)]


def _unwrapped(module: Any) -> Any:
    module = getattr(module, "_orig_mod", module)
    return module.module if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) else module


def _from_factory(spec: str) -> Any:
    name, _, weights = spec.partition("@")
    if "" not in sys.path:
        sys.path.append("")  # a console script, unlike python -m, does not look in the working directory
    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {name}: {error}") from error
    module = _unwrapped(factory())
    if weights and isinstance(module, nn.Module):
        load_weights(module, weights)
    return module

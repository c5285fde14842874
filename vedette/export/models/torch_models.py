"""Finding a user's PyTorch model, and exporting it as it is."""

import copy
import os
import pickle
import pkgutil
import sys
from pathlib import Path
from typing import Any

import onnx
import safetensors.torch
import torch
from torch import nn

from vedette.errors import InputError
from vedette.export.models.from_torch import checked_export


def to_float_onnx(model: Any, size: tuple[int, int] | None, channels: int) -> onnx.ModelProto:
    try:
        if isinstance(model, str | os.PathLike):
            model = torch.export.load(model) if Path(model).suffix.lower() == ".pt2" else _from_factory(str(model))
        if isinstance(model, torch.export.ExportedProgram):
            return checked_export(model, torch.rand_like(model.example_inputs[0][0]), "images", ["output"])
        if not isinstance(model, nn.Module):
            raise InputError(f"got a {type(model).__name__}; expected an nn.Module")
        if size is None:
            raise InputError("a module does not say what size it takes; give --size")
        module = copy.deepcopy(model).float().cpu()  # the caller's own stays as it is
        return checked_export(module, torch.rand(2, channels, *size), "images", ["output"])
    except RuntimeError as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"PyTorch cannot load or export it: {cause[:400]}") from error


def _from_factory(spec: str) -> Any:
    name, _, weights = spec.partition("@")
    if ":" not in name:
        raise InputError("expected an .onnx file, a .pt2 file, or module:factory@weights")
    if "" not in sys.path:
        sys.path.append("")  # a console script, unlike python -m, does not look in the working directory
    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {name}: {error}") from error
    module = factory()
    if weights:
        try:
            safe = weights.lower().endswith(".safetensors")
            state = safetensors.torch.load_file(weights) if safe else torch.load(weights, "cpu", weights_only=True)
        except (pickle.UnpicklingError, safetensors.SafetensorError) as error:
            raise InputError(f"{weights} is not a plain state dict; save model.state_dict() alone") from error
        module.load_state_dict(state)
    return module

"""A module's weights out of a training checkpoint, however they were wrapped, without running any of its code."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from vedette.errors import InputError

_MODULE_PARTS = "_parameters", "_buffers", "_modules"  # of a module that was saved whole
_OPTIONAL = "num_batches_tracked"  # older files lack it
_MOST_DEPTH = 64


class _Inert:
    """Stands in for a class or a function that the file names, such as its run's settings. It only keeps the state."""

    state: Any = None

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertDict:
    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()  # PyTorch's safe reader fills no other kind


def load_weights(module: nn.Module, weights: str) -> None:
    """`weights` is a path, with `#KEY` after it to choose among several sets of weights."""
    path, _, key = (weights, "", "") if Path(weights).is_file() or "#" not in weights else weights.rpartition("#")
    saved = {_plain(name): tensor for name, tensor in _tensors(_read(path))}
    own = {_plain(name): name for name in module.state_dict()}
    needed = [name for name in own if not name.endswith(_OPTIONAL)]
    prefixes = [name.removesuffix(needed[0]) for name in saved if needed and f".{name}".endswith(f".{needed[0]}")]
    prefixes = [prefix for prefix in prefixes if prefix.startswith(f"{key}." if key else "")]
    if not prefixes:
        raise InputError(f"{weights} has no weights named as the module's: {needed[:2]}; it has {list(saved)[:3]}")
    whole = [prefix for prefix in prefixes if all(prefix + name in saved for name in needed)] or prefixes[:1]
    if any(not torch.equal(saved[whole[0] + name], saved[other + name]) for other in whole[1:] for name in needed):
        choices = " or ".join(f"{path}#{prefix.rstrip('.')}" for prefix in whole)
        raise InputError(f"{path} holds several sets of weights; choose one, as {choices}")
    under = {name.removeprefix(whole[0]): tensor for name, tensor in saved.items() if name.startswith(whole[0])}
    try:
        module.load_state_dict({own.get(name, name): tensor for name, tensor in under.items()})
    except RuntimeError as error:
        raise InputError(f"{weights} does not fit the module: {' '.join(str(error).split())[:400]}") from error


def _plain(name: str) -> str:
    return name.replace("_orig_mod.", "")  # torch.compile adds it, at any depth


def _read(path: str) -> Any:
    try:
        if path.lower().endswith(".safetensors"):
            return safetensors.torch.load_file(path)
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        stand_ins: Any = [(_InertDict if name.lower().endswith("dict") else _Inert, name) for name in foreign]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, safetensors.SafetensorError, EOFError, RuntimeError, ValueError) as error:
        if "not in the zipfile format" in str(error):
            raise InputError(
                f"{path} is damaged, or is in the format from before PyTorch 1.6, which PyTorch no longer reads safely;"
                " if you trust it, torch.load it with weights_only=False and torch.save it again"
            ) from error
        raise InputError(
            f"{path} is damaged, or cannot be read without running code; save model.state_dict() alone"
        ) from error


def _tensors(content: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield ".".join(path), content
    elif len(path) > _MOST_DEPTH:
        raise InputError("its checkpoint refers to itself; save model.state_dict() alone")
    elif isinstance(content, _Inert) and isinstance(content.state, dict):
        unsaved = content.state.get("_non_persistent_buffers_set", ())
        for part in (content.state.get(name, {}) for name in _MODULE_PARTS):
            yield from _tensors({name: each for name, each in part.items() if name not in unsaved}, path)
    elif isinstance(content, dict | list | tuple):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            yield from _tensors(value, (*path, str(key)))

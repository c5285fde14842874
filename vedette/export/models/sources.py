"""What `export` takes as a model, and what each kind says about itself."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx
from google.protobuf.message import DecodeError

from vedette.errors import InputError
from vedette.export.models import labels
from vedette.export.models.settings import Settings

if TYPE_CHECKING:
    from vedette.export.models.hub import Published

Model = Any
"""An nn.Module, an ExportedProgram, an .onnx or .pt2 file, "module:factory[@weights]", a hub name or its folder."""

_WEIGHTS_ALONE = {".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar"}
_TENSORFLOW = {".h5", ".keras", ".pb", ".tflite"}
# ONNX's own metadata for images.
_COLORS: dict[str, Any] = {"gray8": "gray", "rgb8": "rgb", "bgr8": "bgr"}
_RANGES = {"nominalrange_0_255": (0, 255), "normalized_0_1": (0, 1), "normalized_1_1": (-1, 1)}


@dataclass(frozen=True)
class Source:
    to_onnx: Callable[[Settings], onnx.ModelProto]
    stated: Settings = field(default_factory=Settings)
    labels: list[str] | None = None


def name_of(model: Model) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else type(model).__name__


def find(model: Model) -> Source:
    """Only an .onnx file needs no torch."""
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        suffix, is_factory = path.suffix.lower(), ":" in str(model) and not path.exists()
        if suffix == ".onnx":
            return _from_onnx(path)
        if suffix != ".pt2" and not is_factory:
            if suffix in _WEIGHTS_ALONE:
                raise InputError(f"weights need the code of their network; give module:factory@{path}")
            if suffix in _TENSORFLOW:
                raise InputError("expected ONNX or PyTorch; convert it with tf2onnx")
            from vedette.export.models import hub

            return _from_published(hub.fetch(model))
    return Source(lambda settings: _exported(model, settings))


def _from_onnx(path: Path) -> Source:
    try:
        model = onnx.load(path)
    except DecodeError:
        raise InputError("it is not a whole ONNX file") from None
    except onnx.checker.ValidationError as error:
        raise InputError(f"the file with its weights must lie beside it: {error}") from None
    if not model.graph.node:
        raise InputError("it is not a whole ONNX file")
    said = {entry.key.lower(): entry.value for entry in model.metadata_props}
    if "ultralytics" in said.get("author", "").lower():
        if said.get("task") != "classify":
            raise InputError(f"its task is {said.get('task')!r}; expected a classifier")
        stated = Settings(resize="bilinear", fit="crop", color="rgb", range=(0, 1))
        return Source(lambda _: model, stated, labels.from_literal(said["names"]) if "names" in said else None)
    color, levels = (said.get(key, "").lower() for key in ("image.bitmappixelformat", "image.nominalpixelrange"))
    return Source(lambda _: model, Settings(color=_COLORS.get(color), range=_RANGES.get(levels)))


def _from_published(published: "Published") -> Source:
    own: Any = published.preprocessing
    resize = own.interpolation if own.interpolation in ("bilinear", "bicubic") else None
    size = own.height, own.width
    stated = Settings(size, resize, own.fit, own.crop_share, own.color, mean=own.mean, std=own.std)

    def to_onnx(settings: Settings) -> onnx.ModelProto:
        if not settings.resize:
            raise InputError(f"its photos are resized by {own.interpolation}; choose the nearest with --resize")
        module: Any = published.create(classifier=True)
        if settings.size != size and hasattr(module, "set_input_size"):  # timm's transformers
            module.set_input_size(img_size=settings.size)
        return _exported(module, settings)

    return Source(to_onnx, stated, published.labels)


def _exported(model: Model, settings: Settings) -> onnx.ModelProto:
    from vedette.export.models.torch_models import to_float_onnx

    if not settings.size:
        return to_float_onnx(model, None)
    channels = 1 if settings.color == "gray" else 3
    return to_float_onnx(model, (*settings.size, channels) if settings.layout == "nhwc" else (channels, *settings.size))

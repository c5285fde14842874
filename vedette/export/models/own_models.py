"""`vedette export`: a bundle from models that were trained elsewhere."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import onnx
from google.protobuf.message import DecodeError

from vedette.bundle import MANIFEST_NAME, Bundle, Manifest, store
from vedette.errors import EngineError, InputError
from vedette.export.models import adapt
from vedette.export.models.signal_gate import signal_gate
from vedette.images import FrameFormat, ResizeMethod

Model = Any
"""An nn.Module, an ExportedProgram, the path of an .onnx or .pt2 file, or "module:factory[@weights]"."""


def export_models(
    members: Sequence[Model],
    out: str | os.PathLike[str],
    *,
    autoencoder: Model | None = None,
    gate: Model | None = None,
    size: tuple[int, int] | None = None,
    color: Literal["rgb", "gray"] | None = None,
    mean: Sequence[float] = (0,),
    std: Sequence[float] = (1,),
    classes: Sequence[str] | None = None,
    resize: ResizeMethod = "area",
    error: Literal["ssim", "rmse"] = "ssim",
    objectosphere: bool = False,
) -> Bundle:
    """Write a bundle, which then needs calibrating. Every model gets (pixels / 255 − mean) / std.

    `size` is (height, width). It and `color` come from the first member if its file declares them.
    """
    folder = Path(out)
    if (folder / MANIFEST_NAME).exists():
        raise InputError(f"{folder} already holds a bundle; choose another --out, or delete it")
    if not members:
        raise InputError("got no member; expected at least one classifier")

    first = _blaming(members[0], lambda: _read(members[0], size, color))
    declared = adapt.declared_shape(first)
    height, width = size or declared[:2]
    if min(height, width) < (11 if autoencoder is not None else 2):
        raise InputError(
            f"got a size of {width}×{height}; give the models' input size with --size (SSIM needs 11 or more)"
        )
    frame = FrameFormat(height, width, color or ("gray" if declared[2] == 1 else "rgb"), resize)
    if not {len(mean), len(std)} <= {1, frame.shape[2]} or not min(std) > 0:
        raise InputError(
            f"got mean {list(mean)} and std {list(std)}; expected one number, or one a channel, and std above 0"
        )

    def graph(model: Model, role: Callable[[adapt.Adapter], onnx.ModelProto]) -> onnx.ModelProto:
        def convert() -> onnx.ModelProto:
            network = first if model is members[0] else _read(model, (height, width), frame.color)
            return role(adapt.Adapter(network, frame.shape, mean, std))

        return _blaming(model, convert)

    graphs = {f"member-{index:02}": graph(member, adapt.Adapter.member) for index, member in enumerate(members)}
    counts = [member.graph.output[0].type.tensor_type.shape.dim[1].dim_value for member in graphs.values()]
    names = [str(index) for index in range(counts[0])] if classes is None else list(classes)
    if set(counts) != {len(names)} or len(names) < 2:
        raise InputError(
            f"the members have {counts} outputs for {len(names)} classes; expected the same, and 2 or more"
        )
    for name, model, role in (
        ("autoencoder", autoencoder, adapt.Adapter.autoencoder),
        ("gate", gate, adapt.Adapter.gate),
    ):
        if model is not None:
            graphs[name] = graph(model, role)

    graphs.setdefault("gate", signal_gate(frame.shape))

    stored = {name: store(folder, name, "onnx", model.SerializeToString()) for name, model in graphs.items()}
    manifest = Manifest(
        frame=frame,
        classes=names,
        autoencoder=stored.pop("autoencoder", None),
        reconstruction_error=error,
        gate=stored.pop("gate"),
        members=list(stored.values()),
        objectosphere=objectosphere,
    )
    bundle = Bundle(folder, manifest)
    bundle.save()
    return bundle


def read_class_names(path: Path) -> list[str]:
    """One name a line, in the order of the models' outputs."""
    try:
        names = [
            " ".join(line.split()) for line in unicodedata.normalize("NFC", path.read_text("utf-8-sig")).splitlines()
        ]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it as UTF-8, one class name a line") from None
    if any("\0" in name for name in names):
        raise InputError(f"{path} looks like UTF-16; save it as UTF-8, one class name a line")
    return [name for name in names if name]


def _read(model: Model, size: tuple[int, int] | None, color: str | None) -> onnx.ModelProto:
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".onnx":
        try:
            return adapt.tidy(onnx.load(model))
        except DecodeError:
            raise InputError("it is not a whole ONNX file") from None
    from vedette.export.models.torch_models import to_float_onnx  # ONNX files need no torch

    return adapt.tidy(to_float_onnx(model, size, 1 if color == "gray" else 3))


def _blaming(model: Model, convert: Callable[[], onnx.ModelProto]) -> onnx.ModelProto:
    try:
        return convert()
    except (InputError, EngineError) as error:
        name = model if isinstance(model, str | os.PathLike) else type(model).__name__
        raise InputError(f"{name}: {error}") from error

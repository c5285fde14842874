"""`vedette export`: a bundle from models that were trained elsewhere."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec
import onnx

from vedette.bundle import MANIFEST_NAME, Bundle, Manifest, store
from vedette.errors import EngineError, InputError
from vedette.export.models import feed, sources
from vedette.export.models.adapt import Adapter, Role, adapt, class_count
from vedette.export.models.settings import Settings
from vedette.export.models.signal_gate import signal_gate
from vedette.export.models.sources import Model
from vedette.images import FrameFormat, Framing, ResizeMethod

log = logging.getLogger(__name__)


def export_models(
    members: Sequence[Model],
    out: str | os.PathLike[str],
    *,
    autoencoder: Model | None = None,
    gate: Model | None = None,
    size: tuple[int, int] | None = None,
    color: Literal["rgb", "bgr", "gray"] | None = None,
    layout: Literal["nchw", "nhwc"] | None = None,
    pixel_range: tuple[float, float] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    classes: Sequence[str] | None = None,
    logits: str | None = None,
    resize: ResizeMethod | None = None,
    fit: Framing | None = None,
    crop_share: float | None = None,
    error: Literal["ssim", "rmse"] = "ssim",
    objectosphere: bool = False,
) -> Bundle:
    """Write a bundle, which then needs calibrating. Pixels are brought to `pixel_range`, less `mean`, over `std`.

    What is left out is taken from each model, where it says. The first member decides the frames' `size`, as
    (height, width), and how photos are fitted to it. `logits` names the members' output, if they have several.
    """
    folder = Path(out)
    if (folder / MANIFEST_NAME).exists():
        raise InputError(f"{folder} already holds a bundle; choose another --out, or delete it")
    if not members:
        raise InputError("got no member; expected at least one classifier")
    if pixel_range is not None and not (
        len(pixel_range) == 2 and -math.inf < pixel_range[0] < pixel_range[1] < math.inf
    ):
        raise InputError(f"got the range {list(pixel_range)}; expected the values of black and of white, such as 0,255")
    mean, std = (None if each is None else [*each] for each in (mean, std))  # either may be an array

    importer = _Importer(Settings(size, resize, fit, crop_share, color, layout, pixel_range, mean, std))
    graphs = {
        f"member-{index:02}": importer.graph(member, Adapter.member, logits) for index, member in enumerate(members)
    }
    counts = [class_count(member) for member in graphs.values()]
    names = _class_names(classes, importer.label_lists, counts)
    frame = importer.frame
    assert frame is not None
    if autoencoder is not None:
        if min(frame.height, frame.width) < 11:
            raise InputError(f"got a size of {frame.width}×{frame.height}; an autoencoder's SSIM needs 11 or more")
        graphs["autoencoder"] = importer.graph(autoencoder, Adapter.autoencoder)
    graphs["gate"] = signal_gate(frame.shape) if gate is None else importer.graph(gate, Adapter.gate)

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


class _Importer:
    """Turns models into graphs for one frame format, which the first decides, and says how each is fed."""

    def __init__(self, given: Settings) -> None:
        self.frame: FrameFormat | None = None
        self.label_lists: list[list[str]] = []
        self._given = given

    def graph(self, model: Model, role: Role, output: str | None = None) -> onnx.ModelProto:
        name = sources.name_of(model)
        with _blaming(name):
            source = sources.find(model)
            settings = own = self._given.over(source.stated)
            if self.frame:
                own = replace(own, size=own.size or self.frame.shape[:2])
                color = "gray" if self.frame.color == "gray" else own.color
                settings = replace(own, size=self.frame.shape[:2], color=color)
            network = source.to_onnx(settings)
            if not self.frame:
                self.frame = _frame_format(network, settings)
                log.info("Frames are %s", self.frame)
            elif source.stated.fit and (wanted := _frame_format(network, own)) != self.frame:
                log.warning("%s was published for frames of %s, but shares the first member's", name, wanted)
            fed = feed.Feed.of(network, self.frame.shape, settings)
            graph, notes = adapt(network, fed, role, output)
        for note in (f"it gets {fed.description}", *notes):
            log.info("%s: %s", name, note)
        self.label_lists += [source.labels] if source.labels else []
        return graph


def _frame_format(network: onnx.ModelProto, settings: Settings) -> FrameFormat:
    _, declared = feed.declared(network, settings.layout)
    height, width = settings.size or (declared.get("h", 0), declared.get("w", 0))
    if min(height, width) < 2:
        raise InputError(f"got a size of {width}×{height}; give the model's input size with --size")
    is_gray = settings.color == "gray" if settings.color else declared["c"] == 1 or declared.get("f") == height * width
    wanted = {
        "height": int(height),
        "width": int(width),
        "color": "gray" if is_gray else "rgb",
        "resize": settings.resize or "area",
        "framing": settings.fit or ("stretch" if settings.crop_share is None else "crop"),
        "crop_share": 1 if settings.crop_share is None else settings.crop_share,
    }
    try:
        return msgspec.convert(wanted, FrameFormat)
    except msgspec.ValidationError as error:
        raise InputError(f"its frames cannot be made so: {error}") from None


def _class_names(given: Sequence[str] | None, stated: list[list[str]], counts: list[int]) -> list[str]:
    if given is None and any(each != stated[0] for each in stated):
        raise InputError("the members name their classes differently; if they are the same classes, give --classes")
    names = list(given) if given is not None else stated[0] if stated else [str(index) for index in range(counts[0])]
    if set(counts) != {len(names)}:
        raise InputError(f"the members have {counts} outputs for {len(names)} classes, {names[:3]}…; expected the same")
    log.info("%d classes, from %r to %r", len(names), names[0], names[-1])
    return names


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, EngineError) as error:
        raise InputError(str(error) if str(error).startswith(name) else f"{name}: {error}") from error

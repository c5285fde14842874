"""`classify --ray`: this machine reads the sources, and workers decode and decide them a parcel at a time."""

import itertools
import logging
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import ray

from vedette.bundle import MANIFEST_NAME
from vedette.cluster import workers
from vedette.engines import build
from vedette.errors import InputError
from vedette.images import FrameFormat
from vedette.runtime import decision, offline
from vedette.runtime.backends import candidates
from vedette.runtime.backends.base import EngineOptions
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.decoding import as_refusal
from vedette.runtime.frame import Frame
from vedette.runtime.sources.sources import Frames
from vedette.storage import cache_folder

log = logging.getLogger(__name__)

_PARCEL_FRAMES, _PARCEL_BYTES = 512, 8 * 2**20
_PARCELS_PER_WORKER = 2  # one to work on, and one on its way


@dataclass(frozen=True)
class _Plan:
    """All that timings would otherwise settle on each worker, and differently."""

    files: ray.ObjectRef  # the bundle's, by name; a worker fetches them once
    options: EngineOptions
    stages: str
    scout_settles: bool


def decide_all(address: str, folder: Path, options: EngineOptions, frames: Frames) -> Generator[bytes, None, None]:
    """The lines that `classify` would print on this machine, a parcel's at a time."""
    if frames.is_live:
        raise InputError("got a live source with --ray; expected files, since `serve` and `send` share out cameras")
    workers.check_address(address)
    with build.open_cascade(folder, options) as cascade:
        bundle, options, stages = cascade.bundle, cascade.options, ",".join(map(str, cascade.ensemble.boundaries))
        scout_settles = bool(cascade.scout and cascade.scout.settler)
    on_gpu = candidates(options.backend, options.precision)[0][0].on_gpu
    with workers.connect(address, on_gpu) as pool:
        log.info("classifying on %d Ray workers, each with %s and stages ending at %s", pool.count, options, stages)
        names = MANIFEST_NAME, *(stored.name for stored in bundle.manifest.files)
        plan = _Plan(ray.put({name: (folder / name).read_bytes() for name in names}), options, stages, scout_settles)
        under_way: deque[ray.ObjectRef] = deque()
        for first_id, parcel in parcels(frames, bundle.manifest.frame):
            under_way.append(pool.start(_decide, plan, first_id, parcel))
            if len(under_way) >= _PARCELS_PER_WORKER * pool.count:
                yield ray.get(under_way.popleft())
        yield from map(ray.get, under_way)


def parcels(frames: Iterable[Frame], frame_format: FrameFormat) -> Iterator[tuple[int, list[Frame]]]:
    """Each with the id of its first frame."""
    first_id, size_bytes = 0, 0
    parcel: list[Frame] = []
    for frame in map(_lightened, frames, itertools.repeat(frame_format)):
        parcel.append(frame)
        size_bytes += offline.size_bytes(frame)
        if len(parcel) == _PARCEL_FRAMES or size_bytes >= _PARCEL_BYTES:
            yield first_id, parcel
            first_id, size_bytes, parcel = first_id + len(parcel), 0, []
    if parcel:
        yield first_id, parcel


def _lightened(frame: Frame, frame_format: FrameFormat) -> Frame:
    """A file travels as it is. A video's picture would take longer to send than it takes to shrink."""
    if isinstance(frame.image, bytes):
        return frame
    light = Frame(None, frame_format.color, frame.stream, frame.meta, captured_at=frame.captured_at)
    try:
        light.image = frame.fit(frame_format)
    except Exception as error:
        light.image = as_refusal(error)
    return light


def _decide(plan: _Plan, first_id: int, parcel: list[Frame]) -> bytes:
    batches = offline.decide_all(_cascade(plan), parcel, first_id=first_id)
    return b"\n".join(decision.encode(each) for batch in batches for each in batch)


@cache  # Ray ends a worker's process with the command that it served
def _cascade(plan: _Plan) -> Cascade:
    os.environ["VEDETTE_STAGES"] = plan.stages
    with TemporaryDirectory(dir=cache_folder("scratch")) as folder:
        for name, content in ray.get(plan.files).items():
            Path(folder, name).write_bytes(content)
        cascade = build.open_cascade(Path(folder), plan.options)
    if cascade.scout and not plan.scout_settles:
        cascade.scout.settler = None
    return cascade

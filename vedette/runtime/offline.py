"""Deciding a stream of frames in this process, with the decisions that a server would give."""

import os
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import numpy as np

from vedette.errors import InputError
from vedette.images import FrameFormat, Pixels
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.decision import Decision
from vedette.runtime.frame import Frame
from vedette.runtime.read_ahead import ReadAhead

_MOST_DECODE_THREADS = 4
_MOST_FRAMES_AHEAD = 256
_INLINE_FILE_BYTES = 16 * 1024  # decoding a smaller file is mostly Python, which threads would only slow


def decide_all(
    cascade: Cascade, frames: Iterable[Frame], is_live: bool = False
) -> Generator[list[Decision], None, None]:
    """In input order, a batch at a time. A batch is whatever has been read, so a slow source delays nothing."""
    frame_format, bundle_id = cascade.bundle.manifest.frame, cascade.bundle.id
    number = 0
    with (
        ThreadPoolExecutor(min(_MOST_DECODE_THREADS, os.cpu_count() or 1), "decode") as pool,
        closing(ReadAhead(frames, _size_bytes, 1 if is_live else _MOST_FRAMES_AHEAD)) as source,
    ):
        while batch := source.take(wait=True):
            started = [pool.submit(_fit, each, frame_format) if _is_large(each) else None for each in batch]
            fitted = [_finish(future, each, frame_format) for future, each in zip(started, batch, strict=True)]
            good = [pixels for pixels in fitted if not isinstance(pixels, InputError)]
            scored = deque(cascade.decide(np.stack(good)) if good else ())
            decisions = []
            for frame, pixels in zip(batch, fitted, strict=True):
                decision = frame.refusal(number, pixels) if isinstance(pixels, InputError) else scored.popleft()
                decision.stream, decision.id, decision.meta = frame.stream, number, frame.meta
                decision.bundle = bundle_id
                decisions.append(decision)
                number += 1
            yield decisions


def _fit(frame: Frame, frame_format: FrameFormat) -> Pixels | InputError:
    try:
        return frame.fit(frame_format)
    except InputError as error:
        return error


def _finish(future: Future[Pixels | InputError] | None, frame: Frame, frame_format: FrameFormat) -> Pixels | InputError:
    return future.result() if future else _fit(frame, frame_format)


def _size_bytes(frame: Frame) -> int:
    return len(frame.image) if isinstance(frame.image, bytes) else getattr(frame.image, "nbytes", 0)


def _is_large(frame: Frame) -> bool:
    return _size_bytes(frame) > _INLINE_FILE_BYTES

"""Deciding a stream of frames in this process, with the decisions that a server would give."""

from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing

import numpy as np

from vedette.errors import InputError
from vedette.images import Pixels
from vedette.runtime.cascade.cascade import Cascade
from vedette.runtime.decision import Decision
from vedette.runtime.decoding import DecoderPool, as_refusal
from vedette.runtime.frame import Frame
from vedette.runtime.read_ahead import ReadAhead

_MOST_FRAMES_AHEAD = 256
_INLINE_FILE_BYTES = 16 * 1024  # decoding a smaller file is mostly Python, which threads would only slow


def decide_all(
    cascade: Cascade, frames: Iterable[Frame], is_live: bool = False, first_id: int = 0
) -> Generator[list[Decision], None, None]:
    """In input order, a batch at a time. A batch is whatever has been read, so a slow source delays nothing."""
    frame_format, bundle_id = cascade.bundle.manifest.frame, cascade.bundle.id
    number = first_id
    fitted: dict[int, Pixels | InputError] = {}

    def fit(row_and_frame: tuple[int, Frame]) -> None:
        row, frame = row_and_frame
        try:
            fitted[row] = frame.fit(frame_format)
        except Exception as error:
            fitted[row] = as_refusal(error)

    with (
        closing(DecoderPool(fit)) as pool,
        closing(ReadAhead(frames, size_bytes, 1 if is_live else _MOST_FRAMES_AHEAD)) as source,
    ):
        while batch := source.take(wait=True):
            for row, frame in enumerate(batch):
                (pool.submit if size_bytes(frame) > _INLINE_FILE_BYTES else fit)((row, frame))
            pool.wait_until_idle()
            results = [fitted.pop(row) for row in range(len(batch))]
            good = [pixels for pixels in results if not isinstance(pixels, InputError)]
            scored = deque(cascade.decide(np.stack(good)) if good else ())
            decisions = []
            for frame, pixels in zip(batch, results, strict=True):
                decision = frame.refusal(number, pixels) if isinstance(pixels, InputError) else scored.popleft()
                decision.stream, decision.id, decision.meta = frame.stream, number, frame.meta
                decision.bundle, decision.captured_at = bundle_id, frame.captured_at
                decisions.append(decision)
                number += 1
            yield decisions


def size_bytes(frame: Frame) -> int:
    return len(frame.image) if isinstance(frame.image, bytes) else getattr(frame.image, "nbytes", 0)

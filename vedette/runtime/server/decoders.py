"""Turning payloads into pixels. Compressed and large frames are decoded on other threads, a stream at a time."""

import io
import logging
import math
import time
from collections.abc import Callable

from vedette.images import FrameFormat, formats
from vedette.runtime import objects
from vedette.runtime.decision import Decision
from vedette.runtime.decoding import DecoderPool, as_refusal
from vedette.runtime.server.batcher import Job
from vedette.runtime.transport import wire
from vedette.runtime.wakeup import Wakeup

log = logging.getLogger(__name__)

Task = tuple[Job, FrameFormat]
Pool = DecoderPool[Task]

_SMALL_PIXELS = 1920 * 1200
_SMALL_BYTES = 4 * _SMALL_PIXELS
# Under overload, the oldest frame is the one that has just enough time left. Without a margin, it would mostly miss.
_DECODING_MARGIN = 1.5
_SPARE_SHARE = 0.15  # of the deadline


def decode(job: Job, payload: wire.Payload, frame_format: FrameFormat) -> None:
    header = job.header
    try:
        if objects.has_objects(header):
            image, sender = wire.to_image(header, payload), job.route[1][0] if job.route else job.account
            job.sightings = objects.cut_out(header, image, frame_format, job.arrived_s, sender, from_wire=True)
            job.pixels = b""
        else:
            job.pixels = wire.to_pixels(header, payload, frame_format).tobytes()
    except Exception as error:
        job.decision = job.decision or Decision(status="error", reason=str(as_refusal(error)))


def open_pool(on_decoded: Wakeup, scoring_lead_s: Callable[[], float]) -> Pool:
    def work(task: Task) -> None:
        _decode_unless_late(*task)
        on_decoded.ring()

    def passes_over(task: Task, expected_s: float) -> bool:
        job, deadline_s = task[0], task[0].account.deadline_s
        if deadline_s:
            needed_s = _DECODING_MARGIN * expected_s + scoring_lead_s() + _SPARE_SHARE * deadline_s
            if job.expires_s < time.monotonic() + needed_s:
                job.drop("deadline")
        return job.payload is None

    return DecoderPool(work, passes_over, _is_small)


def _decode_unless_late(job: Job, frame_format: FrameFormat) -> None:
    payload, job.payload, began_s = job.payload, None, time.monotonic()
    if payload is None or job.expires_s < began_s:
        return
    decode(job, payload, frame_format)
    took_s = time.monotonic() - began_s
    if took_s > (job.account.deadline_s or math.inf):
        log.warning("decoding a frame took %.0f ms, more than the deadline; send smaller or raw frames", 1000 * took_s)


def _is_small(task: Task) -> bool:
    header, payload = task[0].header, task[0].payload
    if payload is None:
        return True
    if len(payload) > _SMALL_BYTES:
        return False
    if header.dtype is not None:
        return True
    try:
        return math.prod(formats.open_image(io.BytesIO(payload), None).size) <= _SMALL_PIXELS
    except Exception:  # decoding will refuse it as quickly
        return True

"""Turning payloads into pixels. Compressed and large frames are decoded on other threads, a stream at a time."""

import math
import time

from vedette.images import FrameFormat
from vedette.runtime.decision import Decision
from vedette.runtime.decoding import DecoderPool, as_refusal
from vedette.runtime.server.batcher import Job
from vedette.runtime.transport import wire
from vedette.runtime.wakeup import Wakeup

Task = tuple[Job, FrameFormat]
Pool = DecoderPool[Task]


def decode(job: Job, payload: wire.Payload, frame_format: FrameFormat) -> None:
    try:
        job.pixels = wire.to_pixels(job.header, payload, frame_format).tobytes()
    except Exception as error:
        job.decision = Decision(status="error", reason=str(as_refusal(error)))


def open_pool(on_decoded: Wakeup) -> Pool:
    def work(task: Task) -> None:
        _decode_unless_late(*task)
        on_decoded.ring()

    return DecoderPool(work, is_wanted=lambda task: task[0].payload is not None)


def _decode_unless_late(job: Job, frame_format: FrameFormat) -> None:
    payload, job.payload, expires_s = job.payload, None, job.expires_s
    if payload is None or expires_s < time.monotonic():
        return
    # Under overload every frame gets here just in time. If they could then expire, none would ever be scored.
    job.expires_s = math.inf
    decode(job, payload, frame_format)
    job.expires_s = max(expires_s, time.monotonic() + (job.account.deadline_s or 0))

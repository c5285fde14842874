"""The server's input sockets, and the way from a message to a place in the queue."""

import math
import time
from collections.abc import Hashable
from typing import Any

import zmq

from vedette.images import FrameFormat, small_size
from vedette.runtime.decision import Decision
from vedette.runtime.monitor.saver import is_thumbnail
from vedette.runtime.server import decoders, surplus
from vedette.runtime.server.batcher import LEAST_COST_BYTES, Account, Batcher, Job, LaneKey
from vedette.runtime.server.doorkeeper import Doorkeeper
from vedette.runtime.server.outputs import REPLY_OPTIONS, Replies
from vedette.runtime.transport import fitting, wire
from vedette.runtime.transport.endpoints import NOW, Endpoint, receive_part

KINDS = ("router", "pull", "sub")
SUB_DEADLINE_S = 0.5
"""A publisher cannot be pushed back, so its frames always have a deadline."""

ZMQ_QUEUE_MESSAGES = 8
"""For each connection. ZeroMQ counts messages, not bytes, so the waiting is done in the batcher instead."""

_DRAINED_QUEUE_MESSAGES = 64  # an input with a deadline is always being read, and a longer queue wakes fewer threads
_MOST_PARTS_KEPT = 8
_MOST_PARTS_READ = 1000  # one by one
_MOST_FRAMES_PER_TURN = 256
_INLINE_DECODE_BYTES = 64 * 1024  # a raw frame up to this size is resized sooner than it is handed to a thread
_PARSED_BYTES_PER_HEADER_BYTE = 32  # the most that JSON swells as Python objects


class Input:
    def __init__(self, door: Doorkeeper, endpoint: Endpoint, deadline_s: float | None, max_age_s: float) -> None:
        options: dict[zmq.SocketOption, int | bytes] = {
            zmq.RCVHWM: ZMQ_QUEUE_MESSAGES,
            zmq.MAXMSGSIZE: wire.MAX_PAYLOAD_BYTES,
        }
        if endpoint.kind == "router":
            options |= REPLY_OPTIONS
        elif endpoint.kind == "sub":
            options[zmq.SUBSCRIBE] = b""
            deadline_s = deadline_s or SUB_DEADLINE_S
        if deadline_s:
            options[zmq.RCVHWM] = _DRAINED_QUEUE_MESSAGES
        self.endpoint = endpoint
        self.port = door.open(endpoint, options)
        self.socket = self.port.socket
        self.account = Account(deadline_s, max_age_s)
        self.replies = Replies(endpoint, self.socket) if endpoint.kind == "router" else None

    def read(self) -> tuple[list[bytes], list[Any], int]:
        """The next message's return address, its parts and their number. Raises zmq.Again if there is none."""
        socket = self.socket
        envelope = [receive_part(socket, NOW)] if self.replies else []
        parts = [receive_part(socket, NOW, False)]
        count, more = 1, parts[0].more
        while more:
            part = receive_part(socket, NOW, False)
            more = part.more
            count += 1
            if count <= _MOST_PARTS_KEPT:
                parts.append(part)
            elif more and count == _MOST_PARTS_READ:
                count += surplus.discard_remaining_parts(socket)
                break
        if envelope and (count != 2 or not len(parts[0])):
            # REQ puts an empty part first, and before that a four-byte number if it correlates its requests.
            sizes = [len(part) for part in parts[:2]]
            extra = 0 if count == 1 else 1 if sizes[0] == 0 else 2 if sizes == [4, 0] and count > 2 else 0
            return envelope + [part.bytes for part in parts[:extra]], parts[extra:], count - extra
        return envelope, parts, count


class Intake:
    """Gives every message a Job, whatever is wrong with it."""

    def __init__(self, batcher: Batcher, pool: decoders.Pool) -> None:
        self._batcher = batcher
        self._pool = pool
        self.received = 0
        self.saves_rejects = False

    def expect(self, frame_format: FrameFormat) -> None:
        self._format = frame_format
        self._frame_bytes = math.prod(frame_format.shape)
        self._ready_shapes = wire.ready_shapes(frame_format)
        self._keeps_originals = self.saves_rejects and is_thumbnail(frame_format)

    def read_from(self, source: Input) -> None:
        has_keys = source.port.allowed is not None
        for _ in range(_MOST_FRAMES_PER_TURN):
            if not self._batcher.has_room(source.account):
                return
            try:
                envelope, parts, count = source.read()
            except zmq.Again:
                return
            if not has_keys or source.port.admits(parts[0]):
                self._admit(source, envelope, parts, count)
            if count > _MOST_PARTS_KEPT:  # which took long enough for one turn
                return

    def accept(self, account: Account, header: wire.Header, content: wire.Payload | Decision) -> None:
        """A frame from this process: its payload, or the decision that stands for it."""
        job = Job(self.received, account, None, header, LEAST_COST_BYTES, time.monotonic(), math.inf)
        self.received += 1
        key = account, header.stream
        if isinstance(content, Decision):
            job.decision = content
        else:
            job.payload, job.original = content, content if self._keeps_originals else None
            self._pool.submit((job, self._format), key)
        self._batcher.add(key, job)

    def _admit(self, source: Input, envelope: list[bytes], parts: list[Any], count: int) -> None:
        now_s, account = time.monotonic(), source.account
        sender: Hashable = (source, envelope[0]) if envelope else source
        header, problem = wire.parse(parts, count)
        is_fitted = header.fitted is not None
        if is_fitted and source.replies and (notice := fitting.notice_for(header, self._format, self._keeps_originals)):
            source.replies.send(envelope, notice)
            return
        if problem:
            header_bytes, payload_bytes = min(len(parts[0]), wire.MAX_HEADER_BYTES) if parts else 0, 0
        else:
            header_bytes, payload_bytes = len(parts[0]), len(parts[1])
        cost_bytes = header_bytes * _PARSED_BYTES_PER_HEADER_BYTE + self._frame_bytes
        if header.objects:
            cost_bytes += len(header.objects) * self._frame_bytes
        job = Job(
            self.received,
            account,
            (source.replies, envelope) if envelope else None,
            header,
            cost_bytes if cost_bytes > LEAST_COST_BYTES else LEAST_COST_BYTES,  # `max` is slow for every frame
            now_s,
            now_s + (account.deadline_s or math.inf),
        )
        self.received += 1

        stream = header.stream
        key: LaneKey = (sender, stream if stream is None or isinstance(stream, str) else repr(stream))
        if problem:
            job.decision = Decision(status="error", reason=problem)
            key = self._batcher.latest_lane(sender) if stream is None else key
        elif payload_bytes == self._frame_bytes and wire.is_ready(header, self._ready_shapes):
            job.pixels = parts[1].bytes
        elif payload_bytes <= _INLINE_DECODE_BYTES and (header.dtype is not None or small_size(parts[1].buffer)):
            if self._keeps_originals:
                job.original, job.cost_bytes = parts[1].buffer, job.cost_bytes + payload_bytes
            decoders.decode(job, parts[1].buffer, self._format)
        else:
            job.original = parts[1].buffer if self._keeps_originals else None
            job.payload, job.payload_bytes = parts[1].buffer, payload_bytes
            job.cost_bytes += payload_bytes
            self._pool.submit((job, self._format), key)
        self._batcher.add(key, job)

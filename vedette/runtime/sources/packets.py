"""A video's packets, read on past any damage."""

import math
import time
from collections import deque
from collections.abc import Generator

import av

from vedette.runtime.sources.damage import cause

_MOST_FAILED_READS = 1000
_ROUNDING_S = 0.01
_FLOWING_READS, _FLOWING_S = 4, 4.5


class Packets:
    def __init__(self, stream: av.VideoStream, container: av.container.InputContainer) -> None:
        self._stream, self._container, self._format = stream, container, container.format.name
        self._count, self._reached_s = 0, 0.0
        self.failure = ""  # why they broke off, if they did
        self.waited_s = 0.0  # for data, in all
        self._latest_reads_s = deque([-math.inf], _FLOWING_READS)
        # FFmpeg makes up the times of a format that has none, and a playlist is late by design.
        is_untimed = container.format.flags & av.format.Flags.no_timestamps.value  # type: ignore[operator]
        self.keep_time = not is_untimed and self._format not in ("hls", "dash")

    @property
    def is_flowing(self) -> bool:
        """A read or two do not show it, as FFmpeg gives up what it held back when a stream times out."""
        return time.monotonic() - self._latest_reads_s[0] < _FLOWING_S

    def read(self) -> Generator[tuple[av.Packet | None, bool], None, None]:
        """Each with whether data was lost before it. The last is None, which drains a decoder."""
        failed_reads, follows_gap = 0, False
        demuxed = self._container.demux(self._stream)
        try:
            while not self.failure:
                began_s = time.monotonic()
                with av.logging.Capture() as messages:
                    try:
                        packet = next(demuxed, None)
                    except av.FFmpegError as error:
                        failed_reads, follows_gap = failed_reads + 1, True
                        if not isinstance(error, av.InvalidDataError) or failed_reads > _MOST_FAILED_READS:
                            self.failure = f"the video broke off: {cause(error)}"
                        demuxed = self._container.demux(self._stream)
                        continue
                    finally:
                        self._latest_reads_s.append(now_s := time.monotonic())
                        self.waited_s += now_s - began_s
                follows_gap |= any(level <= av.logging.ERROR and name == self._format for level, name, _ in messages)
                if packet is None:
                    break
                if packet.size:
                    self._note_progress(packet)
                    yield _copy(packet) if "v4l2" in self._format else packet, follows_gap
                    failed_reads, follows_gap = 0, False
        finally:
            demuxed.close()  # type: ignore[attr-defined]
        if self.failure and self._reaches(self._container.duration, 1 / av.time_base):
            self.failure, follows_gap = "", False  # a reply of no stated length ends as if it broke off
        elif self._is_short():
            self.failure = f"the video ended after {self._count} of the {self._stream.frames} frames that it declares"
        yield None, follows_gap and not self.failure

    def _is_short(self) -> bool:
        """Repeated and edited-out frames are declared too, so the time must also fall short."""
        stream = self._stream
        declared = stream.frames if self._format == "avi" else stream.duration  # FFmpeg shortens a cut AVI's duration
        tick_s = float(stream.time_base or 0)
        return self._count < stream.frames and bool(declared) and not self._reaches(declared, tick_s)

    def _reaches(self, ticks: int | None, tick_s: float) -> bool:
        return bool(ticks and self._reached_s > ticks * tick_s - _ROUNDING_S)

    def _note_progress(self, packet: av.Packet) -> None:
        end = (packet.pts or packet.dts or 0) + (packet.duration or 1) - (self._stream.start_time or 0)
        self._count += 1
        self._reached_s = max(self._reached_s, float(end * (self._stream.time_base or 0)))


def _copy(packet: av.Packet) -> av.Packet:
    """A camera's packet lies in the driver's memory, which is unmapped when the camera is closed."""
    copy: av.Packet = av.Packet(packet.size)
    copy.update(packet)  # type: ignore[arg-type]
    return copy

"""Decoding an open container with FFmpeg: one picture for each frame, and the cause for each that is damaged."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import av

from vedette.errors import InputError
from vedette.images import MAX_PIXELS
from vedette.runtime.frame import Frame
from vedette.runtime.sources.damage import HIDDEN_DAMAGE, Damage, cause
from vedette.runtime.sources.packets import Packets
from vedette.runtime.sources.pixels import Converter

_MOST_FRAMES_HELD = 32  # by a decoder, to reorder them or on its threads


class Picture(NamedTuple):
    time_s: float | None = None
    pixels: Callable[[], Frame] | None = None  # on demand, since most of a camera's frames may be skipped
    damage: str = ""


class Video:
    """Owns the container. Its pictures end with an InputError if it breaks off."""

    def __init__(self, container: av.container.InputContainer) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or not stream.codec_context:
            container.close()
            raise InputError("it holds no video that FFmpeg can decode")
        self.container, self.stream, self.packets = container, stream, Packets(stream, container)
        self._damage, self._clock, self._convert = Damage(), _Clock(stream), Converter()

    def close(self) -> None:
        self.stream.codec_context.flush_buffers()  # waits for its threads without the GIL, which they need to log
        self.container.close()

    def pictures(self, frame_threads: bool = False) -> Generator[Picture, None, None]:
        """Frame threads are quicker, but each holds a frame back, and they blur which frame was damaged."""
        decoder = self.stream.codec_context
        decoder.thread_type = "AUTO" if frame_threads else "SLICE"
        decoder.options = {"max_pixels": str(MAX_PIXELS)}
        if decoder.name == "libdav1d":  # which has frame threads of its own
            decoder.options["max_frame_delay"] = "0" if frame_threads else "1"
        if decoder.name == "hevc":
            decoder.options["flags"] = "+output_corrupt"  # or frames that lost their reference would just be missing
        packets = self.packets
        with closing(packets.read()) as each_packet:
            for number, (packet, follows_gap) in enumerate(each_packet):
                if follows_gap:
                    self._damage.lose(number - 0.5, "a damaged stretch of the video was skipped")
                for frame in self._decode(packet, number):
                    origin = number if frame.pts is None else frame.pts
                    yield from self._lost_before(origin)
                    yield self._picture(frame, origin)
                yield from self._lost_before(number + 1 if packet is None else number - _MOST_FRAMES_HELD)
        if packets.failure:
            raise InputError(packets.failure)

    def _decode(self, packet: av.Packet | None, number: int) -> list[av.VideoFrame]:
        if packet is not None:
            self._clock.stamp(packet, number)
        with av.logging.Capture() as messages:
            try:
                frames = self.stream.codec_context.decode(packet)
            except av.FFmpegError as error:
                self._damage.lose(number, f"the frame cannot be decoded: {cause(error)}")
                return []
        if (packet is not None and packet.is_corrupt) or any(HIDDEN_DAMAGE.search(text) for *_, text in messages):
            self._damage.mark(number)
        return frames

    def _picture(self, frame: av.VideoFrame, origin: int) -> Picture:
        time_s = self._clock.time_s(frame)
        if self._damage.spoils(frame, origin):
            return Picture(time_s, damage="the frame is damaged, or is predicted from one that is")
        return Picture(time_s, partial(self._convert, frame))

    def _lost_before(self, number: int) -> list[Picture]:
        return [Picture(damage=reason) for reason in self._damage.lost_before(number)]


class _Clock:
    """Keeps the packets' times, so that their numbers can pass through the decoder in their place."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._tick_s = stream.time_base or 0
        self._period_s = 1 / (stream.guessed_rate or 25)
        self._ticks: dict[int | None, int | None] = {}
        self._start = stream.start_time
        self._last_s = -self._period_s

    def stamp(self, packet: av.Packet, number: int) -> None:
        self._ticks[number], packet.pts = packet.pts, number
        self._ticks.pop(number - 2 * _MOST_FRAMES_HELD, None)

    def time_s(self, frame: av.VideoFrame) -> float:
        """From the video's start. A bare stream has no times, only a rate."""
        if (ticks := self._ticks.get(frame.pts)) is None:
            self._last_s += self._period_s
        else:
            self._start = ticks if self._start is None else self._start
            self._last_s = (ticks - self._start) * self._tick_s
        return round(float(self._last_s), 6)

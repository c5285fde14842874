"""Which of a video's frames cannot be trusted, and the reports from FFmpeg that tell."""

import heapq
import logging
import re
from collections import deque
from collections.abc import Iterator

import av

# FFmpeg's messages hold URLs, so none is shown. They are on because it reports some losses in no other way.
av.logging.set_level(av.logging.ERROR)
av.logging.set_skip_repeated(False)
logging.getLogger("libav").setLevel(logging.CRITICAL + 1)

# Decoders also log harmless quirks as errors, some cameras' with every frame.
HIDDEN_DAMAGE = re.compile(
    r"error while decoding|error y=|^overread|damaged|Error at MB|(slice|end) mismatch|Could not find ref"
)


def cause(error: av.FFmpegError) -> str:
    """Without the URL and FFmpeg's last message, which the error's own text has."""
    return "no answer in time" if isinstance(error, av.ExitError) else str(error.strerror)


def complaint_count() -> int:
    """Of every thread in this process."""
    return av.logging.get_last_error()[0]


class Damage:
    """A decoder hides damage, and predicts from the result until the next key frame. Places are packets' numbers."""

    def __init__(self) -> None:
        self._marked: list[float] = []  # a heap
        self._lost: deque[tuple[float, str]] = deque()

    def mark(self, place: float) -> None:
        heapq.heappush(self._marked, place)

    def lose(self, place: float, reason: str) -> None:
        self.mark(place)
        self._lost.append((place, reason))

    def lost_before(self, place: float) -> Iterator[str]:
        while self._lost and self._lost[0][0] < place:
            yield self._lost.popleft()[1]

    def spoils(self, frame: av.VideoFrame, place: int) -> bool:
        if frame.is_corrupt:
            self.mark(place)
        while frame.key_frame and self._marked and self._marked[0] < place:
            heapq.heappop(self._marked)
        return bool(self._marked) and self._marked[0] <= place

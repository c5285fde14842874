"""A server holds its streams' tracks, so a stream that has any stays with one server until that fails."""

import math
import time
from collections.abc import Sequence

from vedette.runtime.client.link import Link
from vedette.runtime.transport import wire

_MOST_STREAMS = 4096  # for each server; past it, the longest unused may move
_CONNECTING_S = 0.25  # or the first server to answer would get every stream


def tracked_stream(message: wire.Message) -> bytes | None:
    """The stream as JSON, if the frame has a track."""
    if b'"track":' not in message[0]:
        return None
    header, _ = wire.parse(message, 2)
    has_track = header.track is not None or any(each.track is not None for each in header.objects or ())
    return wire.to_json(header.stream) if has_track else None


class Affinity:
    def __init__(self) -> None:
        self._began_s = math.inf

    def links_for(self, stream: bytes, links: Sequence[Link]) -> list[Link]:
        """Those to try, in order."""
        if own := [link for link in links if stream in link.streams]:
            return own
        self._began_s = min(self._began_s, now_s := time.monotonic())
        best_first = sorted(links, key=lambda link: (link.is_suspect, len(link.streams), link.endpoint.address))
        return best_first[:1] if now_s < self._began_s + _CONNECTING_S else best_first

    def note(self, stream: bytes, link: Link) -> None:
        link.streams.pop(stream, None)
        link.streams[stream] = None
        if len(link.streams) > _MOST_STREAMS:
            del link.streams[next(iter(link.streams))]

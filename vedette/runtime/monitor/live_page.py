"""The live page: one HTML file, and the JSON that it polls."""

import base64
import hashlib
import re
import threading
import time
from importlib import resources

import msgspec

from vedette.runtime.monitor.gallery import Gallery
from vedette.runtime.monitor.live import Live
from vedette.runtime.monitor.tally import Tally
from vedette.runtime.monitor.view import ServerView

HTML = resources.files("vedette.runtime.monitor").joinpath("live_page.html").read_text("utf-8").encode()
_FRESH_S = 0.8  # under the page's interval, so that one viewer always gets news and many cost little more


def _checksum_of(tag: bytes) -> str:
    (content,) = re.findall(rb"<%b>(.*?)</%b>" % (tag, tag), HTML, re.DOTALL)
    return f"'sha256-{base64.b64encode(hashlib.sha256(content).digest()).decode()}'"


CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; script-src {_checksum_of(b'script')}; style-src {_checksum_of(b'style')}; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


class LivePage:
    def __init__(self, server: ServerView, tally: Tally, show_frames: bool) -> None:
        self._server = server
        self.live = Live(server, tally)
        self._gallery = Gallery(server) if show_frames else None
        tally.observers += [each.observe for each in (self.live, self._gallery) if each]
        self._lock = threading.Lock()
        self._json, self._stale_s = b"", 0.0

    def json(self) -> bytes:
        with self._lock:
            if time.monotonic() >= self._stale_s:
                frames = self._gallery.cards() if self._gallery else None
                state = {"ready": self._server.is_ready, "live": self.live.state(), "frames": frames}
                self._json, self._stale_s = msgspec.json.encode(state), time.monotonic() + _FRESH_S
            return self._json

"""Logging for a process that runs for months: no message can flood it, and each record can be a line of JSON."""

import ctypes
import json
import logging
import warnings
from collections.abc import Hashable
from contextlib import suppress
from datetime import datetime, timezone

from PIL import _imaging

INTERVAL_S = 60.0
BURST = 5


class RateLimit(logging.Filter):
    """Each logging call passes `BURST` times in an interval. The next one to pass says how many were held back."""

    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[Hashable, tuple[float, int]] = {}  # each one's start, and its count

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:  # starts, reloads and stops, which no peer can cause
            return True
        place = record.pathname, record.lineno, getattr(record, "subject", None)  # one camera must not hide another
        started_s, count = self._windows.get(place, (record.created, 0))
        if not 0 <= record.created - started_s < INTERVAL_S:
            if count > BURST:
                record.msg = f"{record.msg} (and {count - BURST} more like it)"
            started_s, count = record.created, 0
        self._windows[place] = started_s, count + 1
        return count < BURST


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        return json.dumps({"time": moment, "level": record.levelname.lower(), "message": record.getMessage()})


def configure(as_json: bool) -> None:
    """Applies to the handlers that are already set up."""
    # A damaged image's decision says what is wrong. Pillow's warnings and libtiff's own lines would have no limit.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    with suppress(AttributeError):  # a Pillow without libtiff
        ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler(None)
    for logger in (logging.getLogger(), logging.getLogger("vedette")):
        if as_json and logger.handlers:
            logger.handlers = [logging.StreamHandler()]
            logger.handlers[0].setFormatter(JsonLines())
        for handler in logger.handlers:
            handler.addFilter(RateLimit())

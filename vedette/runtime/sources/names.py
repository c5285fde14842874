"""What a source is called in decisions, logs and errors."""

import os
import re
from pathlib import Path

STREAM_URL = re.compile(r"(rtsps?|https?)://", re.IGNORECASE)


def display_name(source: str | Path) -> str:
    """Safe to publish: a URL loses its password and query, and a file name that is not UTF-8 is escaped."""
    name = os.fsencode(source).decode(errors="backslashreplace")
    return re.sub(r"(?<=://).*@", "", name).partition("?")[0] if STREAM_URL.match(name) else name

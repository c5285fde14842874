"""A flat folder of rejected frames under a quota, which `--confusers` and `--unknown` read as it is."""

import os
import re
import time
import zlib
from collections import deque
from contextlib import suppress
from pathlib import Path

from vedette.storage import write_atomically

BLOCK_BYTES = 4096  # what even the smallest file takes on a disk
_NAME_CHARACTERS = 40
# A serial number gives the order, since a device with no battery starts its clock in 1970.
_NAME = re.compile(r"(?P<serial>\d{10})-\d{8}T\d{6}Z-[a-z]+-[\w-]*\.(?P<checksum>[0-9a-f]{8})\.png", re.ASCII)
_UNFINISHED_NAME = re.compile(rf"\.{_NAME.pattern}\.[0-9a-f]+\.partial", re.ASCII)


class RejectedFolder:
    def __init__(self, path: Path, quota_bytes: int) -> None:
        self._path = path
        self._quota_bytes = quota_bytes
        self._files: deque[tuple[str, int]] = deque()  # names and bytes on disk, oldest first
        self._used_bytes = self._next_serial = 0

    def take_stock(self) -> None:
        """Count what earlier runs left, and come under the quota."""
        for entry in sorted(os.scandir(self._path), key=lambda entry: entry.name):
            with suppress(FileNotFoundError):  # someone is sorting them
                if _UNFINISHED_NAME.fullmatch(entry.name):
                    Path(entry).unlink()
                elif (match := _NAME.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                    self._count(entry.name, entry.stat().st_size)
                    self._next_serial = int(match["serial"]) + 1
        self._make_room(0)

    def add(self, png: bytes, at_s: float, reason: str, stream: str, track: object = None) -> None:
        if _on_disk(len(png)) > self._quota_bytes:
            raise OSError(f"one frame takes {_on_disk(len(png)):,} bytes, which is over the quota; raise --quota-mb")
        self._make_room(_on_disk(len(png)))
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(at_s))
        source = _plain(stream) + ("" if track is None else f"-track_{_plain(str(track))}")
        name = f"{self._next_serial:010}-{moment}-{reason}-{source}.{zlib.crc32(png):08x}.png"
        write_atomically(self._path / name, png)
        self._next_serial += 1
        self._count(name, len(png))

    def _count(self, name: str, size_bytes: int) -> None:
        self._files.append((name, _on_disk(size_bytes)))
        self._used_bytes += _on_disk(size_bytes)

    def _make_room(self, needed_bytes: int) -> None:
        while self._used_bytes + needed_bytes > self._quota_bytes:
            name, size_bytes = self._files[0]
            path = self._path / name
            with suppress(FileNotFoundError):
                if name.endswith(f".{zlib.crc32(path.read_bytes()):08x}.png"):  # otherwise it is now someone's work
                    path.unlink()
            self._files.popleft()
            self._used_bytes -= size_bytes


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9-]+", "_", text)[-_NAME_CHARACTERS:]


def _on_disk(size_bytes: int) -> int:
    return -(-size_bytes // BLOCK_BYTES) * BLOCK_BYTES

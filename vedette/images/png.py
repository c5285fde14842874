"""The checks of a PNG's pixel data that Pillow leaves out. Each raises ValueError."""

import struct
import zlib
from collections.abc import Iterator

_FIRST_CHUNK = 8
_SAMPLES_BY_COLOR_TYPE = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PIECE_BYTES = 4096  # which inflate to 4 MiB at most


def check_sums(encoded: bytes | memoryview) -> None:
    for chunk, checksum in _data_chunks(encoded):
        if checksum != zlib.crc32(chunk).to_bytes(4, "big"):
            raise ValueError("its pixel data does not match its checksum")


def check_length(encoded: bytes | memoryview) -> None:
    """If the data ends early but tidily, Pillow leaves the other rows at zero. This is as slow as decoding."""
    width, height, bits, color_type = struct.unpack_from(">IIBB", encoded, _FIRST_CHUNK + 8)
    missing_bytes = height * (1 + (width * bits * _SAMPLES_BY_COLOR_TYPE[color_type] + 7) // 8)
    inflater = zlib.decompressobj()
    for chunk, _ in _data_chunks(encoded):
        for start in range(4, len(chunk), _PIECE_BYTES):
            missing_bytes -= len(inflater.decompress(chunk[start : start + _PIECE_BYTES]))
            if missing_bytes <= 0:
                return
    raise ValueError("its pixel data ends early")


def _data_chunks(encoded: bytes | memoryview) -> Iterator[tuple[memoryview, memoryview]]:
    """Each IDAT chunk from its name on, and its checksum."""
    content, start = memoryview(encoded), _FIRST_CHUNK
    while (name := content[start + 4 : start + 8]) and name != b"IEND":
        end = start + 8 + int.from_bytes(content[start : start + 4], "big")
        if name == b"IDAT":
            yield content[start + 4 : end], content[end : end + 4]
        start = end + 4

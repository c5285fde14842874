"""PNG: checks that Pillow leaves out, which raise ValueError; and a short way for simple files."""

import re
import struct
import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from vedette.images.resizing import Size
from vedette.images.samples import Pixels

_FIRST_CHUNK = 8
_SAMPLES_BY_COLOR_TYPE = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PIECE_BYTES = 4096  # which inflate to 4 MiB at most
_GREY_OR_RGB = re.compile(rb"\x89PNG\r\n\x1a\n\0\0\0\rIHDR.{8}\x08[\0\x02]\0\0\0", re.DOTALL)  # 8 bits, not interlaced
_SIMPLE_CHUNKS = frozenset({b"IHDR", b"IDAT", b"pHYs", b"sRGB", b"gAMA", b"cHRM", b"tIME", b"bKGD"})


def simple_size(encoded: bytes | memoryview) -> Size | None:
    """None if it takes Pillow's reader to tell how it is to be read."""
    if _GREY_OR_RGB.match(encoded) and all(bytes(chunk[:4]) in _SIMPLE_CHUNKS for chunk, _ in _chunks(encoded)):
        return struct.unpack_from(">II", encoded, _FIRST_CHUNK + 8)
    return None


def decode_simple(encoded: bytes | memoryview) -> Pixels | None:
    """Of a file with a `simple_size`. None if it may have a fault, which the checks below then judge."""
    width, height, _, color_type = struct.unpack_from(">IIBB", encoded, _FIRST_CHUNK + 8)
    mode, chunks = "RGB" if color_type else "L", list(_chunks(encoded))
    if not all(_is_sound(*each) for each in chunks):
        return None
    compressed = b"".join(chunk[4:] for chunk, _ in chunks if chunk[:4] == b"IDAT")
    try:
        rows = Image.frombytes(mode, (width, height), compressed, "zip", mode).tobytes()
    except ValueError:
        return None
    return np.frombuffer(rows, np.uint8).reshape(height, width, -1) if any(rows[-width * len(mode) :]) else None


def check_sums(encoded: bytes | memoryview) -> None:
    for chunk, checksum in _data_chunks(encoded):
        if not _is_sound(chunk, checksum):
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


def _is_sound(chunk: memoryview, checksum: memoryview) -> bool:
    return checksum == zlib.crc32(chunk).to_bytes(4, "big")


def _data_chunks(encoded: bytes | memoryview) -> Iterator[tuple[memoryview, memoryview]]:
    return (each for each in _chunks(encoded) if each[0][:4] == b"IDAT")


def _chunks(encoded: bytes | memoryview) -> Iterator[tuple[memoryview, memoryview]]:
    """Each chunk from its name on, and its checksum."""
    content, start = memoryview(encoded), _FIRST_CHUNK
    while (name := content[start + 4 : start + 8]) and name != b"IEND":
        end = start + 8 + int.from_bytes(content[start : start + 4], "big")
        yield content[start + 4 : end], content[end : end + 4]
        start = end + 4

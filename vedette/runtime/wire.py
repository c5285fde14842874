"""A frame on the wire: a JSON header and a payload. It is a superset of imagezmq's message."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette import images
from vedette.errors import InputError
from vedette.images import Color, FrameFormat, Pixels

MAX_HEADER_BYTES = 64 * 1024
MAX_HEADER_DEPTH = 32
MAX_PAYLOAD_BYTES = 256 * 1024 * 1024

_DTYPES = {name: np.dtype(name) for name in ("uint8", "uint16", "float16", "float32", "float64")}
_Size = Annotated[int, msgspec.Meta(ge=0)]


class Header(msgspec.Struct, omit_defaults=True, gc=False):
    shape: Annotated[list[_Size], msgspec.Meta(min_length=2, max_length=3)] | None = None
    dtype: str | None = None  # without it, the payload is an encoded image
    color: Color = "bgr"
    roi: tuple[_Size, _Size, _Size, _Size] | None = None  # x, y, width, height
    stream: Any = None
    id: Any = None
    meta: Any = None
    msg: Any = None  # imagezmq's name for the stream


class Echo(msgspec.Struct, gc=False):
    """The part of a header that goes back with the decision, even when the rest of it is wrong."""

    stream: Any = None
    id: Any = None
    meta: Any = None
    msg: Any = None


_header_decoder = msgspec.json.Decoder(Header)
_echo_decoder = msgspec.json.Decoder(Echo)
_encoder = msgspec.json.Encoder()


def pack(image: NDArray[Any] | bytes, header: Header) -> tuple[bytes, bytes]:
    """Copies the pixels, so that the caller may reuse its buffer at once."""
    if isinstance(image, np.ndarray):
        header.shape, header.dtype = list(image.shape), image.dtype.name
        image = image.astype(image.dtype.newbyteorder("<"), copy=False).tobytes()
    return _encoder.encode(header), image


def unpack(parts: Sequence[bytes], frame_format: FrameFormat) -> tuple[Header, Pixels]:
    """Raises InputError, saying what came and what was expected."""
    if len(parts) != 2:
        raise InputError(f"got {len(parts)} message parts; expected 2, a JSON header and a payload")
    header: Header = _parse(_header_decoder, parts[0])
    payload = parts[1]
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise InputError(f"got a payload of {len(payload):,} bytes; expected at most {MAX_PAYLOAD_BYTES:,}")
    image, color = (images.decode(payload), "rgb") if header.dtype is None else (_raw(header, payload), header.color)
    if header.roi:
        x, y, width, height = header.roi
        if not (0 < width <= image.shape[1] - x and 0 < height <= image.shape[0] - y):
            size = f"{image.shape[1]}×{image.shape[0]}"
            raise InputError(f"got roi {list(header.roi)}; expected [x, y, width, height] within the {size} image")
        image = image[y : y + height, x : x + width]
    return header, frame_format.fit(image, color)  # type: ignore[arg-type]


def salvage(parts: Sequence[bytes]) -> Echo:
    """What can be echoed of a message that `unpack` refused."""
    try:
        return _parse(_echo_decoder, parts[0]) if parts else Echo()
    except InputError:
        return Echo()


def _parse(decoder: msgspec.json.Decoder[Any], header: bytes) -> Any:
    if len(header) > MAX_HEADER_BYTES:
        raise InputError(f"got a header of {len(header):,} bytes; expected at most {MAX_HEADER_BYTES:,}")
    try:
        parsed = decoder.decode(header)
    except RecursionError:
        parsed = None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"got a bad header; expected a JSON object describing the frame: {error}"[:300]) from None
    if parsed is None or (header.count(b"[") + header.count(b"{") > MAX_HEADER_DEPTH and _too_deep(parsed)):
        raise InputError(f"got a deeply nested header; expected at most {MAX_HEADER_DEPTH} levels")
    return parsed


def _too_deep(header: Header | Echo) -> bool:
    level = [header.stream, header.id, header.meta, header.msg]
    for _ in range(MAX_HEADER_DEPTH - 1):
        containers = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        level = [item for container in containers for item in container]
    return any(isinstance(item, dict | list) for item in level)


def _raw(header: Header, payload: bytes) -> NDArray[Any]:
    dtype = _DTYPES.get(header.dtype or "")
    if dtype is None:
        raise InputError(f"got dtype {str(header.dtype)[:40]!r}; expected one of {', '.join(_DTYPES)}")
    if header.shape is None:
        raise InputError("got a dtype but no shape; expected both for raw pixels, and no dtype for an encoded image")
    images.check_pixel_count(*header.shape[:2])
    expected_bytes = math.prod(header.shape) * dtype.itemsize
    if len(payload) != expected_bytes or not payload:
        wanted = f"{expected_bytes:,}" if expected_bytes else "a shape with pixels, not none"
        raise InputError(f"got {len(payload):,} payload bytes; expected {wanted} for {header.dtype} {header.shape}")
    return np.ndarray(header.shape, dtype, payload)

"""A frame on the wire: a JSON header and a payload. It is a superset of imagezmq's message."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
import numpy as np
from numpy.typing import NDArray

from vedette import images
from vedette.errors import InputError
from vedette.images import Color, FrameFormat, Layout, Matrix, Pixels, Range
from vedette.runtime.decision import ObjectBox

MAX_HEADER_BYTES = 64 * 1024
MAX_HEADER_DEPTH = 32
MAX_PAYLOAD_BYTES = 256 * 1024 * 1024
MAX_TOPIC_NAME_CHARACTERS = 256
MAX_OBJECTS = 512

Payload = bytes | memoryview
Message = tuple[bytes, Payload]  # a header and a payload

_MOST_COPIED_BYTES = 64 * 1024
_DTYPES = {name: np.dtype(name) for name in ("uint8", "uint16", "float16", "float32", "float64")}
_UINT8 = _DTYPES["uint8"]
_CONTAINERS = frozenset({dict, list})
_Size = Annotated[int, msgspec.Meta(ge=0)]
_Track = int | float | Annotated[str, msgspec.Meta(max_length=256)] | None


class Object(msgspec.Struct, omit_defaults=True, gc=False):
    box: ObjectBox
    track: _Track = None


class Header(msgspec.Struct, omit_defaults=True, gc=False):
    shape: Annotated[list[_Size], msgspec.Meta(min_length=2, max_length=3)] | None = None
    dtype: str | None = None  # without it, the payload is an encoded image
    color: Color = "bgr"
    roi: tuple[_Size, _Size, _Size, _Size] | None = None  # x, y, width, height
    stream: Any = None
    id: Any = None
    meta: Any = None
    msg: Any = None  # imagezmq's name for the stream
    bits: int | None = None
    range: Range | None = None
    matrix: Matrix | None = None
    from_video: bool = False
    fitted: dict[str, Any] | None = None  # see fitting.py
    objects: Annotated[list[Object], msgspec.Meta(max_length=MAX_OBJECTS)] | None = None
    track: _Track = None  # of a frame that is one object's crop
    captured_at: float | None = None  # Unix time


class _Echo(msgspec.Struct, gc=False):
    """The part of a header that goes back with the decision, even when the rest of it is wrong."""

    stream: Any = None
    id: Any = None
    meta: Any = None
    msg: Any = None


_header_decoder = msgspec.json.Decoder(Header)
_echo_decoder = msgspec.json.Decoder(_Echo)


def _as_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's, as detectors give
        return value.tolist()
    raise TypeError(f"it holds an object of type {type(value).__name__}")


_encoder = msgspec.json.Encoder(enc_hook=_as_builtin)


def pack(image: NDArray[Any] | bytes, header: Header, may_borrow: bool = False) -> Message:
    """Copies the pixels, so that the caller may reuse its buffer at once; unless it says that it will not."""
    if not isinstance(image, np.ndarray):
        return _encoder.encode(header), bytes(image)
    header.shape = list(image.shape)
    if image.dtype is _UINT8:  # NumPy takes microseconds to name a type
        header.dtype = "uint8"
    else:
        header.dtype, image = image.dtype.name, image.astype(image.dtype.newbyteorder("<"), copy=False)
    borrows = may_borrow and image.nbytes > _MOST_COPIED_BYTES and image.flags.c_contiguous
    return _encoder.encode(header), image.reshape(-1).view(np.uint8).data if borrows else image.tobytes()


def to_json(value: Any) -> bytes:
    try:
        return _encoder.encode(value)
    except (TypeError, UnicodeError, RecursionError) as error:
        raise InputError(f"got a header key that is not JSON: {error}") from error


def checked(**keys: Any) -> Header:
    """The header that a server would read, from a caller's lists, dictionaries and NumPy numbers."""
    header: Header = _parse(_header_decoder, to_json(keys))
    return header


def check_sendable(header: bytes, payload: Payload) -> None:
    """Refuses a message for which the server could not say which frame it was refusing."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise InputError(f"got a payload of {len(payload):,} bytes; expected at most {MAX_PAYLOAD_BYTES:,}")
    _parse(_echo_decoder, header)


def parse(parts: Sequence[Any], count: int) -> tuple[Header, str | None]:
    """A message's header, or as much as can be echoed of it; and what is wrong with the message, if anything."""
    try:
        if count != 2:
            raise InputError(f"got {count} message parts; expected 2, a JSON header and a payload")
        header, problem = _parse(_header_decoder, parts[0]), None
    except InputError as error:
        header, problem = _salvage(parts), str(error)
    if header.stream is None:
        header.stream = header.msg
    return header, problem


def ready_shapes(frame_format: FrameFormat) -> dict[str, list[list[int]]]:
    """For each `color`, the shapes of uint8 frames that need no conversion."""
    shape = list(frame_format.shape)
    if frame_format.color == "rgb":
        return {"rgb": [shape], "bgr": [], "gray": []}
    return {color: [shape, shape[:2]] for color in ("rgb", "bgr", "gray")}


def is_ready(header: Header, shapes: dict[str, list[list[int]]]) -> bool:
    is_plain = header.roi is None and header.bits is None and header.range is None and header.matrix is None
    is_plain = is_plain and header.objects is None and header.track is None
    return is_plain and header.dtype == "uint8" and header.shape in shapes.get(header.color, ())


def to_pixels(header: Header, payload: Payload, frame_format: FrameFormat) -> Pixels:
    """Raises InputError, saying what came and what was expected."""
    return frame_format.fit(to_image(header, payload), layout_of(header), header.roi, from_wire=True)


def to_image(header: Header, payload: Payload) -> NDArray[Any] | Payload:
    return payload if header.dtype is None else _raw(header, payload)


def layout_of(header: Header) -> Layout:
    return Layout(header.color, header.bits, header.range, header.matrix, header.from_video)


def state_layout(header: Header, layout: Layout) -> None:
    header.color, header.bits, header.range, header.matrix, header.from_video = msgspec.structs.astuple(layout)


def topic(status: str, stream: Any) -> bytes:
    """STATUS/STREAM/. Subscriptions match prefixes, so the name is escaped and closed: cam1 is no prefix of cam10."""
    is_name = type(stream) is str and len(stream) <= MAX_TOPIC_NAME_CHARACTERS
    return _topic(status, stream if is_name else stream_name(stream))


def stream_name(stream: Any) -> str:
    """Any JSON value as text of a bounded length."""
    name = stream if isinstance(stream, str) else "" if stream is None else _encoder.encode(stream).decode()
    return name[:MAX_TOPIC_NAME_CHARACTERS]


@lru_cache(maxsize=1024)
def _topic(status: str, name: str) -> bytes:
    return f"{status}/{quote(name, safe='')}/".encode()


def _salvage(parts: Sequence[Any]) -> Header:
    try:
        echo = _parse(_echo_decoder, parts[0]) if parts else _Echo()
    except InputError:
        echo = _Echo()
    return Header(stream=echo.stream, id=echo.id, meta=echo.meta, msg=echo.msg)


def _parse(decoder: msgspec.json.Decoder[Any], header: Any) -> Any:
    size = len(header)
    if size > MAX_HEADER_BYTES:
        raise InputError(f"got a header of {size:,} bytes; expected at most {MAX_HEADER_BYTES:,}")
    try:
        parsed = decoder.decode(header)
    except RecursionError:
        parsed = None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"got a bad header; expected a JSON object describing the frame: {error}"[:300]) from None
    if parsed is None or _too_deep(parsed):
        raise InputError(f"got a deeply nested header; expected at most {MAX_HEADER_DEPTH} levels")
    return parsed


def _too_deep(header: Header | _Echo) -> bool:
    if _CONTAINERS.isdisjoint((type(header.stream), type(header.id), type(header.meta), type(header.msg))):
        return False
    level = [header.stream, header.id, header.meta, header.msg]
    for _ in range(MAX_HEADER_DEPTH):
        if _CONTAINERS.isdisjoint(map(type, level)):
            return False
        containers = [item for item in level if type(item) in _CONTAINERS]
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    return True


def _raw(header: Header, payload: Payload) -> NDArray[Any]:
    dtype = _DTYPES.get(header.dtype or "")
    if dtype is None:
        raise InputError(f"got dtype {str(header.dtype)[:40]!r}; expected one of {', '.join(_DTYPES)}")
    if header.shape is None:
        raise InputError("got a dtype but no shape; expected both for raw pixels, and no dtype for an encoded image")
    images.check_pixel_count(images.picture_height(header.shape[0], header.color), header.shape[1])
    expected_bytes = math.prod(header.shape) * dtype.itemsize
    if len(payload) != expected_bytes or not payload:
        wanted = f"{expected_bytes:,}" if expected_bytes else "a shape with pixels, not none"
        raise InputError(f"got {len(payload):,} payload bytes; expected {wanted} for {header.dtype} {header.shape}")
    return np.ndarray(header.shape, dtype, payload)

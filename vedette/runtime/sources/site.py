"""site.toml: the cameras that a server reads itself. No error repeats a URL or a password."""

import os
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import msgspec

from vedette.errors import InputError
from vedette.runtime.sources import names, passwords
from vedette.runtime.sources.timing import MAX_AGE_S
from vedette.runtime.transport.wire import MAX_OBJECTS

MOST_CAMERAS = 256
_MOST_NAME_CHARACTERS = 64
_MOST_FILE_CHARACTERS = 1_000_000
_PLACEHOLDER = "{password}"

_Positive = Annotated[float, msgspec.Meta(gt=0)]
_Place = Annotated[float, msgspec.Meta(ge=0, le=65_535)]
_Side = Annotated[float, msgspec.Meta(ge=1, le=65_535)]
_Boxes = Annotated[list[tuple[_Place, _Place, _Side, _Side]], msgspec.Meta(min_length=1, max_length=MAX_OBJECTS)]


class CameraSettings(msgspec.Struct, frozen=True):
    url: str  # once it is read, with the password in its place
    password_env: str | None = None
    password_file: str | None = None
    fps: _Positive | None = None
    boxes: _Boxes | None = None
    max_age_ms: _Positive = 1000 * MAX_AGE_S
    frozen_after_s: _Positive = 5.0
    drift_above: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None


Cameras = dict[str, CameraSettings]  # by name


class _File(msgspec.Struct, forbid_unknown_fields=True):
    cameras: Annotated[dict[str, Any], msgspec.Meta(max_length=MOST_CAMERAS)]


def read(path: Path) -> Cameras:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_FILE_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"cannot read {names.missing_name(str(path)) or '--site'}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which TOML requires; save it as UTF-8") from None
    if len(text) > _MOST_FILE_CHARACTERS:
        raise InputError(f"{path} is too long; expected at most {_MOST_FILE_CHARACTERS:,} characters")
    try:
        tables = msgspec.toml.decode(text, type=_File).cameras
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}; expected a [cameras.NAME] table for each camera") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML: {error}") from None

    cameras = {}
    for number, (name, table) in enumerate(tables.items(), 1):
        if not (0 < len(name) <= _MOST_NAME_CHARACTERS and name.isprintable()) or "://" in name:
            expected = f"1 to {_MOST_NAME_CHARACTERS} printable characters, and no URL"
            raise InputError(f"{path}: camera {number} has a bad name; expected {expected}")
        try:
            cameras[name] = _camera(table, path.parent)
        except (InputError, msgspec.ValidationError) as error:
            raise InputError(f"{path}: camera {name!r}: {error}") from None
    return cameras


def _camera(table: Any, folder: Path) -> CameraSettings:
    keys = CameraSettings.__struct_fields__
    if isinstance(table, dict) and (unknown := [key for key in table if key not in keys]):
        raise InputError(f"got the key {unknown[0]!r}; expected {', '.join(keys)}")
    camera = msgspec.convert(table, CameraSettings)
    file = None if camera.password_file is None else folder / camera.password_file
    password = passwords.read(camera.password_env, file)
    if (password is None) == (_PLACEHOLDER in camera.url):
        raise InputError(f"expected {_PLACEHOLDER} in its url together with password_env or password_file, or neither")
    url = camera.url.strip().replace(_PLACEHOLDER, quote(os.fsencode(password or ""), safe=""))
    if not (names.is_stream(url) or url.startswith("/dev/")):
        raise InputError("expected its url to be an RTSP, RTMP or HTTP URL, /dev/videoN, csi://N or gst:PIPELINE")
    if address := names.STREAM_URL.fullmatch(url):
        names.check_host(address)
    return msgspec.structs.replace(camera, url=url)

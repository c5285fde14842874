"""What a source is called in decisions, logs and errors. A secret may be anywhere in a URL but its host."""

import hmac
import ipaddress
import logging
import os
import re
import secrets
from functools import cache
from pathlib import Path

import filelock
import platformdirs

from vedette.errors import InputError

log = logging.getLogger(__name__)

PIPELINE_PREFIX = "gst:"
CSI_CAMERA = re.compile(r"csi://([0-9]{1,3})")
STREAM_URL = re.compile(r"(?P<scheme>rtsps?|rtmps?|https?)://(?P<authority>[^/?#]*)(?P<rest>.*)", re.I | re.DOTALL)
ESCAPE_THE_PASSWORD = "in a password, write / as %2F, ? as %3F and # as %23"

_HOST_AND_PORT = re.compile(r"(?P<host>\[[0-9a-fA-F:.]+\]|[\w.-]+)(:[0-9]{1,5})?")
_SIGN_OF_A_URL_OR_PIPELINE = re.compile(r"[:@?=&!#;]")
_KEY_BYTES = 32


def display_name(source: str | Path) -> str:
    """Safe to publish. A URL or pipeline is told from others by a tag, and a file name that is not UTF-8 is escaped."""
    if isinstance(source, str) and not os.path.lexists(source):
        if url := STREAM_URL.fullmatch(source):
            return _url_name(url)
        if source.startswith(PIPELINE_PREFIX):
            return f"{PIPELINE_PREFIX}~{_tag(source)}"
    return os.fsencode(source).decode(errors="backslashreplace")


def is_stream(source: str) -> bool:
    """Whether it is written as a camera, a URL or a pipeline."""
    is_address = STREAM_URL.fullmatch(source) or CSI_CAMERA.fullmatch(source)
    return bool(is_address or source.isdecimal() or source.startswith(PIPELINE_PREFIX))


def missing_name(source: str) -> str | None:
    """What can be repeated of a path that does not exist, since it may be a mistyped URL: up to its first gap."""
    if _SIGN_OF_A_URL_OR_PIPELINE.search(source):
        return None
    path = Path(source)
    return display_name(next((each for each in reversed(path.parents) if not os.path.lexists(each)), source))


def check_host(url: re.Match[str]) -> None:
    if not _host_and_port(url):
        raise InputError(f"expected SCHEME://[USER:PASSWORD@]HOST[:PORT]/PATH; {ESCAPE_THE_PASSWORD}")


def _host_and_port(url: re.Match[str]) -> re.Match[str] | None:
    return _HOST_AND_PORT.fullmatch(url["authority"].rpartition("@")[2])


def _url_name(url: re.Match[str]) -> str:
    scheme, place = url["scheme"].lower(), _host_and_port(url)
    # With an @ further on, what looks like the host may be a piece of a password that holds /, ? or #.
    if not place or ("@" in url["rest"] and not _is_ip_address(place["host"])):
        return f"{scheme}://~{_tag(url[0])}"
    user = url["authority"].rpartition("@")[0].partition(":")[0]  # a new password must not rename the camera
    return f"{scheme}://{place[0]}~{_tag(user + '@' + place[0] + url['rest'])}"


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True


def _tag(text: str) -> str:
    """Keyed, as a plain hash would let anyone test guesses at a password."""
    return hmac.digest(_key(platformdirs.user_state_path("vedette")), os.fsencode(text), "sha256")[:4].hex()


@cache
def _key(folder: Path) -> bytes:
    path, key = folder / "stream-names.key", secrets.token_bytes(_KEY_BYTES)
    try:
        if not _holds_a_key(path):
            folder.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(path.with_suffix(".lock")):  # several cameras' senders may start together
                if not _holds_a_key(path):
                    path.touch(mode=0o600)
                    path.write_bytes(key)
        return path.read_bytes()
    except OSError as error:
        log.warning("cannot keep %s (%s), so the stream's name will change with each run", path, error.strerror)
        return key


def _holds_a_key(path: Path) -> bool:
    return path.is_file() and path.stat().st_size == _KEY_BYTES

"""CURVE keys, as ZeroMQ certificates. Each folder is all that one machine needs:

    server/   server.key_secret, and allowed/NAME.key for each client that may connect
    NAME/     client.key_secret, server.key

Vedette takes CURVE's server role on all its sockets, bound or connected, so the allow-list covers every peer.
"""

import errno
import logging
import math
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import zmq
import zmq.auth

from vedette.errors import InputError
from vedette.runtime.transport.endpoints import Options

log = logging.getLogger(__name__)

KEY_CHARACTERS = 40
GRACE_S = 1.0
"""How long a key must be missing before its peers are cut, so that files can be rewritten or the folder replaced."""

_CLIENT_NAME = re.compile(r"\w[\w.-]{0,63}")
_Z85_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


def create(root: Path, client_names: Sequence[str]) -> list[Path]:
    """Make whichever of the server's and these clients' folders are missing, and return them. No key is replaced."""
    for name in client_names:
        if not _CLIENT_NAME.fullmatch(name) or name == "server":
            raise InputError(f"got client name {name!r}; expected letters, digits, '.', '_' or '-', and not 'server'")
    server = root / "server"
    created = [server] if _create_pair(server, "server") else []
    (server / "allowed").mkdir(exist_ok=True)
    for name in client_names:
        if _create_pair(root / name, "client"):
            shutil.copyfile(server / "server.key", root / name / "server.key")
            shutil.copyfile(root / name / "client.key", server / "allowed" / f"{name}.key")
            created.append(root / name)
    return created


def client_options(folder: Path | None) -> Options:
    if folder is None:
        return {}
    public, secret = _read(folder / "client.key_secret")
    server_public, _ = _read(folder / "server.key")
    return {zmq.CURVE_PUBLICKEY: public, zmq.CURVE_SECRETKEY: secret, zmq.CURVE_SERVERKEY: server_public}


def server_options(folder: Path | None) -> Options:
    if folder is None:
        return {}
    return {zmq.CURVE_SERVER: 1, zmq.CURVE_SECRETKEY: _read(folder / "server.key_secret")[1]}


class AllowList:
    """The clients in a server's folder, which may change at any time."""

    def __init__(self, server_folder: Path) -> None:
        self.folder = server_folder / "allowed"
        self.keys: set[str] = set()  # those that may stay connected
        self.last_removal_s = -math.inf
        self._missing_since_s: dict[str, float] = {}
        self._by_version: dict[tuple[str, int, int, int], str | None] = {}  # so that only changed files are read
        if not self.read():
            raise InputError(f"{self.folder} holds no client's .key file; `vedette keys --client NAME` adds one")

    def read(self) -> set[str]:
        """The keys that may connect now. It also brings `keys` up to date."""
        try:
            found = self._scan()
        except OSError as error:
            log.warning("admitting no new peer, as the allowed keys cannot be read: %s", error)
            return set()
        now_s = time.monotonic()
        missing_since_s = {key: self._missing_since_s.get(key, now_s) for key in self.keys - found}
        self._missing_since_s = {key: since_s for key, since_s in missing_since_s.items() if now_s - since_s < GRACE_S}
        if len(self._missing_since_s) < len(missing_since_s):
            self.last_removal_s = now_s
        self.keys = found.union(self._missing_since_s)
        return found

    def _scan(self) -> set[str]:
        by_version = {}
        for path in self.folder.iterdir() if self.folder.exists() else ():
            if path.suffix == ".key":
                with suppress(FileNotFoundError):
                    status = path.stat()
                    version = path.name, status.st_ino, status.st_size, status.st_ctime_ns
                    by_version[version] = self._by_version[version] if version in self._by_version else _key_in(path)
        self._by_version = by_version
        return set(filter(None, by_version.values()))


def _key_in(path: Path) -> str | None:
    try:
        return _read(path)[0].decode()
    except InputError as error:
        if getattr(error.__cause__, "errno", None) in (errno.EMFILE, errno.ENFILE):  # no fault of the file's
            raise OSError(str(error)) from error
        log.warning("ignored a client key: %s", error)
        return None


def _create_pair(folder: Path, role: str) -> bool:
    secret = folder / f"{role}.key_secret"
    if secret.exists():
        return False
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    secret.touch(mode=0o600)
    zmq.auth.create_certificates(folder, role)
    return True


def _read(path: Path) -> tuple[bytes, bytes]:
    """The public key, and the secret one if the file is named for it."""
    if not path.is_file():
        raise InputError(f"{path} is missing; expected --keys to name this machine's folder from `vedette keys`")
    try:
        public, secret = zmq.auth.load_certificate(path)
    except (OSError, ValueError, IndexError) as error:
        raise InputError(f"{path} is not a readable ZeroMQ certificate: {error}") from error
    needed = [public, secret or b""] if path.suffix == ".key_secret" else [public]
    if not all(map(_Z85_KEY.fullmatch, needed)):
        raise InputError(f"{path} is damaged; expected keys of 40 Z85 characters")
    return public, secret or b""

"""CURVE keys, as ZeroMQ certificates. Each folder is all that one machine needs:

    server/   server.key_secret, and allowed/NAME.key for each client that may connect
    NAME/     client.key_secret, server.key

Vedette takes CURVE's server role on all its sockets, bound or connected, so the allow-list covers every peer.
"""

import logging
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import zmq
import zmq.auth

from vedette.errors import InputError
from vedette.runtime.transport.endpoints import Options

log = logging.getLogger(__name__)

_DOMAIN = "vedette"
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


@contextmanager
def guarding(context: zmq.Context, folder: Path | None) -> Iterator[Options]:
    """Checks peers against the allow-list for as long as it is entered. Gives the options for the server's sockets."""
    if folder is None:
        yield {}
        return
    from zmq.auth.thread import ThreadAuthenticator  # slow to import

    _, secret = _read(folder / "server.key_secret")
    allow_list = _AllowList(folder / "allowed")
    if not allow_list.public_keys():
        raise InputError(f"{allow_list.folder} holds no client's .key file; `vedette keys --client NAME` adds one")
    authenticator = ThreadAuthenticator(context)
    authenticator.configure_curve_callback(_DOMAIN, allow_list)
    authenticator.start()
    try:
        yield {zmq.CURVE_SERVER: 1, zmq.CURVE_SECRETKEY: secret, zmq.ZAP_DOMAIN: _DOMAIN.encode()}
    finally:
        authenticator.stop()


class _AllowList:
    """Read at each handshake, so that adding or removing a client needs no restart."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def public_keys(self) -> set[bytes]:
        found = set()
        for path in self.folder.glob("*.key"):
            try:
                found.add(_read(path)[0])
            except InputError as error:
                log.warning("ignored a client key: %s", error)
        return found

    def callback(self, domain: str, public_key: bytes) -> bool:
        allowed = public_key in self.public_keys()
        if not allowed:
            log.warning("refused a peer whose key is not in %s: %s", self.folder, public_key.decode())
        return allowed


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

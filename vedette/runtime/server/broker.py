"""An MQTT broker's URL. No error repeats any of it, as a mistyped one may have its password anywhere."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from vedette.errors import InputError
from vedette.runtime.sources import passwords
from vedette.runtime.sources.names import ESCAPE_THE_PASSWORD

SCHEME = re.compile(r"\s*mqtts?:", re.IGNORECASE)

_URL = re.compile(
    r"(?P<scheme>mqtts?)://(?:(?P<user>[^:/?#]+)(?::(?P<password>[^/?#]*))?@)?"
    r"(?P<host>\[[0-9a-f:.]+\]|(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)(?::(?P<port>[0-9]{1,5}))?"
    r"(?:/(?P<prefix>[^?#@]*))?(?:\?(?P<query>[^#@]*))?",
    re.IGNORECASE | re.ASCII,
)
_TLS_KEYS = ("ca", "cert", "key")
_KEYS = ("password_env", "password_file", *_TLS_KEYS)
_MOST_PREFIX_CHARACTERS = 256


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    prefix: str
    uses_tls: bool
    user: str | None
    password: str | None = field(repr=False)
    ca: str | None
    cert: str | None
    key: str | None

    @classmethod
    def parse(cls, url: str) -> "Broker":
        match = _URL.fullmatch(url)
        if not match or not 0 < int(match["port"] or 1) < 65536:
            raise InputError(
                f"got a bad MQTT URL; expected mqtt[s]://[USER[:PASSWORD]@]HOST[:PORT]/PREFIX; {ESCAPE_THE_PASSWORD}"
            )
        pairs = [pair.partition("=") for pair in (match["query"] or "").split("&") if pair]
        options = {key: unquote(value) for key, _, value in pairs}
        if not (set(options) <= set(_KEYS) and all(options.values())):
            raise InputError(f"got a bad option in an MQTT URL; expected KEY=VALUE, with a KEY of {', '.join(_KEYS)}")
        uses_tls = match["scheme"].lower() == "mqtts"
        ca, cert, key = map(options.get, _TLS_KEYS)
        if (not uses_tls and (ca or cert or key)) or (key and not cert):
            raise InputError("expected ca, cert and key only with mqtts://, and key only with cert")

        file = options.get("password_file")
        kept_apart = passwords.read(options.get("password_env"), Path(file) if file else None)
        if kept_apart and (match["password"] or not match["user"]):
            raise InputError("expected mqtt://USER@HOST with password_env or password_file")
        user, password = match["user"] and unquote(match["user"]), kept_apart or unquote(match["password"] or "")

        prefix = unquote(match["prefix"] or "").strip("/") or "vedette"
        if re.search(r"[+#]|^\$", prefix) or not prefix.isprintable() or len(prefix) > _MOST_PREFIX_CHARACTERS:
            raise InputError(
                f"got a bad MQTT prefix; expected up to {_MOST_PREFIX_CHARACTERS} characters, with no +, # or leading $"
            )
        port = int(match["port"] or (8883 if uses_tls else 1883))
        return cls(match["host"].strip("[]"), port, prefix, uses_tls, user, password or None, ca, cert, key)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.uses_tls else 'mqtt'}://{host}:{self.port}/{self.prefix}"

"""Passwords that are kept out of commands and settings. No error repeats a value, in case it is the password itself."""

import os
from pathlib import Path

from vedette.errors import InputError

_MOST_CHARACTERS = 4096


def read(variable: str | None, file: Path | None) -> str | None:
    """From `password_env` or from `password_file`, if either is given."""
    if variable is not None and file is not None:
        raise InputError("got both password_env and password_file; expected one")
    if variable is not None:
        if not os.environ.get(variable):
            raise InputError("the variable that password_env names is empty or not set")
        return os.environ[variable]
    if file is None:
        return None
    try:
        with file.open(encoding="utf-8-sig") as opened:
            password = opened.readline(_MOST_CHARACTERS).removesuffix("\n")
    except OSError as error:
        raise InputError(f"cannot read the password_file: {error.strerror}") from None
    except ValueError:
        raise InputError("cannot read the password_file; expected text in UTF-8") from None
    if not password:
        raise InputError("the password_file's first line is empty; expected the password there")
    return password

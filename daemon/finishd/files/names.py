"""The names of files and of their owners."""

import os
import pwd

from finishd_parsers.records import decode


def path_text(path: str) -> str:
    """A path that may hold any bytes, as text that SQLite and JSON take."""
    return decode(os.fsencode(path))


def user_of(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return None

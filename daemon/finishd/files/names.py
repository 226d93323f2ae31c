"""The names of files and of their owners."""

import os
import pwd

_ESCAPED_BYTES = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def path_text(path: str) -> str:
    """A path that may hold any bytes, as text that SQLite and JSON take.

    Marks and notes are stored under it, so it is part of the state format and must never change:
    a byte that Python escapes stands as the character of the same number.
    """
    if path.isascii():
        return path
    return os.fsencode(path).decode(errors="surrogateescape").translate(_ESCAPED_BYTES)


def user_of(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return None

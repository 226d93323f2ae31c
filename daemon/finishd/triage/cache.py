"""Parsed rules and compiled patterns, kept between runs in a folder of the user's own.

An entry is filed under all that it is made from, so none is ever stale. Nothing of a log is kept.
Whatever goes wrong with the folder, the caller only misses the entry.

Hyperscan trusts a database that it loads, so one that another user could have written is as
dangerous as their code. The daemon and its readers, which change users, have no cache.
"""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

_MOST_ENTRIES = 8
_MOST_BYTES = 64 * 1024**2
_PREFIX = "compiled-"
_DIGEST_BYTES = hashlib.sha256().digest_size
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


class Cache:
    """`source` is all that an entry's content is made from."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, source: bytes) -> bytes | None:
        try:
            with open(self._path(source), "rb", opener=_open_plainly) as file:
                status = os.fstat(file.fileno())
                if not (stat.S_ISREG(status.st_mode) and _is_own(status)):
                    return None
                digest = file.read(_DIGEST_BYTES)
                content = file.read(min(status.st_size, _MOST_BYTES))
        except OSError:
            return None
        return content if _digest(source, content) == digest else None

    def write(self, source: bytes, content: bytes) -> None:
        """Other runs see all of it or none. The oldest entries make way."""
        path = self._path(source)
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        with contextlib.suppress(OSError):
            try:
                with open(draft, "xb", opener=_open_plainly) as file:
                    file.write(_digest(source, content) + content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            entries = sorted(self._folder.glob(f"{_PREFIX}*"), key=lambda e: e.lstat().st_mtime)
            for entry in entries[:-_MOST_ENTRIES]:
                entry.unlink()

    def _path(self, source: bytes) -> Path:
        return self._folder / f"{_PREFIX}{hashlib.sha256(source).hexdigest()[:32]}"


def own_cache() -> Cache | None:
    """None unless the folder can be written to, and only by this user or root.

    `sudo` may leave root with another's $HOME, in which nothing is then read or made.
    """
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        if not base.is_absolute():
            return None
        folder = base.resolve() / "finishd" / "patterns"
        given = (each for each in (base, *base.parents) if os.path.lexists(each))
        if any(each.lstat().st_uid not in (0, os.geteuid()) for each in given):
            return None  # Another user's link must not choose the place.
        # Top down, and each after its making: in /tmp another user may get there first.
        for each in reversed(folder.parents):
            if each in folder.parents[:2]:
                each.mkdir(mode=0o700, exist_ok=True)
            if not _is_guarded(each.lstat()):
                return None
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except (OSError, RuntimeError):
        return None
    usable = stat.S_ISDIR(status.st_mode) and _is_own(status) and os.access(folder, os.W_OK)
    return Cache(folder) if usable else None


def _is_guarded(status: os.stat_result) -> bool:
    """Whether it is a folder in which no other user can replace what is ours."""
    shared = status.st_mode & _OTHERS_WRITE and not status.st_mode & stat.S_ISVTX
    return stat.S_ISDIR(status.st_mode) and status.st_uid in (0, os.geteuid()) and not shared


def _is_own(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & _OTHERS_WRITE


def _open_plainly(path: str, flags: int) -> int:
    """Without following a link or waiting for a pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _digest(source: bytes, content: bytes) -> bytes:
    digest = hashlib.sha256(hashlib.sha256(source).digest())
    digest.update(content)
    return digest.digest()

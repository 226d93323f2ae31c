"""One daemon to a state folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from finishd.errors import StateError

FILE_NAME = "lock"
_held: set[Path] = set()


@contextmanager
def exclusive(
    folder: Path, remedy: str = "stop it, or give this one its own --state-dir"
) -> Iterator[None]:
    """Hold the folder's lock, which the kernel frees however the process ends."""
    # Closing a second descriptor of the file would free the lock that the first one holds.
    if folder.resolve() in _held:
        yield
        return
    try:
        folder.mkdir(mode=0o750, parents=True, exist_ok=True)
        descriptor = os.open(folder / FILE_NAME, os.O_RDWR | os.O_CREAT, 0o640)
    except OSError as error:
        raise StateError(
            f"cannot use the state folder {folder}: {error.strerror}; name another with --state-dir"
        ) from None
    try:
        try:
            # A POSIX lock, unlike flock, is not inherited by a child that outlives us.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            holder = os.pread(descriptor, 20, 0).decode(errors="replace").strip() or "unknown"
            raise StateError(
                f"another finishd (process {holder}) is already using {folder}; {remedy}"
            ) from None
        with suppress(OSError):  # On a full disk, opening the store gives the better message.
            os.pwrite(descriptor, f"{os.getpid():<10}\n".encode(), 0)
        _held.add(folder.resolve())
        yield
    finally:
        _held.discard(folder.resolve())
        os.close(descriptor)

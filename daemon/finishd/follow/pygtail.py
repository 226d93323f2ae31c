"""The place in a log that one of pygtail's offset files stands for."""

import os
from pathlib import Path

from finishd.errors import InputError
from finishd.follow.pattern import list_archives
from finishd.follow.rotation import Numbering


def files_of(log: str) -> list[str]:
    """The log's archives, oldest first, and then the log itself."""
    try:
        statuses = {path: os.stat(path) for path in [*list_archives(log), log]}  # noqa: PTH116
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    del statuses[log]
    return [*Numbering().oldest_first(statuses, follow_symlinks=True), log]


def read_position(offset_file: Path, log: str) -> tuple[str, int]:
    """The file that pygtail was reading, which may have been rotated since, and how far it came."""
    try:
        inode, offset = map(int, offset_file.read_text(encoding="utf-8-sig").split())
    except OSError as error:
        raise InputError(f"cannot read {offset_file}: {error.strerror}") from None
    except ValueError:
        raise InputError(
            f"{offset_file} is no offset file: it must hold two lines, an inode and a byte offset "
            "(pygtail leaves it empty when killed; then use `finishd skip-backlog`, or read it all)"
        ) from None
    for path in files_of(log):
        status = Path(path).stat()
        if status.st_ino == inode and 0 <= offset <= status.st_size:
            return path, offset
    raise InputError(
        f"{offset_file} points to byte {offset} of inode {inode}, which neither {log} nor any of "
        "its archives has; run the old script once more to bring it up to date, then import it"
    )

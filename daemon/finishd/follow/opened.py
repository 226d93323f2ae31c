"""An open log file, plain or compressed, that can be read at any offset."""

import errno
import os
import stat
import time
from io import BufferedIOBase
from typing import Self

from finishd.files.unpack import DAMAGE, MAGIC_BYTES, packing_of
from finishd_parsers.records import MAX_EXPANSION, expands_too_far

Signature = tuple[int, int, int]
"""Inode, size and modification time: a hint that a file has not changed, which a rename keeps."""

_NULS_AT_ONCE = 2**24


def signature(status: os.stat_result) -> Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns


def recently(written_ns: int, within_s: float = 2) -> bool:
    """Whether a file time is this close to now; by default, too close to prove that it is final."""
    return abs(time.time_ns() - written_ns) < within_s * 1e9


class OpenLog:
    """Raises OSError unless `path` is a regular file, so that a FIFO cannot hang the reader."""

    def __init__(self, path: str, *, follow_symlinks: bool) -> None:
        self.path = path
        flags = os.O_RDONLY | os.O_NONBLOCK | (0 if follow_symlinks else os.O_NOFOLLOW)
        self._descriptor = os.open(path, flags)
        self._stream: BufferedIOBase | None = None
        self._window_start, self._window = 0, b""
        self.damage: str | None = None
        """Why a compressed file could not be read to its end; it may still be being written."""
        try:
            if not stat.S_ISREG(self.status().st_mode):
                raise OSError(0, "not a regular file")
            magic = os.pread(self._descriptor, MAGIC_BYTES, 0)
        except OSError:
            os.close(self._descriptor)
            raise
        if packing := packing_of(magic):
            self._stream = packing.open(open(self._descriptor, "rb", closefd=False))  # noqa: SIM115

    @property
    def compressed(self) -> bool:
        return self._stream is not None

    def status(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    def size(self) -> int:
        """The length of the content, for which a compressed file has to be read through."""
        size = 0 if self._stream else self.status().st_size
        while self._stream and (piece := self.read(size, 2**20)):
            size += len(piece)
        return size

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes of content; fewer only at the end."""
        if self._stream is None:
            return os.pread(self._descriptor, size, offset)
        # Going back in a compressed stream starts it over, so the last bytes read are kept.
        if offset < self._window_start:
            self._stream.seek(0)
            self._window_start, self._window = 0, b""
        pieces = [self._window[offset - self._window_start :]]
        position = self._window_start + len(self._window)
        while position < offset + size and (piece := self._decompress(position)):
            pieces.append(piece[max(0, offset - position) :])
            position += len(piece)
        self._window = b"".join(pieces)
        self._window_start = position - len(self._window)
        return self._window[:size]

    def end_of_nuls(self, offset: int) -> int:
        """Where the NULs at `offset` end, or a place far into them. A sparse stretch is leapt."""
        for _ in range(_NULS_AT_ONCE // 2**16):
            piece = self.read(offset, 2**16)
            if piece != bytes(2**16):
                return offset + len(piece) - len(piece.lstrip(b"\0"))
            offset = self._next_data(offset + len(piece))
        return offset

    def _next_data(self, offset: int) -> int:
        if self._stream:
            return offset
        size = self.status().st_size
        try:
            return os.lseek(self._descriptor, offset, os.SEEK_DATA)
        except OSError as error:
            return max(offset, size) if error.errno == errno.ENXIO else offset

    def _decompress(self, position: int) -> bytes:
        assert self._stream
        if expands_too_far(os.lseek(self._descriptor, 0, os.SEEK_CUR), position):
            self.damage = f"it expands more than {MAX_EXPANSION} times"
            return b""
        try:
            return self._stream.read1(2**18)
        except DAMAGE as error:
            if getattr(error, "errno", None):
                raise  # The disk or the file server failed, and the file may be sound.
            self.damage = str(error)
            return b""

    def close(self) -> None:
        if self._stream:
            self._stream.close()
        # The number will soon be another file's, which a late read must not reach.
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

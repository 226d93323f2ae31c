"""Compressed files, unpacked as a stream and within the limit on expansion."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from finishd_parsers.records import FREE_UNPACKED_BYTES, expands_too_far

MAGIC_BYTES = 6
"""So much of a file's start tells how it is packed."""

DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError)
"""What a decompressor raises. An OSError that has an `errno` is the disk's, and no damage."""

_PIECE_BYTES = 2**18


class Packing(NamedTuple):
    name: str
    magic: tuple[bytes, ...]
    open: Callable[[BinaryIO], io.BufferedIOBase]
    command: str
    """What a user would unpack it with."""


_PACKINGS = (
    Packing("gzip", (b"\x1f\x8b",), lambda raw: gzip.GzipFile(fileobj=raw, mode="rb"), "gunzip"),
    Packing("bzip2", tuple(b"BZh%d" % level for level in range(1, 10)), bz2.BZ2File, "bunzip2"),
    Packing("xz", (b"\xfd7zXZ",), lzma.LZMAFile, "unxz"),
)


def packing_of(head: bytes) -> Packing | None:
    return next((packing for packing in _PACKINGS if head.startswith(packing.magic)), None)


class DamagedError(Exception):
    """The file is corrupt or cut short at this point."""


class ExpandsTooFarError(Exception):
    """The file has given more than any real log of its size would."""


class Unpacker:
    """The content of packed `blocks`, in pieces. Raises DamagedError or ExpandsTooFarError."""

    def __init__(
        self, packing: Packing, blocks: Iterator[bytes], free_bytes: int = FREE_UNPACKED_BYTES
    ) -> None:
        self.unpacked_bytes = 0
        self._packing = packing
        self._packed = _BlockReader(blocks)
        self._free_bytes = free_bytes

    def __iter__(self) -> Iterator[bytes]:
        try:
            with self._packing.open(io.BufferedReader(self._packed)) as stream:
                while piece := stream.read1(_PIECE_BYTES):
                    self.unpacked_bytes += len(piece)
                    if expands_too_far(self._packed.count, self.unpacked_bytes, self._free_bytes):
                        raise ExpandsTooFarError
                    yield piece
        except DAMAGE as error:
            if getattr(error, "errno", None):
                raise
            raise DamagedError(str(error)) from None

    def warily(self) -> Iterator[bytes]:
        """The same, but what looks like a bomb is held back, so that no time goes into it."""
        held: list[bytes] = []
        for piece in self:
            held.append(piece)
            if not expands_too_far(self._packed.count, self.unpacked_bytes, free_bytes=0):
                yield from held
                held.clear()
        yield from held


class _BlockReader(io.RawIOBase):
    """Blocks as a file, which counts the bytes that were taken from it."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.count = 0
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self.count += size
        return size

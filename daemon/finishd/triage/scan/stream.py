"""Read an open log, or a range of it, within limits of size and time."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import msgspec

from finishd.errors import InputError
from finishd.files.unpack import DamagedError, ExpandsTooFarError, Packing, Unpacker, packing_of
from finishd.triage.scan.chunks import BLOCK_BYTES, Chunk, chunks, count_lines
from finishd_parsers.records import MAX_EXPANSION

# A job that repeats one short line does shrink a thousandfold, so more is allowed than elsewhere.
_FREE_UNPACKED_BYTES = 1024**3
_OTHER_ARCHIVES = {
    b"\x28\xb5\x2f\xfd": "zstdcat",
    b"PK\x03\x04": "unzip -p",
}


@dataclass(frozen=True)
class Log:
    """An open file, plain or packed. A range applies only to a plain one that can seek."""

    file: BinaryIO
    name: str | None = None
    """Goes into each line of evidence."""
    start: int = 0
    end: int | None = None
    first_line: int | None = None
    """The number of the line at `start`. Giving it saves counting."""


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    max_bytes: int | None = None
    """Of each log. A longer one is read from its end, if it can be."""
    timeout_s: float | None = None
    """For all logs together."""


class LogStream:
    """The chunks of one log. Afterwards it says whether they reached the log's end."""

    def __init__(
        self,
        log: Log,
        max_bytes: int | None,
        deadline: float,
        on_read: Callable[[int], None] | None = None,
    ) -> None:
        self.whole = True
        self.timed_out = False
        self.notes: list[str] = []
        self._log = log
        self._name = log.name or "the log"
        self._max_bytes = max_bytes
        self._deadline = deadline
        self._on_read = on_read

    def __iter__(self) -> Iterator[Chunk]:
        file = self._log.file
        try:
            if file.seekable():
                file.seek(0)
            head = file.read(8)
            self._refuse_archives(head)
            whole_file = itertools.chain([head + file.read(4096)], self._blocks(None))
            if packing := packing_of(head):
                unpacked = self._unpacked(packing, self._limited(whole_file, None))
                yield from chunks(self._limited(unpacked, self._max_bytes))
            elif file.seekable():
                first_line, size = self._seek()
                yield from chunks(self._limited(self._blocks(size), None), first_line)
            else:
                yield from chunks(self._limited(whole_file, self._max_bytes))
        except OSError as error:
            raise InputError(f"{self._name}: cannot read it: {error.strerror or error}") from None

    def _refuse_archives(self, head: bytes) -> None:
        for magic, command in _OTHER_ARCHIVES.items():
            if head.startswith(magic):
                raise InputError(
                    f"{self._name}: only gzip, bzip2 and xz are unpacked; "
                    f"pipe it through `{command}` and read -"
                )

    def _seek(self) -> tuple[int, int]:
        """Go to where reading starts. Returns that line's number, and how much there is to read."""
        log = self._log
        size = log.file.seek(0, os.SEEK_END)
        end = size if log.end is None else min(log.end, size)
        start = min(log.start, end)
        counted, line = (0, 1) if log.first_line is None else (start, log.first_line)
        if self._max_bytes is not None and end - start > self._max_bytes:
            start = end - self._max_bytes
            self.notes.append(f"only the last {self._max_bytes:,} bytes of {self._name} were read")
        log.file.seek(counted)
        give_up_at = (time.monotonic() + self._deadline) / 2
        for block in self._blocks(start - counted):
            line += count_lines(block)
            if time.monotonic() > give_up_at:
                self.notes.append(f"line numbers in {self._name} count from byte {start:,}")
                line = 1
                break
        log.file.seek(start)
        return line, end - start

    def _blocks(self, size: int | None) -> Iterator[bytes]:
        while block := self._log.file.read(BLOCK_BYTES if size is None else min(size, BLOCK_BYTES)):
            if size is not None:
                size -= len(block)
            if self._on_read:
                self._on_read(len(block))
            yield block

    def _unpacked(self, packing: Packing, blocks: Iterator[bytes]) -> Iterator[bytes]:
        unpacker = Unpacker(packing, blocks, _FREE_UNPACKED_BYTES)
        block = bytearray()
        try:
            for piece in unpacker:
                block += piece
                if len(block) >= BLOCK_BYTES:
                    yield bytes(block)
                    block.clear()
        except ExpandsTooFarError:
            self.whole = False
            self.notes.append(f"{self._name} unpacks to over {MAX_EXPANSION} times its size")
        except DamagedError as error:
            if self.timed_out:
                return
            if not unpacker.unpacked_bytes:
                problem = f"the {packing.name} file is damaged: {error}"
                raise InputError(f"{self._name}: {problem}") from None
            self.notes.append(f"{self._name} is damaged or cut short, and was read up to there")
        if not self.timed_out:
            yield bytes(block)

    def _limited(self, blocks: Iterator[bytes], max_bytes: int | None) -> Iterator[bytes]:
        size = 0
        for block in blocks:
            size += len(block)
            if time.monotonic() > self._deadline:
                self.whole, self.timed_out = False, True
                self.notes.append(f"time ran out before the end of {self._name}")
                return
            if max_bytes is not None and size > max_bytes:
                self.whole = False
                self.notes.append(f"{self._name} holds more than the limit of {max_bytes:,} bytes")
                return
            yield block

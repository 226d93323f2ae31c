"""Read one file onwards from its mark, and go back for the records of holes that have filled."""

import os
import time
from collections.abc import Iterator

from msgspec.structs import replace

from finishd.follow.holes import Hole, Patience, find_hole, with_hole
from finishd.follow.ledger import Ledger, Sink
from finishd.follow.mark import SAMPLE_BYTES, Mark, continues, fits, mark_at, mark_of, tail_start
from finishd.follow.opened import OpenLog, signature

CHUNK_BYTES = 2**20

_BLANK = "the file reads as NULs here; the records are lost unless their bytes still appear"


class Cursor:
    """A `rested` file will get no more bytes, so its last piece is all there is."""

    def __init__(
        self,
        file: OpenLog,
        key: str,
        ledger: Ledger,
        sink: Sink,
        patience: Patience,
        chunk_bytes: int | None,
    ) -> None:
        self.status = file.status()
        self.mark = ledger.marks.get(key, Mark())
        self.rested = False
        self.replaced = False
        """The file got other content while it was read."""
        self.waiting = False
        """It stands before a hole that may fill in a moment."""
        self.unread_bytes = 0
        self._file, self._key, self._ledger, self._sink = file, key, ledger, sink
        self._patience, self._chunk_bytes = patience, chunk_bytes or CHUNK_BYTES

    def read(self, start: bytes, *, rotated: bool) -> Iterator[None]:
        """`start` is the file's first bytes. Yields after each chunk but the last."""
        file = self._file
        for hole in self.mark.holes:
            yield from self._refill(hole)
        if self.mark.holes or self.mark.blind:
            start = file.read(0, SAMPLE_BYTES)
        size = self._chunk_bytes
        while True:
            mark = self.mark
            # One read gives the new bytes and the proof that they follow the old ones.
            skip = mark.offset - tail_start(mark.offset)
            window = file.read(mark.offset - skip, skip + size)
            if mark.offset < SAMPLE_BYTES:
                start = window[:SAMPLE_BYTES]
            if mark.offset and not fits(mark, start, window[:skip]):
                self.replaced = True
                return
            data = window[skip:]
            at_end = len(data) < size
            # It may have grown since we looked, while other logs had their turn.
            self.rested = self.rested and signature(file.status()) == signature(self.status)
            final = at_end and ((rotated and self.rested) or (file.compressed and not file.damage))
            blank = self._find_hole(data)
            if blank >= 0:
                data, final = data[:blank], False
            taken = self._take(data, final, start, window, skip) if data else 0
            left = len(window) - skip - taken
            self.unread_bytes = left if at_end else max(0, self.status.st_size - self.mark.offset)
            if blank >= 0 and not self.waiting:
                self._pass_hole(data[taken:], start)
            elif at_end or self.waiting:
                return
            else:
                size = self._chunk_bytes if taken else size * 2
            yield

    def _take(self, data: bytes, final: bool, start: bytes, window: bytes, skip: int) -> int:
        mark = self.mark
        with self._sink.transaction():
            taken = self._sink.take(self._file.path, mark.offset, data, self.status, final)
            if taken:
                before = window[tail_start(skip + taken) : skip + taken]
                mark = mark_of(start, before, mark.offset + taken, mark.holes)
                self._sink.save_mark(self._key, mark)
        if taken:
            self.mark = self._ledger.marks[self._key] = mark
        return taken

    def _find_hole(self, data: bytes) -> int:
        if (first := data.find(0)) < 0:
            return -1
        offset = self.mark.offset + first
        if not self._file.compressed and not self._left_by_copytruncate(offset):
            self.waiting = self._patience.waits_at(offset, self._file.status())
        return first if self.waiting else find_hole(data, self.mark.holes)

    def _left_by_copytruncate(self, blank: int) -> bool:
        """A writer without O_APPEND goes on at its old offset, which is where the copy ends."""
        if blank:
            return False
        end = self._file.end_of_nuls(0)
        return any(each.offset == end and not each.blind for each in self._ledger.marks.values())

    def _pass_hole(self, torn: bytes, start: bytes) -> None:
        """`torn` lies between the mark and the hole, and must not be joined to what follows."""
        file, offset = self._file, self.mark.offset
        blank = offset + len(torn)
        end = file.end_of_nuls(blank)
        if end == blank:
            return
        name = os.fsencode(file.path)
        hole = Hole(start=offset, blank=blank, end=end, file=name, found_at=time.time())
        holes = with_hole(self.mark.holes, hole)
        is_gap = holes[-1] is hole and not self._left_by_copytruncate(blank)
        before = file.read(tail_start(end), end - tail_start(end))
        mark = mark_of(start, before, end, holes)
        with self._sink.transaction():
            if torn:
                # With the NUL, a record that is cut inside its last field cannot pass for whole.
                self._sink.take(file.path, offset, torn + b"\0", self.status, True)
            if is_gap:
                self._sink.report_gap(file.path, offset, _BLANK)
            self._sink.save_mark(self._key, mark)
        self.mark = self._ledger.marks[self._key] = mark

    def _refill(self, hole: Hole) -> Iterator[None]:
        """Read as much of a hole as has filled from its beginning."""
        file, beyond = self._file, 0
        if file.read(hole.blank, 1) in (b"", b"\0"):
            return
        while True:
            # The last record may reach past the hole. Others that are read again are dropped.
            size = min(max(hole.end - hole.start, 0), self._chunk_bytes) + beyond
            data, nul, _ = file.read(hole.start, size).partition(b"\0")
            if not continues(file, file.read(0, SAMPLE_BYTES), self.mark):
                return
            name = os.fsdecode(hole.file)
            with self._sink.transaction():
                self._sink.withdraw(name, hole.start, hole.end, hole.found_at)
                taken = self._sink.take(file.path, hole.start, data, self.status, False)
                rest = replace(hole, start=hole.start + taken)
                if nul:
                    rest = replace(rest, blank=hole.start + len(data))
                done = rest.start >= rest.end
                if nul and not done:
                    self._sink.report_gap(name, rest.start, _BLANK)
                others = [each for each in self.mark.holes if each is not hole]
                holes = others if done else sorted([*others, rest], key=lambda each: each.end)
                mark = mark_at(file, max(self.mark.offset, rest.start), tuple(holes))
                if mark != self.mark:
                    self._sink.save_mark(self._key, mark)
            self.mark = self._ledger.marks[self._key] = mark
            if done or nul or len(data) < size:
                return
            hole, beyond = rest, 0 if taken else beyond * 2 + 256
            yield

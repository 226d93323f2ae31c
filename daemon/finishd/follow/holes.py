"""Stretches of a log that read as NULs. No scheduler writes that byte.

NFS shows them where a later write arrived before an earlier one, and a crash or copytruncate leaves
them for good. Reading waits a moment at a hole, then goes on behind it and keeps an eye on it.
"""

import os
import time
from collections.abc import Sequence

import msgspec

from finishd.follow.opened import recently
from finishd.follow.rest import LINGER_S
from finishd_parsers.records import HOLE

WAIT_S = 5
"""How long the records behind a hole wait, so that all are read in order if it fills."""
_WATCH_S = 900
_MOST_HOLES = 64
_LARGE_HOLE = bytes(4096)


class Hole(msgspec.Struct, frozen=True, kw_only=True):
    """The records from `start` to `end` are still to be read. The NULs begin at `blank`."""

    start: int
    blank: int
    end: int
    file: bytes
    """The name under which its gap was reported."""
    found_at: float

    @property
    def watched(self) -> bool:
        """Whether to look at it even if the file shows no change."""
        return abs(time.time() - self.found_at) < _WATCH_S


class Patience(msgspec.Struct):
    """All holes that a file had when its first was met share one wait."""

    waits: dict[int, tuple[int, float]] = {}
    """By inode: the file's size then, and the end of the wait on the monotonic clock."""

    def waits_at(self, offset: int, status: os.stat_result) -> bool:
        if not recently(status.st_mtime_ns, LINGER_S):
            return False
        now = time.monotonic()
        size, until = self.waits.get(status.st_ino, (0, 0))
        if offset >= size or status.st_size < size:
            self.waits = {k: wait for k, wait in self.waits.items() if wait[1] > now - LINGER_S}
            size, until = self.waits[status.st_ino] = status.st_size, now + WAIT_S
        return now < until


def find_hole(data: bytes, holes: Sequence[Hole]) -> int:
    """Where the first hole begins, or -1. In a file that is full of them only large ones count."""
    crowded = sum(hole.watched for hole in holes) >= _MOST_HOLES
    return data.find(_LARGE_HOLE if crowded else HOLE)


def with_hole(holes: Sequence[Hole], new: Hole) -> tuple[Hole, ...]:
    """The holes and one more, which joins the last if it touches it or there are too many."""
    if len(holes) >= _MOST_HOLES:
        holes = [hole for hole in holes if hole.watched]
    if holes and (holes[-1].end == new.blank or len(holes) >= _MOST_HOLES):
        return (*holes[:-1], msgspec.structs.replace(holes[-1], end=new.end))
    return (*holes, new)


def blanked(sample: bytes, offset: int, holes: Sequence[Hole]) -> bytes:
    """The bytes that lie at `offset`, as they were before these holes filled."""
    for hole in holes:
        first, last = max(hole.blank - offset, 0), min(hole.end - offset, len(sample))
        if first < last:
            sample = sample[:first] + bytes(last - first) + sample[last:]
    return sample

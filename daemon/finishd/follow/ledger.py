"""The marks of one log: which file each belongs to, and which files vanished unread."""

import os
import time
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from msgspec.structs import replace

from finishd.follow.mark import Mark, continues, falls_short
from finishd.follow.opened import OpenLog, Signature

_GRACE_S = 1
"""How long a file may be out of sight, as in the middle of a rotation, before it counts as gone."""
_VANISHED = (
    "the file was truncated, replaced or rotated away, and no archive holds it; "
    "any records after this offset are lost"
)


class Sink(Protocol):
    """Where a log's bytes and marks go. What happens within `transaction` is kept whole or not."""

    def transaction(self) -> AbstractContextManager[object]: ...

    def take(self, file: str, offset: int, data: bytes, status: os.stat_result, final: bool) -> int:
        """Handle the whole records at the start of `data`, and return their length."""

    def save_mark(self, key: str, mark: Mark | None) -> None: ...

    def report_gap(self, file: str, offset: int, reason: str) -> None: ...

    def withdraw(self, file: str, first: int, last: int, since: float) -> None:
        """Take back what was reported at these offsets since that time: it is being read again."""


class Ledger:
    """A pass over the log's files runs from `begin` to `settle`, and sights the marks it finds."""

    def __init__(
        self, path: str, marks: Mapping[str, Mark], sink: Sink, missing_since: dict[str, float]
    ) -> None:
        self.marks = dict(marks)
        self.unsettled = False
        """Whether the last pass left something open that the next ones will decide."""
        self._path = path
        self._sink = sink
        self._missing_since = missing_since
        self._before: set[str] = set()
        self._unfinished: list[str] = []
        self._sighted: dict[str, bool] = {}
        self._by_file: dict[Signature, str] = {}

    def begin(self) -> None:
        self._before = set(self.marks)
        self._unfinished = [key for key, mark in self.marks.items() if not mark.complete]
        self._sighted = {}
        self.unsettled = False
        self._by_file = {file: key for key, mark in self.marks.items() for file in mark.files}

    def knows(self, file: OpenLog, start: bytes) -> bool:
        return any(continues(file, start, mark) for mark in self.marks.values())

    def identify(self, file: OpenLog, start: bytes, *, rotated: bool) -> str | None:
        """The key of the furthest mark that `file` continues, or a new key.

        None for an archive that is, so far, only a part of a file that was read further.
        """
        keys = [key for key, mark in self.marks.items() if continues(file, start, mark)]
        if keys:
            furthest = max(keys, key=lambda key: self.marks[key].offset)
            for key in keys:
                if key != furthest:
                    self.sight(key, complete=True)
            return furthest
        if rotated and any(falls_short(file, start, mark) for mark in self.marks.values()):
            return None
        return uuid.uuid4().hex

    def sight_unchanged(self, file: Signature) -> bool:
        """Whether this archive is known to have been read, so that it need not be opened."""
        if key := self._by_file.get(file):
            self._sighted[key] = True
        return key is not None

    def sight(self, key: str, *, complete: bool, file: Signature | None = None) -> None:
        """Note that the marked file is there. `file` is an archive that ends at the mark."""
        if mark := self.marks.get(key):
            self._sighted[key] = complete
            files = (*mark.files[-3:], file) if file and file not in mark.files else mark.files
            # At once: the pass may never get to `settle`, and the archive may be deleted soon.
            if (complete, files) != (mark.complete, mark.files):
                self.save(key, replace(mark, complete=complete, files=files))

    def caught_up(self) -> bool:
        """Whether this pass has sighted every file that was unfinished before it, if any was."""
        return bool(self._unfinished) and all(key in self._sighted for key in self._unfinished)

    def missing(self) -> list[str]:
        return [key for key in self.marks if key not in self._sighted]

    def save(self, key: str, mark: Mark) -> None:
        self._sink.save_mark(key, mark)
        self.marks[key] = mark

    def settle(self, *, saw_everything: bool) -> None:
        """Record which files are complete, and report those that vanished before they were."""
        for key, complete in self._sighted.items():
            if self.marks[key].complete != complete:
                self.save(key, replace(self.marks[key], complete=complete))
        missing = self.missing() if saw_everything else []
        if missing and self._lost_the_thread(missing):
            self.save(missing[0], replace(self.marks[missing[0]], complete=False))
        now = time.monotonic()
        since = {key: self._missing_since.get(key, now) for key in missing}
        self._missing_since.clear()
        self._missing_since.update(since)
        self.unsettled = bool(missing)
        for key in missing:
            if now - self._missing_since[key] > _GRACE_S:
                with self._sink.transaction():
                    if not (self.marks[key].complete or self.marks[key].blind):
                        self._sink.report_gap(self._path, self.marks[key].offset, _VANISHED)
                    self._sink.save_mark(key, None)
                del self.marks[key]

    def _lost_the_thread(self, missing: list[str]) -> bool:
        """Only unknown archives are left, and the current file was empty, so it left no mark."""
        return (
            len(missing) == len(self._before)
            and all(self.marks[key].complete for key in missing)
            and any(self._sighted.values())
        )

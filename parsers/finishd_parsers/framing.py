"""Pieces for cutting a log into records, and for keeping what comes out of them small."""

import re
from typing import Generic, TypeVar

from finishd_parsers.records import MAX_RECORD_BYTES, Malformed

MAX_TEXT_CHARS = 4096
"""Names, paths and reasons are cut to this length."""

TOO_LONG = f"longer than {MAX_RECORD_BYTES // 2**20} MiB"

_BLANK_LINES = re.compile(rb"(?:[ \t\r]*+\n)++")

Record = TypeVar("Record")


def clip(text: str | None) -> str | None:
    """A bounded text, and None for an empty one."""
    return text[:MAX_TEXT_CHARS] if text else None


class Parsed(Generic[Record]):
    """The records in the first `consumed` bytes of some data. The rest has to wait for more."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.consumed = 0
        self.records: list[Record] = []
        self._bad: list[tuple[int, int, str]] = []

    def accept(self, record: Record, end: int) -> None:
        self.records.append(record)
        self.consumed = end

    def pass_blank_lines(self) -> bool:
        """Consume a run of blank lines in one step. False if none comes next."""
        if match := _BLANK_LINES.match(self._data, self.consumed):
            self.consumed = match.end()
        return match is not None

    def reject(self, reason: str, end: int) -> None:
        """Take the bytes up to `end` as malformed."""
        self._bad.append((self.consumed, end, reason))
        self.consumed = end

    def reject_stray(self, reason: str, end: int) -> None:
        """Like `reject`, for bytes between records: blank ones pass, and a run counts once."""
        if not self._data[self.consumed : end].decode("utf-8-sig", "replace").strip():
            self.consumed = end
            return
        if self._bad and self._bad[-1][1:] == (self.consumed, reason):
            self.consumed = self._bad.pop()[0]
        self.reject(reason, end)

    def malformed(self) -> list[Malformed]:
        return [
            Malformed(offset=start, raw=self._data[start:end][:MAX_RECORD_BYTES], reason=reason)
            for start, end, reason in self._bad
            if start < self.consumed
        ]

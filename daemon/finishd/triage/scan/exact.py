"""Seek the patterns themselves, so that Python checks hardly a line in vain.

They take Hyperscan a second to compile, so this is only for those who have a cache.
"""

import contextlib
from collections.abc import Sequence

import hyperscan

from finishd.triage.cache import Cache
from finishd.triage.rules.literals import required_literals
from finishd.triage.scan.database import (
    Database,
    Owners,
    compile_all,
    is_portable,
    owners_of,
    recall,
)

# A pattern that ends in a repeat may match at every byte, and a flood is better left to literals.
_MOST_ENDS = 200_000
_BYTES_PER_END = 100


class ExactSearch:
    """Threads may share it."""

    def __init__(self, patterns: Sequence[str], cache: Cache | None) -> None:
        self._patterns = patterns
        self._ends_left = _MOST_ENDS
        self._database: Database | None = None
        self._unfilled = cache
        if cache and (compiled := recall(list(owners := self._owners()), cache)):
            self._database, self._unfilled = Database(owners, compiled), None

    def fill_cache(self) -> None:
        if cache := self._unfilled:
            owners, self._unfilled = self._owners(), None
            with contextlib.suppress(hyperscan.error):
                self._database = Database(owners, compile_all(list(owners), cache))

    def candidates(self, data: bytes) -> dict[int, list[int]] | None:
        """None if it is not compiled, or has given up."""
        if (database := self._database) is None:
            return None
        allowed = min(self._ends_left + len(data) // _BYTES_PER_END, _MOST_ENDS)
        try:
            ends = database.scan(data, most=allowed)
        except hyperscan.ScanTerminated:
            self._database = None
            return None
        self._ends_left = allowed - sum(map(len, ends.values()))
        return ends

    def _owners(self) -> Owners:
        patterns = self._patterns
        portable = {index for index, pattern in enumerate(patterns) if is_portable(pattern)}
        return owners_of(patterns, portable, lambda index: required_literals(patterns[index]))

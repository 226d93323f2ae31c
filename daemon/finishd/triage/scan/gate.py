"""Pass over the stretches of a long log in which no pattern can match.

Hyperscan takes twice as long to seek thousands of literals as a few hundred. Once it is known
what a job's ordinary output is like, a few hundred scraps of text that it lacks stand for them all.
"""

import threading
from collections.abc import Iterable, Sequence

import hyperscan

from finishd.triage.rules.literals import required_literals
from finishd.triage.rules.studied import branches_of, literals_of
from finishd.triage.scan.chunks import SAMPLE_BYTES, sample_of
from finishd.triage.scan.database import EXACT, Database, as_literal, is_portable

# So much output of one kind promises enough more.
_BYTES_OF_ONE_KIND = 6 * 1024**2
_BYTES_TO_REPAY = 64 * 1024**2
_SCRAP_CHARS = 6
_PIECE_BYTES = 256 * 1024
_NEAR_BYTES = 2048


class Gate:
    """Threads may share it."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._database: Database | None = None
        self._words: set[str] = set()
        self._owed_bytes = 0
        self._bytes_until_review = 0
        self._lock = threading.Lock()

    def stretches(self, data: bytes) -> list[tuple[int, int]] | None:
        """Whole lines, in order, that hold every match. None if it cannot spare half of `data`."""
        if len(data) < SAMPLE_BYTES:
            return None
        if database := self._database:
            stretches = _stretches(database, data)
            if (spared := len(data) - sum(end - start for start, end in stretches)) > len(data) / 2:
                self._owed_bytes -= spared
                return stretches
        with self._lock:
            self._bytes_until_review -= len(data)
            if self._bytes_until_review < 0:
                self._review(sample_of(data).lower())
        return None

    def _review(self, sample: str) -> None:
        words = set(filter(str.isalpha, sample.split()))
        alike = len(words & self._words) > len(words | self._words) / 3
        self._words = words
        self._database = _gate_for(self._patterns, sample) if alike else None
        # Gates that have not repaid their making put off the next.
        self._owed_bytes = max(self._owed_bytes, 0) + alike * _BYTES_TO_REPAY
        self._bytes_until_review = _BYTES_OF_ONE_KIND + self._owed_bytes


def _gate_for(patterns: Sequence[str], sample: str) -> Database | None:
    """None if Hyperscan refuses it. An alternative that has only ordinary text is sought whole."""
    seen = set(_scraps(sample))
    literals: set[str] = set()
    whole = []

    def is_ordinary(literal: str) -> bool:
        """A start or a failure may be in the sample too, but not all over it."""
        if literal[:_SCRAP_CHARS] not in seen and len(literal) >= _SCRAP_CHARS:
            return False
        return 0 <= sample.find(literal) < sample.rfind(literal) - len(sample) // 2

    def are_rare(some: list[str]) -> bool:
        return bool(some) and not any(map(is_ordinary, some))

    for pattern in patterns:
        if are_rare(some := literals_of(pattern)) or not is_portable(pattern):
            literals.update(some)
            continue
        for part, _ in branches_of(pattern):
            if are_rare(some := required_literals(part)) or are_rare(
                some := required_literals(part, avoid=sample)
            ):
                literals.update(some)
            else:
                whole.append((part, EXACT))
    expressions = [*whole, *map(as_literal, _cover(literals, seen))]
    try:
        return Database({expression: [] for expression in expressions})
    except hyperscan.error:
        return None


def _cover(literals: Iterable[str], seen: set[str]) -> list[str]:
    """Few texts, one of which is in each literal. Where there is a choice, none is in `seen`."""
    chosen: set[str] = set()
    for literal in sorted(sorted(literals), key=len):
        scraps = _scraps(literal)
        if chosen.isdisjoint(scraps):
            chosen.add(next((scrap for scrap in scraps if scrap not in seen), literal))
    return sorted(chosen)


def _scraps(text: str) -> list[str]:
    return [text[start : start + _SCRAP_CHARS] for start in range(len(text) - _SCRAP_CHARS + 1)]


def _stretches(database: Database, data: bytes) -> list[tuple[int, int]]:
    """Where lines that pass stand close together, ever more are taken along unseen."""
    stretches: list[tuple[int, int]] = []
    view, done = memoryview(data), 0
    while done < len(data):
        piece_end = _line_end(data, done + _PIECE_BYTES)
        if (offset := database.first_end(view[done:piece_end])) is None:
            done = piece_end
            continue
        last = done + offset - 1
        start = max(data.rfind(b"\n", done, last) + 1, done)
        if stretches and start - stretches[-1][1] < _NEAR_BYTES:
            start = stretches.pop()[0]
            last += (last - start) // 2
        done = _line_end(data, last)
        stretches.append((start, done))
    return stretches


def _line_end(data: bytes, position: int) -> int:
    return data.find(b"\n", position) + 1 or len(data)

"""Find where any of hundreds of patterns may match, at a gigabyte a second and with no set-up."""

import functools
import threading
from collections import Counter
from collections.abc import Sequence

import hyperscan

from finishd.triage.cache import Cache
from finishd.triage.rules.expression import expression_of
from finishd.triage.rules.literals import ends_of, required_literals
from finishd.triage.scan.chunks import SAMPLE_BYTES, sample_of
from finishd.triage.scan.database import Database, exact, is_portable, owners_of
from finishd.triage.scan.exact import ExactSearch
from finishd.triage.scan.gate import Gate
from finishd.triage.scan.survey import Survey, Windows

# Python can search this much for thousands of literals in the time that compiling them takes.
_BYTES_BEFORE_COMPILING = 32 * 1024
_BYTES_PER_CALL = 200
# Checking this many lines in vain costs about as much as compiling anew.
_MISSES_TO_RECOMPILE = 30_000
_MISSES_TO_PROMOTE = 240
_SAMPLE_WEIGHT = 30
_TUNING_BYTES = 256 * 1024**2
_SHORTEST_CUT, _LONGEST_CUT = 9, 12
_FLOOD = 1000
_UNUSED_TO_RECOMPILE = 200_000


class Search:
    """Seeks each pattern's literals, which compile in milliseconds where patterns take seconds.

    It adapts to a long log in two ways. A pattern whose literals keep turning up in innocent lines
    gets other literals if it has any, and is then promoted: Hyperscan gets the whole expression.
    And since Hyperscan filters by a literal's last bytes, each literal is cut back to where it
    ends in something that this log rarely has.

    Each candidate costs a call into Python, so of a pattern that floods a log `survey` learns only
    whether it occurs, and seeks the places when they are asked for.

    Two aids give the same matches sooner, where they apply: a `Gate` leaves out most of a long
    log, and an `ExactSearch` takes the literals' place.
    """

    def __init__(self, patterns: Sequence[str], cache: Cache | None = None) -> None:
        self._patterns = patterns
        self.exact = ExactSearch(patterns, cache)
        self._gate = Gate(patterns)
        self._rechosen: set[int] = set()
        self._promoted: set[int] = set()
        self._settled = {
            index for index, pattern in enumerate(patterns) if not is_portable(pattern)
        }
        self._misses: Counter[int] = Counter()
        self._database: Database | None = None
        self._unused: Counter[int] = Counter()
        self._floods: frozenset[int] = frozenset()
        self._flood_database: Database | None = None
        self._common: set[str] = set()
        self._bytes_until_tuning = _BYTES_BEFORE_COMPILING
        self._lock = threading.Lock()

    def candidates(self, data: bytes) -> dict[int, list[int]]:
        """For each pattern, the rising offsets in ASCII `data` just after where it may match."""
        if (ends := self.exact.candidates(data)) is not None:
            return ends
        with self._lock:
            self._adapt(data)
            database = self._database
        if database is None:
            return self._candidates_by_hand(data.decode().lower())
        return database.scan(data)

    def survey(self, data: bytes) -> Survey:
        """`candidates`, for a caller that may want only the first and last few of each."""
        if (stretches := self._gate.stretches(data)) is not None:
            ends: dict[int, list[int]] = {}
            for start, end in stretches:
                for index, offsets in self.candidates(data[start:end]).items():
                    ends.setdefault(index, []).extend([start + offset for offset in offsets])
            return Survey(ends)
        if not self._floods or len(data) < SAMPLE_BYTES:
            return Survey(self.candidates(data))
        with self._lock:
            self._adapt(data)
            assert self._database
            if self._flood_database is None:
                self._flood_database = self._database.reporting_once(self._floods)
            database, full = self._flood_database, self._database
        return Survey(database.scan(data), database.once, Windows(data, full))

    def unused(self, index: int, count: int) -> None:
        """Take note that a pattern had so many candidates, and that only a few were needed."""
        with self._lock:
            if count > _FLOOD and index not in self._floods and self._database:
                self._unused[index] += count
            if self._unused.total() >= _UNUSED_TO_RECOMPILE:
                self._floods, self._flood_database = self._floods.union(self._unused), None
                self._unused.clear()

    def missed(self, counts: dict[int, int]) -> None:
        """Take note that so many candidates of each pattern did not match."""
        with self._lock:
            for index in counts.keys() - self._settled:
                self._misses[index] += counts[index]

    @functools.cached_property
    def _literals(self) -> list[list[str]]:
        return [required_literals(pattern) for pattern in self._patterns]

    def _candidates_by_hand(self, text: str) -> dict[int, list[int]]:
        each = (ends_of(literals, text) for literals in self._literals)
        return {index: ends for index, ends in enumerate(each) if ends}

    def _adapt(self, data: bytes) -> None:
        self._bytes_until_tuning -= len(data) + _BYTES_PER_CALL
        if self._database and len(data) < SAMPLE_BYTES:
            return
        noisy = self._misses.total() >= _MISSES_TO_RECOMPILE
        if not (noisy or self._bytes_until_tuning < 0) or not self._patterns:
            return
        self._bytes_until_tuning = _TUNING_BYTES
        sample = sample_of(data)
        lowered = sample.lower()
        common = {lowered[start : start + 3] for start in range(len(sample))}
        unlike = len(common - self._common) > len(common) / 2
        if unlike:
            # What suited another log would only make this one's compiling and searching slower.
            self._settled -= self._promoted
            self._promoted, self._rechosen, self._floods = set(), set(), frozenset()
        if self._database is None or noisy or unlike:
            self._common = common
            self._tune(sample)

    def _tune(self, sample: str) -> None:
        lowered = sample.lower()
        cuts = [[_cut_back(each, self._common) for each in some] for some in self._literals]
        for index, literals in enumerate(cuts):
            for literal in literals:
                count = lowered.count(literal) if literal[-3:] in self._common else 0
                if count > 1:
                    start = max(lowered.find(literal) - 200, 0)
                    if not expression_of(self._patterns[index]).search(sample[start : start + 400]):
                        self._misses[index] += count * _SAMPLE_WEIGHT
        noisy = {index for index, count in self._misses.items() if count >= _MISSES_TO_PROMOTE}
        noisy -= self._settled
        self._misses.clear()
        for index in noisy - self._rechosen:
            others = required_literals(self._patterns[index], avoid=lowered)
            if others and others != self._literals[index]:
                self._rechosen.add(index)
                self._literals[index] = others
                cuts[index] = [_cut_back(each, self._common) for each in others]
                if not any(each in lowered for each in cuts[index]):
                    noisy.remove(index)
        self._settled |= noisy
        self._promoted |= noisy
        try:
            self._compile(cuts)
        except hyperscan.error:
            self._promoted -= {index for index in noisy if not exact(self._patterns[index])}
            self._compile(cuts)

    def _compile(self, cuts: list[list[str]]) -> None:
        self._database = Database(owners_of(self._patterns, self._promoted, cuts.__getitem__))
        self._flood_database = None


def _cut_back(literal: str, common: set[str]) -> str:
    for end in range(len(literal), _SHORTEST_CUT - 1, -1):
        if literal[end - 3 : end] not in common:
            return literal[:end][-_LONGEST_CUT:]
    return literal

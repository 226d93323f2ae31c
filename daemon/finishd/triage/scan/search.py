"""Find where any of hundreds of patterns may match, at a gigabyte a second and with no set-up."""

import bisect
import itertools
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

import hyperscan

from finishd.triage.rules.expression import expression_of
from finishd.triage.rules.literals import required_literals

# Python can search this much for thousands of literals in the time that compiling them takes.
_BYTES_BEFORE_COMPILING = 32 * 1024
_BYTES_PER_CALL = 200
# Checking this many lines in vain costs about as much as compiling anew.
_MISSES_TO_RECOMPILE = 30_000
_MISSES_TO_PROMOTE = 240
_SAMPLE_BYTES = 32 * 1024
_SAMPLE_PIECES = 8
_SAMPLE_WEIGHT = 30
_TUNING_BYTES = 256 * 1024**2
_SHORTEST_CUT, _LONGEST_CUT = 9, 12
_FLOOD = 1000
_UNUSED_TO_RECOMPILE = 200_000
_WINDOW_BYTES = 4096
_LONG_LINE_CHARS = 300
_SLOW_S = 0.003
_EXACT_FLAGS = hyperscan.HS_FLAG_MULTILINE | hyperscan.HS_FLAG_PREFILTER
_ONCE = hyperscan.HS_FLAG_SINGLEMATCH


class Search:
    """Seeks each pattern's literals, which compile in milliseconds where patterns take seconds.

    It adapts to a long log in two ways. A pattern whose literals keep turning up in innocent lines
    gets other literals if it has any, and is then promoted: Hyperscan gets the whole expression.
    And since Hyperscan filters by a literal's last bytes, each literal is cut back to where it
    ends in something that this log rarely has.

    Each candidate costs a call into Python, so of a pattern that floods a log `survey` learns only
    whether it occurs, and seeks the places when they are asked for.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._literals = [required_literals(pattern) for pattern in patterns]
        self._rechosen: set[int] = set()
        self._promoted: set[int] = set()
        self._settled = {index for index, pattern in enumerate(patterns) if not pattern.isascii()}
        self._misses: Counter[int] = Counter()
        self._database: _Database | None = None
        self._unused: Counter[int] = Counter()
        self._floods: frozenset[int] = frozenset()
        self._flood_database: _Database | None = None
        self._common: set[str] = set()
        self._bytes_until_tuning = _BYTES_BEFORE_COMPILING
        self._lock = threading.Lock()

    def candidates(self, data: bytes) -> dict[int, list[int]]:
        """For each pattern, the rising offsets in ASCII `data` just after where it may match."""
        with self._lock:
            self._adapt(data)
            database = self._database
        if database is None:
            return self._candidates_by_hand(data.decode().lower())
        return database.scan(data)

    def survey(self, data: bytes) -> "Survey":
        """`candidates`, for a caller that may want only the first and last few of each."""
        if not self._floods or len(data) < _SAMPLE_BYTES:
            return Survey(self.candidates(data))
        with self._lock:
            self._adapt(data)
            assert self._database
            if self._flood_database is None:
                self._flood_database = self._database.reporting_once(self._floods)
            database, full = self._flood_database, self._database
        return Survey(database.scan(data), database.once, _Windows(data, full))

    def unused(self, index: int, count: int) -> None:
        """Take note that a pattern had so many candidates, and that only a few were needed."""
        with self._lock:
            if count > _FLOOD and index not in self._floods and self._database:
                self._unused[index] += count
            if self._unused.total() >= _UNUSED_TO_RECOMPILE:
                self._floods, self._flood_database = self._floods.union(self._unused), None
                self._unused.clear()

    def missed(self, index: int, count: int) -> None:
        """Take note that so many of a pattern's candidates did not match."""
        with self._lock:
            if index not in self._settled:
                self._misses[index] += count

    def _candidates_by_hand(self, text: str) -> dict[int, list[int]]:
        ends: defaultdict[int, list[int]] = defaultdict(list)
        for index, literals in enumerate(self._literals):
            for literal in literals:
                start = text.find(literal) if literal in text else -1
                while start >= 0:
                    ends[index].append(start + len(literal))
                    start = text.find(literal, start + 1)
        return {index: sorted(offsets) for index, offsets in ends.items()}

    def _adapt(self, data: bytes) -> None:
        self._bytes_until_tuning -= len(data) + _BYTES_PER_CALL
        noisy = self._misses.total() >= _MISSES_TO_RECOMPILE
        if not (noisy or self._bytes_until_tuning < 0) or not self._patterns:
            return
        if self._database and len(data) < _SAMPLE_BYTES:
            return
        self._bytes_until_tuning = _TUNING_BYTES
        sample = _sample_of(data)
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
            self._promoted -= {index for index in noisy if not _exact(self._patterns[index])}
            self._compile(cuts)

    def _compile(self, cuts: list[list[str]]) -> None:
        owners: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        for index, literals in enumerate(cuts):
            if index in self._promoted:
                owners[self._patterns[index], _EXACT_FLAGS].append(index)
            else:
                for literal in set(literals):
                    owners[rf"\Q{literal}\E", hyperscan.HS_FLAG_CASELESS].append(index)
        self._database, self._flood_database = _Database(owners), None


class Survey:
    """Where patterns may match in a chunk. `ends` is incomplete for the patterns in `once`."""

    def __init__(
        self,
        ends: dict[int, list[int]],
        once: Container[int] = (),
        windows: "_Windows | None" = None,
    ) -> None:
        self.ends = ends
        self._once = once
        self._windows = windows

    def stretches(self, index: int, fences: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The pairs of neighbouring fences between which a pattern may have offsets."""
        ends = self.ends[index]
        for low, high in itertools.pairwise(fences):
            if index in self._once or bisect.bisect(ends, low) < bisect.bisect(ends, high):
                yield low, high

    def between(self, index: int, low: int, high: int, step: int = 1) -> Iterator[int]:
        """A pattern's offsets above `low` and up to `high`; with a `step` of -1, last first."""
        parts: Iterable[dict[int, list[int]]] = [self.ends]
        if self._windows and index in self._once:
            parts = self._windows.over(low, high, step)
        for part in parts:
            ends = part.get(index, [])
            yield from ends[bisect.bisect(ends, low) : bisect.bisect(ends, high)][::step]


class _Windows:
    """A chunk in pieces of whole lines, each searched when it is first needed."""

    def __init__(self, data: bytes, database: "_Database") -> None:
        self._data, self._database = data, database
        self._searched: dict[int, dict[int, list[int]]] = {}
        self._cuts = [0]
        while self._cuts[-1] < len(data):
            self._cuts.append(data.find(b"\n", self._cuts[-1] + _WINDOW_BYTES) + 1 or len(data))

    def over(self, low: int, high: int, step: int) -> Iterator[dict[int, list[int]]]:
        cuts = self._cuts
        for number in range(bisect.bisect(cuts, low) - 1, bisect.bisect_left(cuts, high))[::step]:
            if number not in self._searched:
                start, end = cuts[number : number + 2]
                self._searched[number] = self._database.scan(self._data[start:end], start)
            yield self._searched[number]


class Matcher:
    """Python's regular expressions, compiled when first needed, and kept from running away.

    Once a pattern has been slow to reject a long line, Hyperscan, which never backtracks, looks at
    long lines first.
    """

    def __init__(self) -> None:
        self._guards: dict[str, _Database | None] = {}

    def search(self, pattern: str, text: str) -> re.Match[str] | None:
        regex = expression_of(pattern)
        if len(text) < _LONG_LINE_CHARS:
            return regex.search(text)
        if (guard := self._guards.get(pattern)) and not guard.scan(text.encode("ascii", "replace")):
            return None
        started = time.thread_time()
        match = regex.search(text)
        if not match and time.thread_time() - started > _SLOW_S and pattern not in self._guards:
            self._guards[pattern] = _exact(pattern)
        return match


class _Database:
    """Compiled expressions, each with the patterns that it stands for. Threads may share it."""

    def __init__(self, owners: dict[tuple[str, int], list[int]]) -> None:
        self.once = {
            index for (_, flags), some in owners.items() if flags & _ONCE for index in some
        }
        """The patterns of which not every place is reported."""
        self._expressions = list(owners)
        self._owners = list(owners.values())
        self._spare: list[hyperscan.Scratch] = []
        self._compiled = hyperscan.Database()
        self._compiled.compile(
            expressions=[expression.encode() for expression, _ in owners],
            ids=list(range(len(owners))),
            flags=[flags for _, flags in owners],
        )

    def reporting_once(self, patterns: frozenset[int]) -> "_Database":
        return _Database(
            {
                (expression, flags if patterns.isdisjoint(some) else flags | _ONCE): some
                for (expression, flags), some in zip(self._expressions, self._owners, strict=True)
            }
        )

    def scan(self, data: bytes, base: int = 0) -> dict[int, list[int]]:
        found: defaultdict[int, list[int]] = defaultdict(list)

        def note(expression: int, _start: int, end: int, _flags: int, _context: object) -> None:
            found[expression].append(base + end)

        try:
            scratch = self._spare.pop()
        except IndexError:
            scratch = hyperscan.Scratch(self._compiled)
        self._compiled.scan(data, match_event_handler=note, scratch=scratch)
        self._spare.append(scratch)
        ends: dict[int, list[int]] = {}
        for expression, offsets in found.items():
            for index in self._owners[expression]:
                ends[index] = sorted(ends[index] + offsets) if index in ends else offsets
        return ends


def _sample_of(data: bytes) -> str:
    """Pieces from all over, since a log's end is unlike the rest."""
    if len(data) < _SAMPLE_BYTES:
        return ""
    size, stride = _SAMPLE_BYTES // _SAMPLE_PIECES, len(data) // _SAMPLE_PIECES
    return "\n".join(data[n * stride : n * stride + size].decode() for n in range(_SAMPLE_PIECES))


def _cut_back(literal: str, common: set[str]) -> str:
    for end in range(len(literal), _SHORTEST_CUT - 1, -1):
        if literal[end - 3 : end] not in common:
            return literal[:end][-_LONGEST_CUT:]
    return literal


def _exact(pattern: str) -> _Database | None:
    """None if Hyperscan cannot stand in for the pattern."""
    try:
        return _Database({(pattern, _EXACT_FLAGS): [0]}) if pattern.isascii() else None
    except hyperscan.error:
        return None

"""Find and read the lines that report a step of progress."""

import contextlib
import functools
import itertools
import re
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import hyperscan

from finishd.triage.rules.rule import Rule, named_in
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.search import Matcher
from finishd_parsers.joblog.iterations import Iteration, parse_iteration
from finishd_parsers.joblog.stamps import Stamp, parse_stamp

# Python can search this much in the time that Hyperscan takes to compile.
_BYTES_BEFORE_COMPILING = 64 * 1024
_FLAGS = hyperscan.HS_FLAG_MULTILINE | hyperscan.HS_FLAG_PREFILTER
_LINE_CHARS = 600


class Step(NamedTuple):
    text: str
    number: int | None
    total: int | None
    time_ms: float | None
    """Of one step, if the line gives it."""
    record: Iteration | None
    """Megatron's account of an iteration, in which every rank must take part."""
    epoch: int | None = None
    """If `number` counts within one."""

    @property
    def overall(self) -> int | None:
        """A number that goes on rising from one epoch to the next."""
        return self.number and self.number + (self.epoch or 0) * (self.total or 0)

    @property
    def stamp(self) -> Stamp | None:
        return parse_stamp(self.text)


class StepSearch:
    """The rules of the role `step`. Threads may share it."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = sorted(rules, key=lambda rule: -rule.priority)
        self._match = Matcher().search
        self._bytes_searched = 0
        self._lock = threading.Lock()

    def read(self, text: str) -> Step | None:
        """Of several rules that match, each gives what those of higher priority leave open."""
        if record := parse_iteration(text):
            return Step(text, record.number, record.total, record.time_ms, record)
        text = text[:_LINE_CHARS]
        matches = [
            match
            for rule in self.rules
            if (match := self._match(rule.pattern, text))
            and not (rule.unless and self._match(rule.unless, text))
        ]
        if not matches or TERMS["progress.not_work"].is_in(text):
            return None
        counter = next((match for match in matches if named_in(match, "step")), None)
        step, total, epoch = (
            _whole(_number(counter, name)) if counter else None
            for name in ("step", "total", "epoch")
        )
        time_ms = next(filter(None, map(_time_ms, matches)), None)
        return Step(text, step, total, time_ms, None, epoch)

    def ends(self, data: bytes, *, first_only: bool = False) -> list[int]:
        """Rising offsets in ASCII `data`, just after where a step may stand."""
        self._bytes_searched += len(data)
        if self._bytes_searched <= _BYTES_BEFORE_COMPILING or self._database is None:
            return list(itertools.islice(self._ends_by_hand(data), 1 if first_only else None))
        ends: list[int] = []

        def note(_id: int, _start: int, offset: int, _flags: int, _context: object) -> bool:
            ends.append(offset)
            return first_only

        with self._lock, contextlib.suppress(hyperscan.ScanTerminated):
            self._database.scan(data, match_event_handler=note)
        return sorted(ends)

    def _ends_by_hand(self, data: bytes) -> Iterator[int]:
        start = 0
        for row in data.decode().split("\n"):
            matches = (self._match(rule.pattern, row) for rule in self.rules)
            if row and (match := next(filter(None, matches), None)):
                yield start + match.end()
            start += len(row) + 1

    @functools.cached_property
    def _database(self) -> hyperscan.Database | None:
        database = hyperscan.Database()
        try:
            expressions = [rule.pattern.encode() for rule in self.rules]
            database.compile(expressions, list(range(len(expressions))), flags=_FLAGS)
        except hyperscan.error:
            return None
        return database


def step_named_in(match: re.Match[str]) -> int | None:
    return _whole(_number(match, "step"))


def _number(match: re.Match[str], name: str) -> float | None:
    """A site's group may hold anything."""
    try:
        value = float((named_in(match, name) or "").replace(",", ""))
    except ValueError:
        return None
    return value if 0 <= value < 1e15 else None


def _whole(value: float | None) -> int | None:
    return None if value is None else int(value)


def _time_ms(match: re.Match[str]) -> float | None:
    if seconds := _number(match, "seconds"):
        return 1000 * seconds
    rate = _number(match, "rate")
    return 1000 / rate if rate else _number(match, "ms")

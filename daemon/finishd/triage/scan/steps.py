"""Find and read the lines that report a step of progress."""

import functools
import re
from collections.abc import Iterator, Sequence

import hyperscan
import msgspec

from finishd.triage.cache import Cache
from finishd.triage.rules.expression import Shortlist
from finishd.triage.rules.rule import Rule, named_in
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.chunks import WHOLE_LINE_BYTES
from finishd.triage.scan.database import EXACT, Database, compile_all, recall
from finishd.triage.scan.matcher import Matcher
from finishd_parsers.joblog.iterations import IN_A_RECORD, Iteration, parse_iteration
from finishd_parsers.joblog.stamps import Stamp, parse_stamp

# Python can search this much in the time that Hyperscan takes to compile.
_BYTES_BEFORE_COMPILING = 64 * 1024
_LINE_CHARS = 600


class Step(msgspec.Struct, frozen=True, gc=False):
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

    def __init__(self, rules: Sequence[Rule], cache: Cache | None = None) -> None:
        self.rules = sorted(rules, key=lambda rule: -rule.priority)
        self._shortlist = Shortlist([rule.pattern for rule in self.rules])
        self._match = Matcher().search
        self._cache = cache
        self._bytes_until_compiling = _BYTES_BEFORE_COMPILING

    def read(self, text: str) -> Step | None:
        """Of several rules that match, each gives what those of higher priority leave open."""
        if record := parse_iteration(text):
            return Step(text, record.number, record.total, record.time_ms, record)
        text = text[:_LINE_CHARS]
        rules = [self.rules[index] for index in self._shortlist.suiting(text)]
        if not rules or TERMS["progress.not_work"].is_in(text):
            return None
        matches = [
            match
            for rule in rules
            if (match := self._match(rule.pattern, text))
            and not (rule.unless and self._match(rule.unless, text))
        ]
        if not matches:
            return None
        counter = next((match for match in matches if named_in(match, "step")), None)
        step, total, epoch = (
            _whole(_number(counter, name)) if counter else None
            for name in ("step", "total", "epoch")
        )
        time_ms = next(filter(None, map(_time_ms, matches)), None)
        return Step(text, step, total, time_ms, None, epoch)

    def ends(self, data: bytes) -> list[int]:
        """Rising offsets in ASCII `data`, just after where a step may stand."""
        if (database := self._database_for(data)) is None:
            return list(self._ends_by_hand(data))
        return database.scan(data).get(0, [])

    def is_in(self, data: bytes) -> bool:
        if (database := self._database_for(data)) is None:
            return any(self._ends_by_hand(data))
        return database.first_end(data) is not None

    def ends_by_line(self, data: bytes) -> list[int]:
        """`ends` for a few kilobytes, with only the first in each line that is read whole.

        A line full of measurements matches again at each, which takes most of the time.
        """
        if (database := self._database_for(data)) is None:
            return list(self._ends_by_hand(data))
        ends, start, view = [], 0, memoryview(data)
        while (offset := database.first_end(view[start:])) is not None:
            end = start + offset
            low = data.rfind(b"\n", 0, end - 1) + 1
            start = data.find(b"\n", end - 1) + 1 or len(data)
            if start - low < WHOLE_LINE_BYTES:
                ends.append(end)
            else:
                ends += database.scan(data[low:start], low).get(0, [])
        return ends

    def ends_of_records(self, data: bytes) -> list[int]:
        """`ends` of Megatron's records alone, which is many times as quick in a long log."""
        if self._database_for(data) is None:
            return self.ends(data)
        return self._records_database.scan(data).get(0, [])

    @functools.cached_property
    def _records_database(self) -> Database:
        return Database({(IN_A_RECORD, EXACT): [0]})

    def _database_for(self, data: bytes) -> Database | None:
        self._bytes_until_compiling -= len(data)
        return self._database if self._bytes_until_compiling < 0 else None

    def _ends_by_hand(self, data: bytes) -> Iterator[int]:
        start = 0
        for row in data.decode().split("\n"):
            matches = (self._match(rule.pattern, row) for rule in self.rules)
            if row and (match := next(filter(None, matches), None)):
                yield start + match.end()
            start += len(row) + 1

    @functools.cached_property
    def _database(self) -> Database | None:
        owners = {(rule.pattern, EXACT): [0] for rule in self.rules}
        try:
            compiled = recall(list(owners), self._cache) or compile_all(list(owners), self._cache)
        except hyperscan.error:
            return None
        return Database(owners, compiled)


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

"""Find out by trial whether a regular expression can take very long on one line.

Each repeat in the expression is given a long near miss, under a limit of processor time. The limit
is a signal, so this is for the main thread only.
"""

import contextlib
import importlib
import re
import signal
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

# Python's own parser is private, and has no type stubs. Only `finishd rules test` depends on it.
_parser = importlib.import_module("re._parser")

LINE_CHARS = 2000
"""About the most of one line that a pattern sees."""
LIMIT_S = 1

_FIRST_TRY_CHARS = 500
_WORTH_A_LONGER_TRY_S = 0.004
_MANY = 8
_MOST_SPELLINGS = 8
_USUAL = "a0 A,/.:-_=x\t"
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}

Parsed = Any


class OutOfTimeError(Exception):
    pass


class NearMiss(NamedTuple):
    """A line that starts with `start`, and goes on with `filler` over and over."""

    start: str
    filler: str

    def line(self, chars: int) -> str:
        return f"{self.start}{self.filler * (chars // len(self.filler))}\x01"


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises OutOfTimeError after this much processor time, in the middle of a search too."""

    def interrupt(_signal: int, _frame: object) -> None:
        raise OutOfTimeError

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def slow_line(expression: str) -> NearMiss | None:
    """A line of `LINE_CHARS` that takes more than `LIMIT_S` to search, if one is found."""
    regex = re.compile(expression, re.ASCII)
    for miss in dict.fromkeys(_near_misses(_parser.parse(expression, re.ASCII), "")):
        try:
            with time_limit(LIMIT_S):
                started = time.thread_time()
                regex.search(miss.line(_FIRST_TRY_CHARS))
                if time.thread_time() - started > _WORTH_A_LONGER_TRY_S:
                    regex.search(miss.line(LINE_CHARS))
        except OutOfTimeError:
            return miss
    return None


def _near_misses(sequence: Parsed, start: str) -> Iterator[NearMiss]:
    for operator, value in sequence:
        if operator.name.endswith("_REPEAT") and value[1] >= _MANY:
            spellings = _spellings(value[2])
            # The text so far is a filler too: in `a.*b.*c.*d` each `.*` can swallow "abc".
            fillers = (*spellings, "".join(spellings), start)
            yield from (NearMiss(start, filler) for filler in fillers if filler)
        for inner in _parts(operator.name, value):
            yield from _near_misses(inner, start)
        start += _spellings_of_one(operator.name, value)[0]


def _parts(operator: str, value: Parsed) -> list[Parsed]:
    if operator == "BRANCH":
        return list(value[1])
    if operator == "ATOMIC_GROUP":
        return [value]
    has_one = operator.endswith("_REPEAT") or operator in ("SUBPATTERN", "ASSERT", "ASSERT_NOT")
    return [value[-1]] if has_one else []


def _spellings(sequence: Parsed) -> list[str]:
    """A few short texts that the sequence matches."""
    choices = [_spellings_of_one(operator.name, value) for operator, value in sequence]
    count = min(max(map(len, choices), default=1), _MOST_SPELLINGS)
    return ["".join(each[turn % len(each)] for each in choices) for turn in range(count)]


def _spellings_of_one(operator: str, value: Parsed) -> list[str]:
    if operator == "LITERAL":
        return [chr(value)]
    if operator == "ANY":
        return list(_USUAL[:_MOST_SPELLINGS])
    if operator == "NOT_LITERAL":
        return list(_USUAL.replace(chr(value), "")[:_MOST_SPELLINGS])
    if operator == "IN":
        return _members(value)
    if operator.startswith("ASSERT"):
        return [""]
    inner = [text for part in _parts(operator, value) for text in _spellings(part)] or [""]
    if operator.endswith("_REPEAT"):
        if value[0] == 0:
            return ["", *inner]
        return [(text * min(value[0], LINE_CHARS))[:LINE_CHARS] for text in inner]
    return inner


def _members(items: Parsed) -> list[str]:
    """A few characters of a class such as `[^\\s,]`."""
    written, named = "", ""
    for operator, value in items:
        if operator.name == "NEGATE":
            written += "^"
        elif operator.name == "CATEGORY":
            category = _CATEGORIES[value.name.rpartition("_")[2]]
            written += category.upper() if "_NOT_" in value.name else category
        else:
            low, high = value if operator.name == "RANGE" else (value, value)
            written += f"\\U{low:08x}-\\U{high:08x}"
            named += chr(low)
    members = re.findall(f"[{written}]", _USUAL + named + "!", re.ASCII)
    return list(dict.fromkeys(members))[:_MOST_SPELLINGS] or [""]

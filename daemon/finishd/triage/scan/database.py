"""Expressions compiled by Hyperscan."""

import contextlib
import functools
import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any

import hyperscan

from finishd.triage.cache import Cache

EXACT = hyperscan.HS_FLAG_MULTILINE | hyperscan.HS_FLAG_PREFILTER
"""Finds every match of a pattern, and more only where it has such things as lookarounds."""

_ONCE = hyperscan.HS_FLAG_SINGLEMATCH
# The ends of the text, characters by their number, `{,n}`, and the likes of `[:alpha:]`.
_PYTHONS_OWN = re.compile(r"\\(?:[AZNUu]|x[89a-fA-F]|[23][0-7]{2})|\{,|\[:\^?[a-z]+:\]")
_CLASS = re.compile(r"\\.|(\[\^?\]?(?:[^\]\\]|\\.)*\])", re.DOTALL)

Owners = dict[tuple[str, int], list[int]]
"""Expressions with their flags, and the indices of the patterns that each stands for."""


class Database:
    """Threads may share it."""

    def __init__(self, owners: Owners, compiled: hyperscan.Database | None = None) -> None:
        self.once = {
            index for (_, flags), some in owners.items() if flags & _ONCE for index in some
        }
        """The patterns of which not every place is reported."""
        self._expressions = list(owners)
        self._owners = list(owners.values())
        self._spare: list[hyperscan.Scratch] = []
        self._compiled = compiled or compile_all(self._expressions)

    def reporting_once(self, patterns: frozenset[int]) -> "Database":
        return Database(
            {
                (expression, flags if patterns.isdisjoint(some) else flags | _ONCE): some
                for (expression, flags), some in zip(self._expressions, self._owners, strict=True)
            }
        )

    def scan(self, data: bytes, base: int = 0, most: int = sys.maxsize) -> dict[int, list[int]]:
        """Each pattern's rising offsets. Raises hyperscan.ScanTerminated after `most` of them."""
        found: defaultdict[int, list[int]] = defaultdict(list)
        count = itertools.count()

        def note(expression: int, _start: int, end: int, _flags: int, _context: object) -> bool:
            found[expression].append(base + end)
            return next(count) >= most

        scratch = self._scratch()
        self._compiled.scan(data, note, 0, None, scratch)
        self._spare.append(scratch)
        ends: dict[int, list[int]] = {}
        for expression, offsets in found.items():
            for index in self._owners[expression]:
                ends[index] = sorted(ends[index] + offsets) if index in ends else offsets
        return ends

    def first_end(self, data: bytes | memoryview) -> int | None:
        """The offset just after the first match of any expression."""
        found: list[int] = []
        scratch = self._scratch()
        try:  # noqa: SIM105 (`suppress` takes as long as a short scan)
            self._compiled.scan(data, _note_and_stop, 0, found, scratch)  # type: ignore[type-var]
        except hyperscan.ScanTerminated:
            pass
        self._spare.append(scratch)
        return found[0] if found else None

    def _scratch(self) -> hyperscan.Scratch:
        try:
            return self._spare.pop()
        except IndexError:
            return hyperscan.Scratch(self._compiled)


def _note_and_stop(_id: int, _start: int, end: int, _flags: int, found: Any) -> bool:
    found.append(end)
    return True


def owners_of(
    patterns: Sequence[str], exactly: Container[int], literals: Callable[[int], list[str]]
) -> Owners:
    """The patterns whose indices are in `exactly`, and the literals of the others."""
    owners: Owners = {}
    for index, pattern in enumerate(patterns):
        sought = [(pattern, EXACT)] if index in exactly else map(as_literal, literals(index))
        for expression in dict.fromkeys(sought):
            owners.setdefault(expression, []).append(index)
    return owners


def as_literal(text: str) -> tuple[str, int]:
    return rf"\Q{text}\E", hyperscan.HS_FLAG_CASELESS


def is_portable(pattern: str) -> bool:
    """Whether it means to Hyperscan in a chunk what it means to Python in a line."""
    if not pattern.isascii() or _PYTHONS_OWN.search(pattern):
        return False
    negated = _CLASS.findall(pattern) if "[^" in pattern else ()
    return not any(each.startswith("[^") and _refuses_stand_in(each) for each in negated)


@functools.cache
def _refuses_stand_in(negated_class: str) -> bool:
    """A chunk has a question mark for each character that is not ASCII."""
    if "?" not in negated_class and "-" not in negated_class:
        return False
    try:
        return not re.match(negated_class, "?")
    except re.error:  # It stood in a comment.
        return True


def exact(pattern: str) -> Database | None:
    """None if Hyperscan cannot stand in for the pattern."""
    try:
        return Database({(pattern, EXACT): [0]}) if is_portable(pattern) else None
    except hyperscan.error:
        return None


def compile_all(
    expressions: Sequence[tuple[str, int]], cache: Cache | None = None
) -> hyperscan.Database:
    """Each is reported by its index. The result is left in `cache` for `recall`."""
    compiled = hyperscan.Database()
    compiled.compile(
        expressions=[expression.encode() for expression, _ in expressions],
        ids=list(range(len(expressions))),
        flags=[flags for _, flags in expressions],
    )
    if cache:
        cache.write(_source(expressions), hyperscan.dumpb(compiled))
    return compiled


def recall(
    expressions: Sequence[tuple[str, int]], cache: Cache | None
) -> hyperscan.Database | None:
    if cache and (kept := cache.read(_source(expressions))):
        # A shared home may hold one that was made for a processor with more instructions.
        with contextlib.suppress(hyperscan.error):
            return hyperscan.loadb(kept, hyperscan.HS_MODE_BLOCK)
    return None


def _source(expressions: Sequence[tuple[str, int]]) -> bytes:
    made_by = (hyperscan.__version__, os.uname().machine)  # type: ignore[attr-defined]
    return ascii((made_by, list(expressions))).encode()

"""A regular expression of which only those alternatives are compiled and run that a line can match.

Python takes milliseconds to compile a long list of alternatives, and then tries each at every
character. Few lines hold the plain text of any. Finding that out takes microseconds, and is done
once for all lines that differ only in their digits, as those of each rank and each step do.
"""

import functools
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from finishd.triage.rules.literals import Branch, shape_of
from finishd.triage.rules.studied import branches_of


class Expression:
    """Its `search` gives what that of the whole would, but for the numbers of its groups."""

    def __init__(self, pattern: str, flags: int = 0) -> None:
        self._flags = flags
        self.branches = branches_of(pattern)
        self._sieve = _Sieve(self.branches)

    def search(self, text: str, start: int = 0, end: int = sys.maxsize) -> re.Match[str] | None:
        shape, known = _known_of_text(text)
        if (regexes := known.get(self)) is None:
            regexes = known[self] = self._regexes_for(shape)
        first = None
        for regex in regexes:
            match = regex.search(text, start, end)
            if match and (first is None or match.start() < first.start()):
                first = match
        return first

    def suits(self, text: str) -> bool:
        """False if it can match no part of `text`, nor of one that differs only in its digits."""
        shape, known = _known_of_text(text)
        return bool(known[self] if self in known else self._sieve.passing(shape))

    def _regexes_for(self, shape: str) -> Sequence[re.Pattern[str]]:
        numbers = self._sieve.passing(shape)
        return (
            [_compiled(self.branches[n].pattern, self._flags) for n in numbers] if numbers else ()
        )


class Shortlist:
    """Rules' patterns, of which few suit any one line."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns

    def suiting(self, text: str) -> list[int]:
        """The rising indices of those that may match."""
        shape, known = _known_of_text(text)
        if (indices := known.get(self)) is None:
            sieve, owners = self._sieve
            indices = known[self] = sorted({owners[number] for number in sieve.passing(shape)})
        return indices

    @functools.cached_property
    def _sieve(self) -> tuple["_Sieve", list[int]]:
        each = [expression_of(pattern).branches for pattern in self._patterns]
        owners = [index for index, branches in enumerate(each) for _ in branches]
        return _Sieve([branch for branches in each for branch in branches]), owners


class _Sieve:
    def __init__(self, branches: Sequence[Branch]) -> None:
        self._further_needs = [branch.needs[1:] for branch in branches]
        self._by_first_need: defaultdict[str, list[int]] = defaultdict(list)
        for number, branch in enumerate(branches):
            for text in branch.needs[0] if branch.needs else [""]:
                self._by_first_need[text].append(number)

    def passing(self, shape: str) -> list[int]:
        """The rising numbers of the branches whose needs the shape meets."""
        numbers: list[int] = []
        for text in self._by_first_need:
            if text in shape:
                numbers += self._by_first_need[text]
        return numbers and [
            n for n in sorted(set(numbers)) if _meets(shape, self._further_needs[n])
        ]


def _meets(shape: str, needs: list[list[str]]) -> bool:
    for either in needs:
        for text in either:
            if text in shape:
                break
        else:
            return False
    return True


@functools.cache
def expression_of(pattern: str) -> Expression:
    """A rule's, to which only ASCII has letters and digits."""
    return Expression(pattern, re.ASCII)


_compiled = functools.cache(re.compile)


@functools.lru_cache(maxsize=256)
def _known_of_text(text: str) -> tuple[str, dict[object, Any]]:
    return _known_of_shape(shape_of(text))


@functools.lru_cache(maxsize=512)
def _known_of_shape(shape: str) -> tuple[str, dict[object, Any]]:
    """With what each Expression and Shortlist has found to suit it."""
    return shape, {}

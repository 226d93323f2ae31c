"""A regular expression of which only those alternatives are compiled and run that a line can match.

Python takes milliseconds to compile a long list of alternatives, and then tries each at every
character. Few lines hold the plain text of any. Finding that out takes microseconds, and is done
once for all lines that differ only in their digits, as those of each rank and each step do.
"""

import functools
import re
import sys

from finishd.triage.rules.literals import branches_of

_Regexes = tuple[re.Pattern[str], ...]


class Expression:
    """Its `search` gives what that of the whole would, but for the numbers of its groups."""

    def __init__(self, pattern: str, flags: int = 0) -> None:
        self._flags = flags
        self._branches = [
            (branch.pattern, [list(map(_shape_of, either)) for either in branch.needs])
            for branch in branches_of(pattern)
        ]
        self._firsts = tuple(
            {text: None for _, needs in self._branches for text in (needs or [[""]])[0]}
        )

    def search(self, text: str, start: int = 0, end: int = sys.maxsize) -> re.Match[str] | None:
        shape, known = _known_of_text(text)
        if (regexes := known.get(self)) is None:
            regexes = known[self] = self._possible(shape)
        first = None
        for regex in regexes:
            match = regex.search(text, start, end)
            if match and (first is None or match.start() < first.start()):
                first = match
        return first

    def _possible(self, shape: str) -> _Regexes:
        for text in self._firsts:
            if text in shape:
                break
        else:
            return ()
        possible = []
        for pattern, needs in self._branches:
            for either in needs:
                for text in either:
                    if text in shape:
                        break
                else:
                    break
            else:
                possible.append(_compiled(pattern, self._flags))
        return tuple(possible)


@functools.cache
def expression_of(pattern: str) -> Expression:
    """A rule's, to which only ASCII has letters and digits."""
    return Expression(pattern, re.ASCII)


_compiled = functools.cache(re.compile)


def _shape_of(text: str) -> str:
    return text.lower().encode("ascii", "replace").translate(None, b"0123456789").decode()


@functools.lru_cache(maxsize=256)
def _known_of_text(text: str) -> tuple[str, dict[Expression, _Regexes]]:
    return _known_of_shape(_shape_of(text))


@functools.lru_cache(maxsize=512)
def _known_of_shape(shape: str) -> tuple[str, dict[Expression, _Regexes]]:
    return shape, {}

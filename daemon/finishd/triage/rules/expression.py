"""A regular expression of which only those alternatives are compiled and run that a line can match.

Python takes milliseconds to compile a long list of alternatives, and then tries each at every
character. Few lines hold the plain text of any, and finding that out takes a microsecond.
"""

import functools
import re
import sys

from finishd.triage.rules.literals import Branch, branches_of


class Expression:
    """Its `search` gives what that of the whole would, but for the numbers of its groups."""

    def __init__(self, pattern: str, flags: int = 0) -> None:
        self._flags = flags
        self._branches = branches_of(pattern)
        self._regexes: dict[str, re.Pattern[str]] = {}
        self._firsts = tuple(
            {text: None for each in self._branches for text in (each.needs or [[""]])[0]}
        )

    def search(self, text: str, start: int = 0, end: int = sys.maxsize) -> re.Match[str] | None:
        holds = text.lower().__contains__
        if not any(map(holds, self._firsts)):
            return None
        first = None
        for branch in self._branches:
            for either in branch.needs:
                if not any(map(holds, either)):
                    break
            else:
                match = self._regex(branch).search(text, start, end)
                if match and (first is None or match.start() < first.start()):
                    first = match
        return first

    def _regex(self, branch: Branch) -> re.Pattern[str]:
        if (regex := self._regexes.get(branch.pattern)) is None:
            regex = self._regexes[branch.pattern] = re.compile(branch.pattern, self._flags)
        return regex


@functools.cache
def expression_of(pattern: str) -> Expression:
    """A rule's, to which only ASCII has letters and digits."""
    return Expression(pattern, re.ASCII)

"""Match one pattern against one line."""

import re
import time

from finishd.triage.rules.expression import expression_of
from finishd.triage.scan.database import Database, exact

_LONG_LINE_CHARS = 300
_SLOW_S = 0.003


class Matcher:
    """Python's regular expressions, compiled when first needed, and kept from running away.

    Once a pattern has been slow to reject a long line, Hyperscan, which never backtracks, looks at
    long lines first.
    """

    def __init__(self) -> None:
        self._guards: dict[str, Database | None] = {}

    def search(self, pattern: str, text: str) -> re.Match[str] | None:
        regex = expression_of(pattern)
        if len(text) < _LONG_LINE_CHARS:
            return regex.search(text)
        if (guard := self._guards.get(pattern)) and not guard.scan(text.encode("ascii", "replace")):
            return None
        started = time.thread_time()
        match = regex.search(text)
        if not match and time.thread_time() - started > _SLOW_S and pattern not in self._guards:
            self._guards[pattern] = exact(pattern)
        return match

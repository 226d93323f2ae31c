"""Keep what one user or one log does from flooding our own log."""

import time
from collections import Counter
from collections.abc import Hashable

import structlog

log = structlog.get_logger()

_LINES = 100
_PERIOD_S = 3600


class Quiet:
    """Lets through a hundred lines an hour for each event and culprit."""

    def __init__(self) -> None:
        self._said: Counter[tuple[str, Hashable]] = Counter()
        self._until = 0.0

    def allows(self, event: str, culprit: Hashable) -> bool:
        if (now := time.monotonic()) > self._until:
            self._said.clear()
            self._until = now + _PERIOD_S
        self._said[event, culprit] += 1
        said = self._said[event, culprit]
        if said == _LINES + 1:
            log.warning("lines_left_out", like=event, of=culprit, see="finishd status")
        return said <= _LINES

"""The one way to bear a scheduler, or its accounting, that does not answer."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

import structlog

from finishd.backoff import Backoff
from finishd.errors import SchedulerUnavailableError

log = structlog.get_logger()

Answer = TypeVar("Answer")

_LONGEST_REST_S = 60
_MOST_DOUBLINGS = 10


class Gateway:
    """Keeps track of one service's outages, and logs when each begins and ends.

    A caller that can do without an answer uses `ask`. One that needs it tries again in its own
    time, and reports each try with `failed` or `answered`.
    """

    def __init__(self, service: str, effect: str, **fields: str) -> None:
        """The log's lines are `SERVICE_unavailable` and `SERVICE_available`, with these fields."""
        self.problem: str | None = None
        """Why the last try failed."""
        self._service, self._effect, self._fields = service, effect, fields
        self._failures = 0
        self._began_at = self._failed_at = self._rests_until = 0.0

    def ask(self, question: Callable[[], Answer]) -> Answer | None:
        """None if the service does not answer, or is being left alone after it did not."""
        asked_at = time.monotonic()
        if asked_at < self._rests_until:
            return None
        try:
            answer = question()
        except SchedulerUnavailableError as error:
            self.failed(error)
            # The rest goes by what the try cost: a timeout holds the caller up, a refusal does not.
            rests = Backoff(2 * (self._failed_at - asked_at), _LONGEST_REST_S)
            rest_s = rests.pause_s(min(self._failures, _MOST_DOUBLINGS))
            self._rests_until = self._failed_at + rest_s
            return None
        self.answered()
        return answer

    def failed(self, error: SchedulerUnavailableError, longest_gap_s: float = math.inf) -> float:
        """How long the outage has lasted. After a longer gap between tries it counts as new."""
        now = time.monotonic()
        if not self._failures or now - self._failed_at > longest_gap_s:
            self._failures, self._began_at = 0, now
            event = f"{self._service}_unavailable"
            log.warning(event, **self._fields, problem=str(error), effect=self._effect)
        self._failures += 1
        self.problem, self._failed_at = str(error), now
        return now - self._began_at

    def answered(self) -> None:
        if self._failures:
            log.info(f"{self._service}_available", **self._fields)
        self.problem, self._failures = None, 0

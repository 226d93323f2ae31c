"""Find the incidents among old endings, as if each had just happened."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.ending import Ending
from finishd.model.incident import IncidentKind
from finishd.model.message import RevisedMessage, verdict_message
from finishd.model.verdict import JobVerdict, RevisedVerdict
from finishd.stages.incidents.tracker import Tracker
from finishd.store import incidents, messages
from finishd.store.database import Store

_STEP = timedelta(seconds=10)
"""How often time is noticed while an outage is open, which it is for minutes after its end."""
_LONG_STEP = timedelta(minutes=10)
_NO_DETAILS: dict[str, object] = {}


@contextmanager
def scratch_store() -> Iterator[Store]:
    """In one transaction, so that nothing waits for the disk."""
    with (
        tempfile.TemporaryDirectory(prefix="finishd-past-") as folder,
        Store(Path(folder)) as store,
        store.transaction(),
    ):
        yield store


def slim(completion: Ending) -> Ending:
    """Without what the search does not look at, since a log has millions of them."""
    return replace(completion, name=None, workdir=None, details=_NO_DETAILS)


class Past:
    """Takes verdicts in the order of their endings, and lets time pass between them."""

    def __init__(self, store: Store, config: Config, completions: Iterable[Ending]) -> None:
        self._store = store
        self._tracker = Tracker(store, config)
        self._completions = deque(sorted(completions, key=attrgetter("ended_at")))
        self._ticked_at: datetime | None = None
        self._step: timedelta | None = None
        """None while no incident is open."""

    def consider(self, verdict: JobVerdict) -> list[RevisedVerdict]:
        """The verdicts that this one has overturned, of which it may be one."""
        now = verdict.ending.ended_at
        self._pass_time(now)
        messages.add(self._store, [verdict_message(verdict, now)])
        seq = messages.last_seq(self._store)
        self._tracker.consider([verdict], now)
        revised = []
        while page := messages.after(self._store, seq):
            seq = page[-1][0]
            revised += [each.data for _, each in page if isinstance(each, RevisedMessage)]
            self._ticked_at, self._step = now, _STEP
        return revised

    def finish(self) -> None:
        """An incident stays open if the log ends before it does."""
        if self._completions:
            self._pass_time(self._completions[-1].ended_at)

    def _pass_time(self, until: datetime) -> None:
        while self._step and self._ticked_at and (now := self._ticked_at + self._step) < until:
            self._complete(now)
            self._tracker.tick(now)
            kinds = {each.kind for each in incidents.still_open(self._store)}
            self._step = _STEP if IncidentKind.OUTAGE in kinds else _LONG_STEP if kinds else None
            self._ticked_at = now
        self._complete(until)

    def _complete(self, until: datetime) -> None:
        if self._completions and self._completions[0].ended_at <= until:
            self._tracker.remember(self._completed_by(until))

    def _completed_by(self, until: datetime) -> Iterator[Ending]:
        while self._completions and self._completions[0].ended_at <= until:
            yield self._completions.popleft()

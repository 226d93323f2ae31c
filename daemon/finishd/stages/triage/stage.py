"""The stage that gives each stored ending its verdict."""

from collections import Counter
from collections.abc import Hashable
from datetime import UTC, datetime

from finishd.config.settings import Config
from finishd.model.ending import Ending
from finishd.model.health import Health
from finishd.model.message import FinishedMessage, decode, verdict_message
from finishd.model.verdict import JobVerdict
from finishd.stages.stage import Stage
from finishd.stages.triage.pipeline import SHARE, WINDOW, Pipeline, group_of, is_recent
from finishd.stages.triage.stopped import with_stalls
from finishd.store import messages, work
from finishd.store.database import Queue, Store
from finishd.store.work import Work

_PAGE = 1000
_USERS_SHARE = WINDOW + 10 * SHARE
"""Even with the whole window and many arrays, one user leaves room for the others."""


class TriageStage(Stage):
    """Work stays in the store until its verdict is committed, so a crash only repeats a reading.

    Endings are taken in order. While a backlog fills the window, a second cursor runs ahead and
    lets in those of other users and arrays, so that they do not wait for it.
    """

    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("triage", store.arrived[Queue.TRIAGE])
        self._store = store
        self._pipeline: Pipeline[Work] = Pipeline(config, self.wake)
        self._in_flight: dict[int, tuple[Hashable, Hashable]] = {}
        self._shares: Counter[Hashable] = Counter()
        """The endings in flight of each user, and of each group."""
        self._verdicts: list[tuple[Work, JobVerdict]] = []
        self._taken_seq = 0
        self._scanned_seq = 0

    def step(self) -> float:
        self._verdicts = self._verdicts or self._pipeline.take(_PAGE)
        committed = self._commit()
        room = WINDOW - self._pipeline.load
        more = self._take_in_order(room) if room >= WINDOW // 2 else self._take_out_of_turn()
        return 0 if more or committed == _PAGE else 1

    def idle(self) -> bool:
        return not work.any_left(self._store, Queue.TRIAGE)

    def health(self) -> Health:
        return self._pipeline.health()

    def reload(self, config: Config) -> None:
        self._pipeline.reload(config)

    def close(self) -> None:
        self._pipeline.close()
        self._verdicts += self._pipeline.take(WINDOW)
        self._commit()

    def _commit(self) -> int:
        verdicts = self._verdicts
        if verdicts:
            now = datetime.now(UTC)
            with self._store.transaction():
                final = with_stalls(self._store, [verdict for _, verdict in verdicts])
                messages.add(self._store, [verdict_message(each, now) for each in final])
                work.finish(self._store, Queue.TRIAGE, [item for item, _ in verdicts])
            self._shares -= Counter(
                key for item, _ in verdicts for key in self._in_flight.pop(item.seq)
            )
            self._verdicts = []
        return len(verdicts)

    def _take_in_order(self, room: int) -> bool:
        page = work.fresh(self._store, Queue.TRIAGE, self._taken_seq, room)
        taken = self._new(page)
        self._shares.update(key for _, ending in taken for key in _sharers(ending))
        self._start(taken)
        self._taken_seq = page[-1].seq if page else self._taken_seq
        return len(page) == room

    def _take_out_of_turn(self) -> bool:
        after_seq = max(self._taken_seq, self._scanned_seq)
        page = work.fresh(self._store, Queue.TRIAGE, after_seq, _PAGE)
        room = 2 * WINDOW - self._pipeline.load
        taken: list[tuple[Work, Ending]] = []
        for item, ending in self._new(page):
            # An old backlog of many users must leave room for what has just failed.
            kept_free = 0 if is_recent(ending) else WINDOW // 2
            user, group = _sharers(ending)
            within_share = self._shares[group] < SHARE and self._shares[user] < _USERS_SHARE
            if len(taken) < room - kept_free and within_share:
                self._shares.update((user, group))
                taken.append((item, ending))
        self._start(taken)
        self._scanned_seq = page[-1].seq if page else after_seq
        return len(page) == _PAGE

    def _new(self, page: list[Work]) -> list[tuple[Work, Ending]]:
        return [(item, _ending(item)) for item in page if item.seq not in self._in_flight]

    def _start(self, taken: list[tuple[Work, Ending]]) -> None:
        self._in_flight.update((item.seq, _sharers(ending)) for item, ending in taken)
        self._pipeline.submit(taken)


def _sharers(ending: Ending) -> tuple[Hashable, Hashable]:
    return ending.user, group_of(ending)


def _ending(item: Work) -> Ending:
    message = decode(item.body)
    assert isinstance(message, FinishedMessage)
    return message.data

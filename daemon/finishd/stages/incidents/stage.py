"""Feed the tracker from the store. What it keeps in memory is read back after a restart."""

import time
from datetime import UTC, datetime

from finishd.config.settings import Config
from finishd.model.health import Health
from finishd.model.incident import IncidentKind
from finishd.model.message import VerdictMessage, decode
from finishd.policy.recent import KEEP_S, MOST_ATTEMPTS
from finishd.stages.incidents.tracker import Tracker
from finishd.stages.stage import Stage
from finishd.store import incidents, messages, recent, work
from finishd.store.database import Queue, Store

_BATCH = 1000
_TICK_S = 1
_COMPLETIONS_A_SECOND = 200
"""Completions only serve for comparison, so of a flood a sample will do."""
_AHEAD_S = 300
"""How far a scheduler's clock may be ahead of this host's."""


class IncidentStage(Stage):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("incidents", store.arrived[Queue.INCIDENTS])
        self._store = store
        self._seen_seq = 0
        self._sampled_at = self._ticked_at = 0.0
        self._outages: tuple[str, ...] = ()
        self.reload(config)

    def reload(self, config: Config) -> None:
        self._config = config
        self._tracker: Tracker | None = None

    def idle(self) -> bool:
        return not work.any_left(self._store, Queue.INCIDENTS)

    def health(self) -> Health:
        return Health(outages=self._outages)

    def step(self) -> float:
        # A step that fails leaves its memory ahead of the store, so the next starts afresh.
        tracker, self._tracker = self._tracker or self._recall(), None
        batch = work.fresh(self._store, Queue.INCIDENTS, 0, _BATCH)
        self._sample_completions(tracker)
        now = datetime.now(UTC)
        fresh = [
            message.data
            for message in (decode(item.body) for item in batch)
            if isinstance(message, VerdictMessage)
            and -_AHEAD_S
            <= (now - message.data.ending.ended_at).total_seconds()
            <= self._config.restart.max_age_s
        ]
        ticks = time.monotonic() - self._ticked_at >= _TICK_S
        if batch or ticks:
            with self._store.transaction():
                tracker.consider(fresh, now)
                work.finish(self._store, Queue.INCIDENTS, batch)
                if len(batch) < _BATCH:
                    tracker.tick(now)
                    self._ticked_at = time.monotonic()
                    outages = incidents.still_open(self._store, IncidentKind.OUTAGE)
                    self._outages = tuple(each.incident_id for each in outages)
                if batch:
                    # The restart stage holds each verdict back until it has been seen here.
                    self._store.woken.add(Queue.RESTART)
        self._tracker = tracker
        return 0 if batch else _TICK_S

    def _recall(self) -> Tracker:
        tracker, now = Tracker(self._store, self._config), time.time()
        self._seen_seq, self._sampled_at = messages.last_seq(self._store), time.monotonic()
        tracker.remember(recent.attempts(self._store, now - KEEP_S, now + _AHEAD_S, MOST_ATTEMPTS))
        return tracker

    def _sample_completions(self, tracker: Tracker) -> None:
        most = int((time.monotonic() - self._sampled_at) * _COMPLETIONS_A_SECOND)
        last_seq, now = messages.last_seq(self._store), time.time()
        if most >= _COMPLETIONS_A_SECOND // 10 and last_seq > self._seen_seq:
            period = now - KEEP_S, now + _AHEAD_S
            tracker.remember(recent.completions(self._store, self._seen_seq, *period, most))
            self._seen_seq, self._sampled_at = last_seq, time.monotonic()

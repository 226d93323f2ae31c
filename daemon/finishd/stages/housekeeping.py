"""The stage that does all the forgetting."""

import os
import time

import structlog

from finishd.config.settings import Config
from finishd.follow.pattern import Pattern
from finishd.model.ending import Scheduler
from finishd.schedulers import SCHEDULERS
from finishd.stages.stage import Stage
from finishd.store import (
    incidents,
    kernel_faults,
    news,
    nodes,
    outbox,
    past_attempts,
    plans,
    positions,
    stops,
    waits,
    watched,
)
from finishd.store.database import Store
from finishd.store.retention import prune

log = structlog.get_logger()

_GIVE_UP_AFTER_S = 180 * 86400
"""For a job that never ended, and for a log that has not come back."""
_FORGET_EVERY_S = 3600
_ENDING_COMES_WITHIN_S = 86400


class Housekeeping(Stage):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("housekeeping")
        self._store = store
        self._config = config
        self._pruned_to: int | None = 0
        self._forget_at = 0.0

    def step(self) -> float:
        retention_s = self._config.retention_days * 86400
        cutoff = time.time() - retention_s
        if time.monotonic() >= self._forget_at:
            self._forget(cutoff)
            self._forget_at = time.monotonic() + min(_FORGET_EVERY_S, retention_s)
        self._pruned_to = prune(self._store, cutoff, self._pruned_to or 0)
        return min(600, retention_s) if self._pruned_to is None else 0.01

    def idle(self) -> bool:
        return self._pruned_to is None

    def reload(self, config: Config) -> None:
        self._config = config

    def _forget(self, cutoff: float) -> None:
        """How far a file was read is kept for as long as the file is there."""
        store, long_ago = self._store, time.time() - _GIVE_UP_AFTER_S
        patterns = (Pattern(text) for each in Scheduler for text in self._config.of(each).logs)
        globs = [pattern for pattern in patterns if not pattern.named]

        def left_a_glob(log: str) -> bool:
            return any(glob.matches(log) for glob in globs) and not os.path.lexists(log)

        past_attempts.prune(store, cutoff)
        plans.prune(store, cutoff)
        incidents.prune(store, cutoff)
        nodes.prune(store)
        kernel_faults.prune(store, cutoff)
        waits.prune(store, cutoff)
        news.prune(store, cutoff)
        if dropped := outbox.prune(store, cutoff):
            log.error("notices_given_up", notices=dropped, problem="older than retention_days")
        watched.prune(store, cutoff)
        stops.prune(store, max(cutoff, time.time() - _ENDING_COMES_WITHIN_S))
        ended_keys = (key for plugin in SCHEDULERS.values() for key in plugin.notes_on_ended_jobs)
        positions.forget_jobs(store, cutoff, long_ago, ended_keys)
        positions.forget_output_files(store, cutoff, lambda path: not os.path.lexists(path))
        positions.forget_logs(store, long_ago, left_a_glob)

"""The stage that does all the forgetting."""

import os
import time

from finishd.config.settings import Config
from finishd.follow.pattern import Pattern
from finishd.model.ending import Scheduler
from finishd.stages.ingest import twins as overlap
from finishd.stages.ingest.sink import MARKS, READER
from finishd.stages.stage import Loop
from finishd.store import notes, past_attempts, plans
from finishd.store.database import Store
from finishd.store.notes import StoredNotes
from finishd.store.retention import prune

_GIVE_UP_AFTER_S = 180 * 86400
"""For a job that never ended, and for a log that has not come back."""
_FORGET_EVERY_S = 3600


class Housekeeping(Loop):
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
            self._forget_jobs(cutoff)
            self._forget_files(cutoff)
            self._forget_at = time.monotonic() + min(_FORGET_EVERY_S, retention_s)
        self._pruned_to = prune(self._store, cutoff, self._pruned_to or 0)
        return min(600, retention_s) if self._pruned_to is None else 0.01

    def idle(self) -> bool:
        return self._pruned_to is None

    def reload(self, config: Config) -> None:
        self._config = config

    def _forget_jobs(self, cutoff: float) -> None:
        past_attempts.prune(self._store, cutoff)
        plans.prune(self._store, cutoff)
        StoredNotes(self._store, overlap.SCOPE).forget_before(cutoff)
        notes.forget_before(self._store, READER, cutoff, key_prefix="derived:")
        notes.forget_before(self._store, READER, time.time() - _GIVE_UP_AFTER_S)

    def _forget_files(self, cutoff: float) -> None:
        """How far a file was read is kept for as long as the file is there."""
        tracks = StoredNotes(self._store, "output")
        gone = [path for path in tracks.keys_before(cutoff) if not os.path.lexists(path)]
        with self._store.transaction():
            for path in gone:
                del tracks[path]
        patterns = (Pattern(text) for each in Scheduler for text in self._config.of(each).logs)
        globs = [pattern for pattern in patterns if not pattern.named]
        long_ago = time.time() - _GIVE_UP_AFTER_S
        for scope in notes.scopes_before(self._store, MARKS, long_ago):
            path = scope.removeprefix(MARKS)
            if any(glob.matches(path) for glob in globs) and not os.path.lexists(path):
                StoredNotes(self._store, scope).forget_before(long_ago)

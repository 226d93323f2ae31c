"""The logs that globs find, where those are users' files. So reader processes open them.

A log has at most one turn under way, so the marks and notes that the process reads from the store
are the ones that its answer changes.
"""

import os
import sqlite3
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import structlog

from finishd.backoff import Backoff
from finishd.config.settings import Config
from finishd.files.names import path_text
from finishd.files.pool import Pool, Task, Unanswered
from finishd.follow.log import Memory
from finishd.model.ending import Scheduler
from finishd.stages.ingest.chunks import Chunk
from finishd.stages.ingest.problems import Problems, cannot_read
from finishd.stages.ingest.sink import StoreSink
from finishd.stages.ingest.user_logs.wire import (
    Change,
    Gap,
    Marked,
    Request,
    Setup,
    Turn,
    Withdrawn,
)
from finishd.store.database import Store

logger = structlog.get_logger()

_UNDER_WAY_OF_A_USER = 64
"""This bounds the answers that wait in memory, and those that another user's must wait behind."""
_STORING_S = 0.05
_BACKOFF = Backoff(first_s=0.5, longest_s=60)


@dataclass(slots=True)
class UserLog:
    """A log that is being read, or needs another look even if no file changes."""

    path: str
    uid: int
    memory: Memory | None = None
    unread_bytes: int = 0
    unsettled: bool = False
    queued: bool = False
    """It waits for its turn, or is having it."""
    stale: bool = False
    """It has changed since its turn began."""
    idle_turns: int = 0
    due_at: float = 0


class UserLogs:
    def __init__(
        self,
        store: Store,
        config: Config,
        scheduler: Scheduler,
        *,
        sink_for: Callable[[str, int], StoreSink],
        archives_of: Callable[[str], Sequence[str]],
        problems: Problems,
        wake: threading.Event,
    ) -> None:
        self.logs: dict[str, UserLog] = {}
        self._store, self._problems, self._wake = store, problems, wake
        self._sink_for, self._archives_of = sink_for, archives_of
        self._waiting: defaultdict[int, deque[UserLog]] = defaultdict(deque)
        self._under_way: Counter[int] = Counter()
        self._answers: deque[tuple[UserLog, Turn]] = deque()
        setup = Setup(
            state_dir=os.fsencode(store.path.parent.absolute()),
            scheduler=scheduler,
            cluster=config.of(scheduler).cluster,
            timezone=config.timezone,
        )
        module = "finishd.stages.ingest.user_logs.child"
        self._pool = Pool(module, Turn, setup, config.triage, kept_ready=0)

    def changed(self, paths: Iterable[str]) -> None:
        for path in paths:
            if (log := self.logs.get(path)) is None:
                log = self.logs[path] = UserLog(path, self._owner_of(path))
            log.stale = True
            self._queue(log)

    def look_again(self) -> None:
        now = time.monotonic()
        for log in self.logs.values():
            if log.due_at <= now:
                self._queue(log)

    def step(self) -> bool:
        """Store some answers and hand out turns. Says whether more answers are there."""
        try:
            if self._answers:
                self._store_answers()
        finally:
            self._hand_out()
        return bool(self._answers)

    def settled(self) -> bool:
        """Whether each log has been read to its end, or has failed."""
        failed = self._problems.of
        return not any(
            log.unsettled or (log.queued and path not in failed) for path, log in self.logs.items()
        )

    def close(self) -> None:
        self._pool.close()

    def _owner_of(self, path: str) -> int:
        for each in (path, *self._archives_of(path)[:1], os.path.split(path)[0]):
            try:
                return os.lstat(each).st_uid
            except OSError:
                continue
        return -1

    def _queue(self, log: UserLog) -> None:
        if not log.queued:
            log.queued = True
            self._waiting[log.uid].append(log)

    def _hand_out(self) -> None:
        tasks: list[Task[Turn]] = []
        for uid, line in list(self._waiting.items()):
            while line and self._under_way[uid] < _UNDER_WAY_OF_A_USER:
                log = line.popleft()
                log.stale = False
                self._under_way[uid] += 1
                archives = list(map(os.fsencode, self._archives_of(log.path)))
                request = Request(path=os.fsencode(log.path), archives=archives, memory=log.memory)
                done = partial(self._answered, log)
                tasks.append(Task(uid, None, [path_text(log.path)], request, done))
            if not line:
                del self._waiting[uid]
        if tasks:
            self._pool.submit(tasks)

    def _answered(self, log: UserLog, answer: Turn | Unanswered) -> None:
        if isinstance(answer, Unanswered):
            answer = Turn(problem=f"cannot read {log.path}: {answer.reason}")
        self._answers.append((log, answer))
        self._wake.set()

    def _store_answers(self) -> None:
        """Many in one transaction. If the store fails, they stay for the next step."""
        until, count = time.monotonic() + _STORING_S, 0
        answers = list(self._answers.copy())
        writes = any(turn.changes for _, turn in answers)
        try:
            with self._store.transaction() if writes else nullcontext():
                while count < len(answers) and (not count or time.monotonic() < until):
                    log, turn = answers[count]
                    _apply(self._sink_for(log.path, log.uid), turn.changes)
                    count += 1
        except sqlite3.Error:
            raise
        except Exception as error:
            # Whatever a user has put in one log, the others must not wait for it.
            if self._problems.of.get(log.path) is None:
                logger.exception("log_not_understood", file=path_text(log.path))
            self._answers[count] = log, Turn(problem=cannot_read(log.path, error))
            return
        for _ in range(count):
            self._end_turn(*self._answers.popleft())

    def _end_turn(self, log: UserLog, turn: Turn) -> None:
        self._under_way[log.uid] -= 1
        log.queued, log.memory = False, turn.memory or log.memory
        log.unread_bytes, log.unsettled = turn.unread_bytes, turn.unsettled or turn.unfinished
        self._problems.note(log.path, turn.problem, log.uid)
        # A log that stays unreadable, or keeps its hole, is looked at less and less often.
        restless = log.unsettled or turn.changes
        log.idle_turns = 0 if restless else log.idle_turns + 1
        log.due_at = time.monotonic() + _BACKOFF.pause_s(log.idle_turns)
        if turn.unfinished or log.stale:
            self._queue(log)
        elif not (turn.watchful or turn.problem):
            del self.logs[log.path]


def _apply(sink: StoreSink, changes: Iterable[Change]) -> None:
    for change in changes:
        match change:
            case Chunk():
                sink.keep(change)
            case Marked():
                sink.save_mark(change.key, change.mark)
            case Gap():
                sink.report_gap(os.fsdecode(change.file), change.offset, change.reason)
            case Withdrawn():
                sink.withdraw(os.fsdecode(change.file), change.first, change.last, change.since)

"""The stage that follows one scheduler's logs."""

import os
import sqlite3
import time
from collections.abc import Generator, Iterable, Sequence

import structlog

from finishd.config.settings import Config
from finishd.files.names import path_text
from finishd.follow.log import FollowedLog
from finishd.follow.pattern import Pattern
from finishd.follow.rotation import log_of
from finishd.follow.sweep import Sweep
from finishd.follow.watch import Watcher
from finishd.model.ending import Scheduler
from finishd.model.health import Health, SourceHealth
from finishd.schedulers import SCHEDULERS, make_reader
from finishd.stages.ingest.problems import Problems, cannot_read, glob_health
from finishd.stages.ingest.quiet import Quiet
from finishd.stages.ingest.sink import StoreSink
from finishd.stages.ingest.user_logs.turns import UserLog, UserLogs
from finishd.stages.stage import Stage
from finishd.store.database import Store

log = structlog.get_logger()

_MAX_OPEN = 16


class LogSource(Stage):
    """Logs take turns, a chunk each, so that one backlog does not hold up the others.

    The administrator's logs are read on this thread, and those of users by `UserLogs`.
    """

    def __init__(self, store: Store, config: Config, scheduler: Scheduler) -> None:
        super().__init__(f"follow-{scheduler}")
        self._health = Health()
        self._store = store
        self._scheduler = scheduler
        self._watcher = Watcher(self._log_at, self.wake)
        self._named: dict[str, Pattern] = {}
        self._targets: dict[str, str] = {}
        self._sweeps: list[Sweep] = []
        self._logs: dict[str, FollowedLog] = {}
        self._waiting: dict[str, bool] = {}
        """Logs that are due for a pass, and whether a quick one will do."""
        self._passes: dict[str, Generator[None, None, None]] = {}
        self._quiet = Quiet()
        self._problems = Problems(self._quiet)
        self._users: UserLogs | None = None
        self._sweep_at = 0.0
        self._idle = False
        self.reload(config)

    def reload(self, config: Config) -> None:
        section = config.of(self._scheduler)
        self._interval_s = config.sweep_interval_s
        legacy = config.amqp.legacy_finish and config.amqp.enabled
        self._reader = make_reader(
            self._scheduler, cluster=section.cluster, zone=config.zone, legacy=legacy
        )
        self._drop_all()
        self._patterns = [Pattern(text) for text in section.logs]
        self._named = {pattern.path: pattern for pattern in self._patterns if pattern.named}
        of_users = SCHEDULERS[self._scheduler].users_write_logs
        self._sweeps = [
            Sweep(p, rotated=True, infix=not of_users) for p in self._patterns if not p.named
        ]
        if of_users and self._sweeps:
            self._users = UserLogs(
                self._store,
                config,
                self._scheduler,
                sink_for=self._sink_for,
                archives_of=self._archives_of,
                problems=self._problems,
                wake=self.wake,
            )
        self._waiting = {}
        self._sweep_at = 0.0

    def step(self) -> float:
        if time.monotonic() >= self._sweep_at:
            self._sweep()
        self._enqueue(self._watcher.take(), quick=True)
        self._start_passes()
        for path in list(self._passes):
            self._advance(path)
        if (self._users and self._users.step()) or self._passes or self._waiting:
            return 0
        if not self._idle and self._settled():
            self._describe()
            self._idle = True
        return self._sweep_at - time.monotonic()

    def idle(self) -> bool:
        return self._idle

    def health(self) -> Health:
        return self._health

    def close(self) -> None:
        self._watcher.close()
        self._drop_all()

    def _settled(self) -> bool:
        ours = not any(each.unsettled for each in self._logs.values())
        return ours and (self._users is None or self._users.settled())

    def _enqueue(self, paths: Sequence[str], *, quick: bool) -> None:
        if self._users:
            self._users.changed(path for path in paths if path not in self._named)
            paths = [path for path in paths if path in self._named]
        for path in paths:
            self._waiting[path] = quick and self._waiting.get(path, True)

    def _sink_for(self, path: str, owner: int | None = None) -> StoreSink:
        return StoreSink(
            self._store, path, self._scheduler, self._reader, quiet=self._quiet, owner=owner
        )

    def _archives_of(self, path: str) -> Sequence[str]:
        return next((each.archives[path] for each in self._sweeps if path in each.archives), ())

    def _log_at(self, path: str) -> str | None:
        for target in (path, log_of(path)):
            if named := self._targets.get(target):
                return named
        return next((found for each in self._sweeps if (found := each.log_at(path))), None)

    def _sweep(self) -> None:
        self._describe()
        self._targets = {os.path.realpath(path): path for path in self._named}
        self._watcher.arm(self._patterns)
        self._enqueue([*self._named, *self._logs], quick=False)
        for sweep in self._sweeps:
            self._enqueue(sweep.changed(self._interval_s), quick=False)
            self._problems.note(sweep.pattern.text, sweep.pattern.problem, sweep.pattern.text)
        if self._users:
            self._users.look_again()
        self._sweep_at = time.monotonic() + self._interval_s

    def _start_passes(self) -> None:
        starting: list[str] = []
        for path in self._waiting:
            if len(starting) + len(self._passes) >= _MAX_OPEN:
                break
            if path not in self._passes:
                starting.append(path)
        for path in starting:
            if path not in self._logs:
                sink = self._sink_for(path)
                self._logs[path] = FollowedLog(path, sink.marks(), sink, named=path in self._named)
            archives = self._archives_of(path)
            self._passes[path] = self._logs[path].read(archives, quick=self._waiting.pop(path))

    def _advance(self, path: str) -> None:
        followed = self._logs[path]
        try:
            next(self._passes[path])
            return
        except StopIteration:
            pass
        except OSError as error:
            followed.problem = cannot_read(path, error)
        except sqlite3.Error:
            del self._passes[path]
            self._waiting[path] = False
            raise
        except Exception as error:
            # Whatever a user has put in one log, the others must not wait for it.
            followed.problem = cannot_read(path, error)
            if path_text(followed.problem) != self._problems.of.get(path):
                log.exception("log_not_understood", file=path_text(path))
        del self._passes[path]
        missing = f"{path} does not exist" if followed.named and not followed.exists else None
        self._problems.note(path, followed.problem or missing)
        if not followed.watchful:
            self._drop(path)

    def _drop_all(self) -> None:
        for path in list(self._logs):
            self._drop(path)
        if self._users:
            self._users.close()
            self._users = None
        self._problems.of.clear()

    def _drop(self, path: str) -> None:
        if under_way := self._passes.pop(path, None):
            under_way.close()
        self._problems.note(path, None)
        self._logs.pop(path).close()

    def _describe(self) -> None:
        self._health = Health(sources=tuple(map(self._health_of, self._patterns)))

    def _health_of(self, pattern: Pattern) -> SourceHealth:
        source = path_text(pattern.text)
        if pattern.named:
            named = self._logs.get(pattern.path)
            files, unread = (int(named.exists), named.unread_bytes) if named else (0, 0)
            return SourceHealth(
                scheduler=self._scheduler,
                kind="log",
                source=source,
                files=files,
                unread_bytes=unread,
                problem=self._problems.of.get(pattern.path),
            )
        sweep = next(each for each in self._sweeps if each.pattern is pattern)
        logs: Iterable[FollowedLog | UserLog] = [
            *self._logs.values(),
            *(self._users.logs.values() if self._users else ()),
        ]
        unread = sum(each.unread_bytes for each in logs if each.path in sweep.known)
        return glob_health(self._scheduler, "log", sweep, self._problems, unread)

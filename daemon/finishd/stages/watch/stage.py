"""List the running jobs, and have each looked at when that is due."""

import heapq
import math
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import structlog

from finishd.config.settings import Config
from finishd.files.access import own_name
from finishd.files.pool import Pool, Task, Unanswered
from finishd.model.ending import Scheduler
from finishd.model.health import Health
from finishd.schedulers import SCHEDULERS
from finishd.stages.readers import Access
from finishd.stages.stage import Stage
from finishd.stages.watch.child import Look, Setup
from finishd.stages.watch.cluster import Cluster
from finishd.stages.watch.job import Watched
from finishd.stages.watch.look import blind
from finishd.stages.watch.trail import Trail
from finishd.store.database import Store
from finishd.triage.rules.load import load_rules

log = structlog.get_logger()

_READER = "finishd.stages.watch.child"
_TICK_S = 1
_LEAST_A_TICK = 200
_JUMP_S = 2


class _Limits(NamedTuple):
    """One process reads thousands of jobs' new bytes. The pool adds more while files hang."""

    read_timeout_s: float
    readers: int = 1


class _Answer(NamedTuple):
    job: Watched
    turn: object
    reply: Trail | Unanswered


class WatchStage(Stage):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("watch")
        self._store = store
        self._clusters: dict[Scheduler, Cluster] = {}
        self._answers: deque[_Answer] = deque()
        self._awaited = 0
        self._clock_ahead_s = time.time() - time.monotonic()
        self._pool: Pool[Trail] | None = None
        """Started when the first job is looked at."""
        self._seen_all = False
        self.reload(config)

    def reload(self, config: Config) -> None:
        setup = Setup(load_rules(config.triage.rules_path), Access.of(config), config.watch)
        limits = _Limits(config.triage.read_timeout_s)
        self._config, self._reading = config, (setup, limits)
        if self._pool:
            self._pool.reload(setup, limits)
        old, self._clusters = self._clusters, {}
        for name, plugin in SCHEDULERS.items():
            if config.of(name).has_source and (lister := plugin.lister(config)):
                cluster = old.get(name) or Cluster(self._store, name, lister)
                cluster.lister = lister
                self._clusters[name] = cluster

    def step(self) -> float:
        try:
            return self._step()
        except BaseException:
            # Its memory may be ahead of the store, so the next step starts from what was stored.
            self._clusters = {
                name: Cluster(self._store, name, each.lister)
                for name, each in self._clusters.items()
            }
            raise

    def idle(self) -> bool:
        return self._seen_all

    def health(self) -> Health:
        problems = (each.gateway.problem for each in list(self._clusters.values()))
        problem = next(filter(None, problems), None)
        return Health(warning=problem and f"running jobs are not watched: {problem}")

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _step(self) -> float:
        watch = self._config.watch
        self._notice_jump()
        self._settle(list(self._answered()))
        for name, cluster in self._clusters.items():
            if time.monotonic() >= cluster.list_at:
                cluster.list_jobs(
                    watch, own_name() if self._config.of(name).own_jobs_only else None
                )
        now = time.monotonic()
        listed = [each for each in self._clusters.values() if each.is_listed(watch)]
        free = [job for each in listed for job in each.jobs.values() if job.turn is None]
        due = [job for job in free if job.due_at <= now]
        # Spread over the interval, a large cluster's looks hold up nothing else.
        most = max(_LEAST_A_TICK, math.ceil(1.5 * len(free) * _TICK_S / watch.interval_s))
        self._look_at(heapq.nsmallest(most, due, key=lambda job: (not job.asked, job.due_at)))
        self._seen_all |= not due and not self._awaited and not self._answers
        times = [job.due_at for job in free if job.due_at > now]
        next_at = min(
            *times, *(each.list_at for each in self._clusters.values()), now + 60, math.inf
        )
        soonest_s = min(_TICK_S, watch.interval_s) if len(free) > _LEAST_A_TICK else 0.05
        return _TICK_S if self._awaited or len(due) > most else max(soonest_s, next_at - now)

    def _notice_jump(self) -> None:
        """The monotonic clock also stands still while the host sleeps."""
        before, self._clock_ahead_s = self._clock_ahead_s, time.time() - time.monotonic()
        if abs(jump_s := self._clock_ahead_s - before) > _JUMP_S:
            log.warning("clock_jumped", seconds=round(jump_s), effect="silences are counted anew")
            for cluster in self._clusters.values():
                for job in cluster.jobs.values():
                    job.interrupt()
                    job.withdraw(self._store)

    def _look_at(self, jobs: list[Watched]) -> None:
        tasks, unread = [], []
        for job in jobs:
            if why := job.not_looked_at:
                self._blind(job, why)
                unread.append(job)
                continue
            job.turn, target = object(), job.target
            look, done = Look(target, job.learnt.trail), partial(self._done, job, job.turn)
            tasks.append(Task(target.owner, job.job.live.array_id, target.files, look, done))
        self._awaited += len(tasks)
        if tasks:
            self._pool = self._pool or Pool(_READER, Trail, *self._reading, kept_ready=1)
            self._pool.submit(tasks)
        self._settle(unread)

    def _done(self, job: Watched, turn: object, reply: Trail | Unanswered) -> None:
        self._answers.append(_Answer(job, turn, reply))
        if len(self._answers) >= self._awaited and self._awaited < _LEAST_A_TICK // 4:
            self.wake.set()

    def _answered(self) -> Iterator[Watched]:
        for _ in range(len(self._answers)):
            job, turn, reply = self._answers.popleft()
            self._awaited -= 1
            cluster = self._clusters.get(job.scheduler)
            if turn is not job.turn or not cluster or cluster.jobs.get(job.key) is not job:
                continue
            job.turn = None
            if isinstance(reply, Unanswered):
                self._blind(job, f"Its log cannot be read: {reply.reason}.")
            else:
                job.learnt.trail = reply
            yield job

    def _blind(self, job: Watched, why: str) -> None:
        job.learnt.trail = blind(job.learnt.trail, why, time.time(), self._config.watch)

    def _settle(self, jobs: list[Watched]) -> None:
        for name, cluster in self._clusters.items():
            if ours := [job for job in jobs if job.scheduler is name]:
                cluster.settle(ours, self._config.watch)

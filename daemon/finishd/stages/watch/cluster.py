"""The watched jobs of one scheduler, kept in step with its listing."""

import math
import time
from collections import Counter
from collections.abc import Sequence

import msgspec

from finishd.config.watch import WatchConfig
from finishd.model.ending import DEFAULT_CLUSTER, Scheduler
from finishd.model.incident import IncidentKind
from finishd.model.live import Phase
from finishd.model.running import RunningJob
from finishd.model.stop import stop_key
from finishd.policy import hang
from finishd.schedulers.gateway import Gateway
from finishd.schedulers.running import Lister
from finishd.stages.watch import silences
from finishd.stages.watch.job import Learnt, Watched
from finishd.store import incidents, recent, watched
from finishd.store.database import Store

_LATE_S = 10


class Cluster:
    def __init__(self, store: Store, scheduler: Scheduler, lister: Lister) -> None:
        self.lister = lister
        self.jobs: dict[str, Watched] = {}
        self.list_at = 0.0
        """When the next listing is due, on the monotonic clock."""
        self.gateway = Gateway("listing", "running jobs are not watched", scheduler=scheduler)
        self._store, self._scheduler, self._name = store, scheduler, ""
        self._names = {DEFAULT_CLUSTER}
        self._listed_at = -math.inf
        self._recalled = False
        self._silent: set[Watched] = set()
        self._with_rhythm = 0

    def is_listed(self, config: WatchConfig) -> bool:
        """Whether it is known which jobs are running, and which are suspended."""
        return time.monotonic() - self._listed_at <= 2 * config.interval_s + _LATE_S

    def list_jobs(self, config: WatchConfig, user: str | None) -> None:
        answer = self.gateway.ask(lambda: (self.lister.running(user), self.lister.cluster()))
        self.list_at = time.monotonic() + config.interval_s
        if answer:
            # Budgets go by the name in the endings, and Slurm's records may have none.
            nameless = recent.last_cluster(self._store, self._scheduler) == DEFAULT_CLUSTER
            self._name = DEFAULT_CLUSTER if nameless else answer[1]
            self._names = {DEFAULT_CLUSTER, answer[1]}
            self._take([job for job in answer[0] if job.live.phase is Phase.RUNNING])
            self._listed_at = time.monotonic()

    def settle(self, looked_at: Sequence[Watched], config: WatchConfig) -> None:
        """Publish, ask for stops and save, after these jobs have been looked at."""
        for job in looked_at:
            if silences.is_silent(job, config):
                self._silent.add(job)
            else:
                self._silent.discard(job)
                job.learnt.incident_id = None
        store, now, rows = self._store, time.monotonic(), []
        with store.transaction():
            outage, silent_together = self._review()
            listed = self.is_listed(config)
            for job in looked_at:
                may_stop = listed and job.learnt.incident_id not in silent_together
                if job.learnt.trail.rhythm.looked_at:
                    row, rest_s = job.settle(store, config, may_stop=may_stop, outage=outage)
                    job.due_at = now + rest_s
                    rows.append(row)
            watched.save(store, rows)

    def _review(self) -> tuple[bool, set[str]]:
        """Whether an outage is on, and the open incidents of silent jobs."""
        found = [
            it
            for it in incidents.still_open(self._store)
            if it.scheduler is self._scheduler and it.cluster in self._names
        ]
        ours = [each for each in found if each.kind is IncidentKind.SILENCE]
        ids = silences.review(self._store, ours, self._silent, self._with_rhythm)
        return any(each.kind is IncidentKind.OUTAGE for each in found), ids

    def _take(self, listed: Sequence[RunningJob]) -> None:
        stored = watched.learnt(self._store, self._scheduler) if not self._recalled else {}
        old, self.jobs, self._recalled = self.jobs, {}, True
        for job in listed:
            key = stop_key(self._scheduler, job.live)
            if known := old.pop(key, None):
                known.cluster = self._name
                known.listed(job)
            else:
                known = Watched(self._scheduler, self._name, job, _learnt(stored.pop(key, None)))
                if known.learnt.incident_id:
                    self._silent.add(known)
            self.jobs[key] = known
        writers = Counter(file for job in self.jobs.values() for file in job.target.files)
        for known in self.jobs.values():
            known.learnt.shares_log |= any(writers[file] > 1 for file in known.target.files)
        self._with_rhythm = sum(
            hang.has_rhythm(it.learnt.trail.rhythm) for it in self.jobs.values()
        )
        self._silent -= set(old.values())
        with self._store.transaction():
            for known in self.jobs.values():
                known.confirm_recovery(self._store)
            for gone in old.values():
                gone.turn = None
                gone.withdraw(self._store)
            watched.drop(self._store, [*old, *stored])
            self._review()


def _learnt(stored: bytes | None) -> Learnt:
    """What another release has left is learnt anew, if it cannot be read."""
    try:
        return msgspec.json.decode(stored or b"{}", type=Learnt)
    except msgspec.DecodeError:
        return Learnt()

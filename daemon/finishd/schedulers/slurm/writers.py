"""Ask Slurm which jobs write a file. A name such as `train.out` or `191_0_log.err` cannot tell."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import structlog

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import DEFAULT_CLUSTER
from finishd.model.live import LiveJob, Obstacle
from finishd.schedulers.commands import Commands
from finishd.schedulers.slurm.control import SlurmControl
from finishd.schedulers.slurm.queue import squeue

log = structlog.get_logger()

_REST_S = 60


class _Listing(NamedTuple):
    asked_at: float
    by_name: dict[str, list[tuple[str, LiveJob]]]
    """Each output file's path and job, under the file's name."""


class Writers:
    """Slurm's last answer about each user's jobs. Times are those of the monotonic clock."""

    def __init__(self, config: Config) -> None:
        self.cluster = config.slurm.cluster or DEFAULT_CLUSTER
        self._named = bool(config.slurm.cluster)
        self._slurm = SlurmControl(config)
        self._commands = Commands(config.slurm)
        self._listings: dict[str, _Listing] = {}
        self._rests_until = 0.0

    def asked_at(self, user: str) -> float:
        return self._listings[user].asked_at if user in self._listings else -float("inf")

    def ask(self, users: Collection[str]) -> None:
        """One query for all. If Slurm does not answer, what it said before stands."""
        now = time.monotonic()
        if not users or now < self._rests_until or not self._slurm.available():
            return
        try:
            rows = squeue(self._commands, ("JobID",), "--states=all", f"--user={','.join(users)}")
            jobs = self._slurm.look_up([row["JobID"] for row in rows]).values()
            self.cluster = self.cluster if self._named else self._slurm.cluster_name()
        except SchedulerUnavailableError as error:
            log.warning("slurm_unavailable", error=str(error), effect="the logs alone are judged")
            self._rests_until = time.monotonic() + _REST_S
            return
        listings = {user: _Listing(now, defaultdict(list)) for user in users}
        for job in jobs:
            if job.user in listings and job.obstacle is not Obstacle.NOT_LEADER:
                for path in filter(None, {job.stdout, job.stderr}):
                    listings[job.user].by_name[os.path.basename(path)].append((path, job))  # noqa: PTH119
        self._listings |= listings

    def forget_all_but(self, users: Iterable[str], asked_since: float) -> None:
        kept = set(users)
        self._listings = {
            user: listing
            for user, listing in self._listings.items()
            if user in kept or listing.asked_at > asked_since
        }

    def of(self, user: str | None, paths: Collection[str]) -> list[LiveJob] | None:
        """The user's jobs that have begun to write the file at these paths; None if not asked."""
        if user is None or user not in self._listings:
            return None
        names = {os.path.basename(path) for path in paths}  # noqa: PTH119
        return [
            job
            for name in names
            for path, job in self._listings[user].by_name.get(name, ())
            # This host may mount the folder elsewhere, but a name with the job's id is proof too.
            if path in paths or job.job_id.partition("_")[0] in re.findall(r"\d+", name)
            if job.started_at or job.restarts
        ]

"""Ask Slurm which jobs write a file. A name such as `train.out` or `191_0_log.err` cannot tell."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.ending import DEFAULT_CLUSTER, Ending, make_attempt_id
from finishd.model.live import LiveJob, Obstacle
from finishd.schedulers.gateway import Gateway
from finishd.schedulers.slurm import queue
from finishd.schedulers.slurm.accounting import FILES_FROM, Row, ran_between
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.identity import array_id_of
from finishd.schedulers.slurm.settings import slurm_section
from finishd_parsers.units import parse_count

_SLACK_S = 3600
"""How far the end of a job's output may lie from the job's run, by a file server's clock."""


class _Listing(NamedTuple):
    asked_at: float
    by_name: dict[str, list[tuple[str, LiveJob]]]
    """Each output file's path and job, under the file's name."""


class Writers:
    """Slurm's last answer about each user's jobs. Times are those of the monotonic clock."""

    def __init__(self, config: Config) -> None:
        section = slurm_section(config)
        self.cluster = section.cluster or DEFAULT_CLUSTER
        self._knows_cluster = bool(section.cluster)
        self._commands = SlurmCommands(section)
        self._controller = Gateway("slurm", "the logs alone tell which jobs have ended")
        self._accounting = Gateway("sacct", "the ids of purged jobs come from their files' names")
        self._listings: dict[int, _Listing] = {}

    def asked_at(self, uid: int) -> float:
        return self._listings[uid].asked_at if uid in self._listings else -float("inf")

    def ask(self, uids: Collection[int]) -> None:
        """One query for all. If Slurm does not answer, what it said before stands."""
        now = time.monotonic()
        if not uids or not self._commands.exist("squeue", "scontrol"):
            return
        if (jobs := self._controller.ask(partial(self._jobs_of, uids))) is None:
            return
        listings = {uid: _Listing(now, defaultdict(list)) for uid in uids}
        for job in jobs:
            uid = int(job.details["uid"])
            if uid in listings and job.obstacle is not Obstacle.NOT_LEADER:
                for path in filter(None, {job.stdout, job.stderr}):
                    listings[uid].by_name[_name(path)].append((path, job))
        self._listings |= listings

    def _jobs_of(self, uids: Collection[int]) -> list[LiveJob]:
        jobs = queue.of_users(self._commands, uids)
        if not self._knows_cluster:
            self.cluster, self._knows_cluster = self._commands.cluster_name(), True
        return jobs

    def forget_all_but(self, uids: Iterable[int], asked_since: float) -> None:
        kept = set(uids)
        self._listings = {
            uid: listing
            for uid, listing in self._listings.items()
            if uid in kept or listing.asked_at > asked_since
        }

    def of(self, uid: int, paths: Collection[str]) -> list[LiveJob] | None:
        """The user's jobs that have begun to write the file at these paths; None if not asked."""
        if uid not in self._listings:
            return None
        return [
            job
            for name in set(map(_name, paths))
            for path, job in self._listings[uid].by_name.get(name, ())
            if _is_the_file(path, job.job_id, paths) and (job.started_at or job.restarts)
        ]

    def placed(self, found: Sequence[tuple[Ending, Collection[str]]]) -> list[Ending]:
        """The endings of the files at these paths. Accounting corrects the ids that are guesses."""
        guessed = [ending for ending, _ in found if ending.details.get("job_id_guessed")]
        by_name: dict[str, list[tuple[str, Row]]] = defaultdict(list)
        if guessed and self._commands.exist("sacct", "scontrol"):
            for row in self._accounting.ask(partial(self._rows_around, guessed)) or ():
                # The other components of a heterogeneous job have their leader's files.
                if row.JobID.partition("+")[2] in ("", "0"):
                    for path in filter(None, {row.StdOut, row.StdErr}):
                        by_name[_name(path)].append((path, row))
        return [_placed(ending, paths, by_name) for ending, paths in found]

    def _rows_around(self, endings: Sequence[Ending]) -> list[Row]:
        if self._commands.release("sacct") < FILES_FROM or not self._commands.has_database():
            return []
        uids = {ending.details["uid"] for ending in endings}
        times = [int(ending.ended_at.timestamp()) for ending in endings]
        return ran_between(self._commands, uids, min(times) - _SLACK_S, max(times) + _SLACK_S)


def _placed(
    ending: Ending, paths: Collection[str], by_name: Mapping[str, list[tuple[str, Row]]]
) -> Ending:
    """Of the owner's jobs that wrote the file, the one that ran nearest to the ending's time."""
    if not ending.details.get("job_id_guessed"):
        return ending
    ended_at = ending.ended_at.timestamp()

    def distance_s(row: Row) -> float:
        return max(
            (parse_count(row.Start) or 0) - ended_at, ended_at - (row.end_time or ended_at), 0
        )

    rows = [
        row
        for name in set(map(_name, paths))
        for path, row in by_name.get(name, ())
        if parse_count(row.UID) == ending.details["uid"] and _is_the_file(path, row.job_id, paths)
        if distance_s(row) <= _SLACK_S
    ]
    if not rows:
        return ending
    job_id = min(rows, key=distance_s).job_id
    attempt_id = ending.attempt_id  # A good guess keeps its id, whether or not sacct answers.
    if job_id != ending.job_id:
        attempt_id = make_attempt_id(ending.scheduler, ending.cluster, job_id, attempt_id)
    return replace(
        ending,
        attempt_id=attempt_id,
        job_id=job_id,
        array_id=array_id_of(job_id),
        details=ending.details | {"job_id_guessed": False},
    )


def _is_the_file(said: str, job_id: str, paths: Collection[str]) -> bool:
    """This host may mount the folder elsewhere, but a name with the job's id is proof too."""
    return said in paths or job_id.partition("_")[0] in re.findall(r"\d+", _name(said))


def _name(path: str) -> str:
    return os.path.basename(path)  # noqa: PTH119

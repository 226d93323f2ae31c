"""Every job that slurmctld knows, with what ties it to others. One query."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from finishd.schedulers.commands import Commands
from finishd.schedulers.slurm.dependencies import WHOLE_ARRAY, Term, terms_in
from finishd.schedulers.slurm.endings import ENDED
from finishd.schedulers.slurm.queue import Row, squeue
from finishd_parsers.units import parse_count

_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "UserName", "Name", "WorkDir", "State"),
    *("Dependency", "RestartCnt", "SubmitTime", "EligibleTime", "StartTime", "EndTime", "NodeList"),
)


class Listed(NamedTuple):
    """A job, or all the tasks of an array that have yet to start. Times are epoch seconds."""

    raw_id: str
    family: str
    """The id of its array or heterogeneous job, or else its own."""
    tasks: str
    """Such as `3` or `4-9:2,12`; empty if it is in no array."""
    user: str
    name: str
    workdir: str
    state: str
    terms: tuple[Term, ...]
    """What it still waits for."""
    needs_one: bool
    """Whether any one of the terms is enough."""
    requeued: bool
    submitted: int
    eligible: int | None
    """When Slurm found that nothing but resources kept it waiting."""
    started: int | None
    ended: int | None

    @property
    def job_id(self) -> str:
        if not self.tasks:
            return self.raw_id
        return f"{self.family}_{self.tasks if self.tasks.isdigit() else f'[{self.tasks}]'}"

    @property
    def waits(self) -> bool:
        return self.started is None and self.ended is None

    @property
    def indices(self) -> list[int]:
        return task_indices(self.tasks)


def task_indices(tasks: str) -> list[int]:
    indices: list[int] = []
    for part in filter(None, tasks.split(",")):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        indices += range(int(first), int(last or first) + 1, int(step or 1))
    return indices


class Listing:
    def __init__(self, jobs: Iterable[Listed]) -> None:
        jobs = sorted(jobs, key=lambda job: int(job.raw_id))
        self.by_raw_id = {job.raw_id: job for job in jobs}
        self.families: dict[str, list[Listed]] = defaultdict(list)
        self.of_user: dict[str, list[Listed]] = defaultdict(list)
        self._tasks = {job.job_id: job for job in jobs if job.tasks}
        for job in jobs:
            self.families[job.family].append(job)
            self.of_user[job.user].append(job)
        self.dependents = [job for job in jobs if job.terms]
        self.first_eligible = [
            min(family, key=lambda job: job.eligible or math.inf)
            for family in self.families.values()
        ]
        """One job of each family."""
        self.taken_at = time.time()
        self._born = time.monotonic()

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._born

    def named_by(self, term: Term) -> list[Listed]:
        """Empty if Slurm has purged them."""
        job = self.by_raw_id.get(term.job)
        family = self.families.get(term.job, [])
        if term.task == WHOLE_ARRAY or (not term.task and family and family[0].tasks):
            return family
        if not term.task:
            return [job] if job else []
        if task := self._tasks.get(term.target):
            return [task]
        # The tasks that have yet to start share the array's own id.
        return [job] if job and int(term.task) in job.indices else []


def list_jobs(commands: Commands) -> Listing:
    """Raises SchedulerUnavailableError."""
    return Listing(map(_listed, squeue(commands, _FIELDS, "--states=all")))


def _listed(row: Row) -> Listed:
    over = row["State"] in ENDED
    # While a job waits or runs, squeue gives forecasts for its start and its end.
    started = bool(row["NodeList"]) and row["State"] != "PENDING"
    return Listed(
        raw_id=row["JobID"],
        family=row["HetJobID"] or row["ArrayJobID"] or row["JobID"],
        tasks=row["ArrayTaskID"].partition("%")[0],
        user=row["UserName"],
        name=row["Name"],
        workdir=row["WorkDir"],
        state=row["State"],
        terms=terms_in(row["Dependency"]) if row["Dependency"] else (),
        needs_one="?" in row["Dependency"],
        requeued=bool(parse_count(row["RestartCnt"])),
        submitted=parse_count(row["SubmitTime"]) or 0,
        eligible=parse_count(row["EligibleTime"]) or None,
        started=parse_count(row["StartTime"]) if started else None,
        ended=(parse_count(row["EndTime"]) or 0) if over else None,
    )

"""Find a job for its owner: in slurmctld's queue, and in slurmdbd."""

import itertools
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import tzinfo

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.files.access import known_account
from finishd.model.ending import Ending
from finishd.model.job_note import note_in
from finishd.model.live import Phase
from finishd.schedulers.finder import LOOK_BACK_DAYS, NO_FAILURE, Finder, Known
from finishd.schedulers.slurm import accounting, queue
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.endings import ENDED
from finishd.schedulers.slurm.from_queue import ending_in_queue
from finishd.schedulers.slurm.listing import task_indices
from finishd.schedulers.slurm.running import running_job
from finishd.schedulers.slurm.settings import slurm_section
from finishd_parsers.times import from_epoch
from finishd_parsers.units import parse_count

_STEP = re.compile(r"\.(?:[0-9]+|batch|extern)$")
_RANGE = re.compile(r"[0-9]+_\[([0-9,:-]+)(?:%[0-9]+)?\]")
_REASONS = {
    "Priority": "its turn: other jobs have a higher priority",
    "Resources": "enough nodes to become free",
    "BeginTime": "{start}, before which it may not start",
    "Dependency": "the jobs that it depends on: {Dependency}",
    "DependencyNeverSatisfied": "{Dependency}, so it will never start",
    "JobHeldUser": "its owner to give `scontrol release {ArrayJobID}`",
    "JobHeldAdmin": "an administrator to release it",
    "JobArrayTaskLimit": "other tasks of its array to end",
}
_REQUEUED_WITHIN_S = 86400
"""A longer time between one record's end and the next one's submission means a reused id."""


class SlurmFinder(Finder):
    def __init__(self, config: Config) -> None:
        self._section, self._zone = slurm_section(config), config.zone
        self._commands = SlurmCommands(self._section)
        self._no_accounting: str | None = None

    def available(self) -> bool:
        return self._commands.exist("squeue", "scontrol")

    def takes(self, job: str) -> bool:
        return queue.is_job_id(_STEP.sub("", job))

    def in_queue(self, job: str) -> list[Known]:
        return list(self._queued(f"--jobs={_STEP.sub('', job)}"))

    def find(self, job: str) -> list[Known]:
        job = _STEP.sub("", job)
        with ThreadPoolExecutor(1) as thread:
            asked = thread.submit(self._recorded, job)
            try:
                queued = {each.job_id: each for each in self.in_queue(job)}
            except SchedulerUnavailableError:
                if not asked.result():
                    raise
                queued = {}
        recorded = asked.result()
        owners = {each.user for each in queued.values()}
        found = {each.job_id: each for each in recorded if not owners or each.user in owners}
        found |= {job_id: _joined(each, found.get(job_id)) for job_id, each in queued.items()}
        # The components of a heterogeneous job come along with their leader.
        return [found[job]] if job in found else list(found.values())

    def why_absent(self, job: str) -> str:
        number, _, task = _STEP.sub("", job).replace("+", "_").partition("_")
        next_id = parse_count(self._commands.setting("NEXT_JOB_ID") or "")
        if next_id and int(number) >= next_id:
            return f"Slurm has no job {job}: its newest job is {next_id - 1}."
        if task and self.find(number):
            return f"Slurm has a job {number}, but no task or component {task} of it."
        private = "jobs" in (self._commands.setting("PrivateData") or "").split(",")
        if self._no_accounting:
            others = " Or it is somebody else's, which this cluster hides." if private else ""
            return f"Slurm has forgotten job {job}, and {self._no_accounting}.{others}"
        if private:
            return (
                f"Job {job} is somebody else's, which this cluster hides, unless it is so old "
                "that the accounting has dropped it."
            )
        return f"Slurm has forgotten job {job}, and its accounting has no record of it."

    def last_failure(self, user: str) -> Ending | None:
        if (account := known_account(user)) is None:
            return None
        known = self._queued(f"--user={account.uid}")
        endings = [ending for each in known for ending in each.endings]
        now = int(time.time())
        # A busy user's month is a large answer, so the last day is asked for first.
        for days in (1, LOOK_BACK_DAYS):
            since = now - days * 86400
            endings += self._endings(self._rows(*accounting.failed_since(since, account.uid)))
            if failed := [each for each in endings if each.state not in NO_FAILURE]:
                return max(failed, key=lambda each: (each.ended_at, each.details["raw_job_id"]))
        return None

    def _cluster(self) -> str:
        return self._section.cluster or self._commands.cluster_name().lower()

    def _queued(self, which: str) -> Iterator[Known]:
        rows = queue.squeue(self._commands, (*queue.FIELDS, "Dependency"), "--states=all", which)
        lives = queue.jobs_of(self._commands, rows)
        for row in rows:
            known = Known(
                job_id=f"{row['ArrayJobID']}_[{row['ArrayTaskID'].partition('%')[0]}]",
                user=row["UserName"],
                name=row["Name"],
                over=False,
                waits_for=_reason_in_words(row, self._zone),
                note=note_in(row["Comment"]),
            )
            if (live := lives.get(row["JobID"])) is None:
                if row["State"] not in ENDED:
                    yield replace(known, tasks=_tasks_in(known.job_id))
                continue
            known = replace(known, job_id=live.job_id, live=live)
            if live.state and live.submitted_at:
                ending = ending_in_queue(live, cluster=self._cluster(), zone=self._zone)
                yield replace(known, endings=(ending,), over=True, waits_for=None)
            elif live.phase is Phase.RUNNING and live.started_at:
                yield replace(known, running=running_job(live, row), waits_for=None)
            else:
                yield known

    def _rows(self, *filters: str) -> list[accounting.Row]:
        """None at all where there is no accounting to ask."""
        try:
            if self._commands.exist("sacct") and self._has_database():
                return accounting.rows_of(self._commands, *filters, comments=True)
            self._no_accounting = "this cluster keeps no accounting"
        except SchedulerUnavailableError as error:
            self._no_accounting = f"its accounting does not answer ({error})"
        return []

    def _has_database(self) -> bool:
        try:
            return self._commands.has_database()
        except SchedulerUnavailableError:
            return True  # slurmdbd may answer while slurmctld does not.

    def _recorded(self, job: str) -> list[Known]:
        rows = sorted(self._rows("--allusers", f"--jobs={job}"), key=lambda row: row.Submit)
        rows = [row for row in rows if not row.is_placeholder]
        tasks: dict[str, list[accounting.Row]] = defaultdict(list)
        for row in rows:
            # Ids come round again.
            if (row.UID, row.WorkDir) == (rows[-1].UID, rows[-1].WorkDir):
                tasks[row.job_id].append(row)
        return [
            Known(
                job_id=job_id,
                user=own[-1].User,
                name=own[-1].JobName,
                endings=tuple(endings),
                over=bool(own[-1].end_time),
                note=note_in(own[-1].Comment),
                tasks=_tasks_in(job_id),
            )
            for job_id, own in tasks.items()
            if (endings := self._endings(_of_the_last_job(own)))
        ]

    def _endings(self, rows: list[accounting.Row]) -> list[Ending]:
        notes: dict[str, bytes] = {}
        endings = (
            accounting.row_ending(
                row, notes, cluster=self._section.cluster or row.Cluster, zone=self._zone
            )
            for row in rows
            if row.end_time and row.State != "RESIZING" and not row.is_placeholder
        )
        return list(filter(None, endings))


def _of_the_last_job(rows: list[accounting.Row]) -> list[accounting.Row]:
    for at, (earlier, later) in reversed(list(enumerate(itertools.pairwise(rows), 1))):
        if (parse_count(later.Submit) or 0) - earlier.end_time > _REQUEUED_WITHIN_S:
            return rows[at:]
    return rows


def _joined(queued: Known, recorded: Known | None) -> Known:
    """squeue has the whole exit code, and sacct the failed node and the earlier attempts."""
    if recorded is None or queued.live is None:
        return queued
    submitted_at = queued.live.submitted_at
    earlier = [each for each in recorded.endings if each.submitted_at != submitted_at]
    same = [each for each in recorded.endings if each.submitted_at == submitted_at]
    last = [
        replace(each, details=same[-1].details | each.details | {"exit_code_cut": False})
        if same
        else each
        for each in queued.endings
    ]
    last = last or (same[-1:] if queued.live.phase is Phase.COMPLETING else [])
    endings = (*(earlier if queued.live.restarts else ()), *last)
    return replace(queued, endings=endings, over=bool(last))


def _reason_in_words(row: queue.Row, zone: tzinfo) -> str | None:
    if (reason := row["Reason"]) not in _REASONS:
        return None if reason == "None" else reason
    start_at = from_epoch(parse_count(row["StartTime"]) or 0)
    start = f"{start_at.astimezone(zone):%Y-%m-%d %H:%M}" if start_at else "a set time"
    return f"{_REASONS[reason].format(start=start, **row)} ({reason})"


def _tasks_in(job_id: str) -> int:
    found = _RANGE.fullmatch(job_id)
    return len(task_indices(found[1])) if found else 1

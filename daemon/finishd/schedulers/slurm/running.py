"""The jobs that Slurm is running."""

import time

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.files.access import known_account
from finishd.model.job_words import stall_in
from finishd.model.live import LiveJob, Obstacle
from finishd.model.running import RunningJob
from finishd.schedulers.running import Lister
from finishd.schedulers.slurm import queue
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.settings import slurm_section
from finishd_parsers.units import gpu_count, parse_duration_s, parse_tres

FIELDS = (*queue.FIELDS, "TimeUsed")
_STATES = "--states=RUNNING,SUSPENDED,STOPPED,RESIZING,SIGNALING"
_SLACK_S = 3


class SlurmLister(Lister):
    """A job whose row has not changed is not worked out again, and is the same object as before."""

    def __init__(self, config: Config) -> None:
        self._section = slurm_section(config)
        self._commands = SlurmCommands(self._section)
        self._known: dict[int, RunningJob] = {}

    def cluster(self) -> str:
        return self._section.cluster or self._commands.cluster_name().lower()

    def running(self, user: str | None = None) -> list[RunningJob]:
        # By number, since 26.05 refuses `nobody`.
        account = known_account(user)
        filters = [f"--user={account.uid if account else user}"] if user else []
        asked_at = time.time()
        rows = queue.squeue(self._commands, FIELDS, _STATES, *filters)
        used = [row.pop("TimeUsed") for row in rows]
        marks = [hash(tuple(row.values())) for row in rows]
        new = {
            mark: row
            for mark, row in zip(marks, rows, strict=True)
            if mark not in self._known or row["HetJobID"]
        }
        lives = queue.jobs_of(self._commands, new.values())
        known = {}
        for mark, time_used in zip(marks, used, strict=True):
            job = (
                running_job(lives[row["JobID"]], row)
                if (row := new.get(mark))
                else self._known[mark]
            )
            if job.live.started_at and job.live.obstacle is not Obstacle.NOT_LEADER:
                # Slurm's clock for a job stands still while that is suspended.
                ran_s = parse_duration_s(time_used)
                idle_s = 0 if ran_s is None else asked_at - job.live.started_at.timestamp() - ran_s
                more = idle_s > job.suspensions + _SLACK_S
                known[mark] = replace(job, suspensions=int(idle_s)) if more else job
        self._known = known
        return list(known.values())


def running_job(live: LiveJob, row: queue.Row) -> RunningJob:
    counts = [gpu_count(parse_tres(part.details["tres"])) for part in live.components or [live]]
    return RunningJob(
        live=live,
        stall=stall_in(row["Comment"]),
        gpus=sum(filter(None, counts)) or None,
    )

"""The stage that polls slurmctld for this account's endings, where there is no slurmdbd to ask."""

import os
from datetime import UTC, datetime

import msgspec
import structlog
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Ending, Scheduler
from finishd.model.health import Health, SourceHealth
from finishd.model.live import LiveJob, Phase
from finishd.model.message import finished_message
from finishd.schedulers.gateway import Gateway
from finishd.schedulers.slurm import queue
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.from_queue import ending_in_queue
from finishd.schedulers.slurm.settings import slurm_section
from finishd.stages.stage import Stage
from finishd.store import messages, positions, set_aside
from finishd.store.database import Store

log = structlog.get_logger()

_JOB = msgspec.json.Decoder(LiveJob)


class OwnQueueSource(Stage):
    """Slurm lists an ended job for MinJobAge, but an attempt that it has requeued not at all.

    So each running attempt is noted, and has ended once its job shows another.
    """

    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("own-queue")
        self._store = store
        self._running = positions.own_jobs(store, Scheduler.SLURM)
        self._gateway = Gateway("squeue", "it is asked again")
        self._reported: set[tuple[str, datetime | None]] = set()
        self._caught_up = False
        self.reload(config)

    def reload(self, config: Config) -> None:
        self._section, self._zone = slurm_section(config), config.zone
        self._commands = SlurmCommands(self._section)

    def idle(self) -> bool:
        return self._caught_up

    def health(self) -> Health:
        problem = self._gateway.problem
        source = SourceHealth(
            scheduler=Scheduler.SLURM, kind="queue", source="squeue", problem=problem
        )
        return Health(sources=(source,))

    def step(self) -> float:
        try:
            cluster = self._section.cluster or self._commands.cluster_name()
            listed = queue.of_users(self._commands, [os.getuid()])
        except SchedulerUnavailableError as error:
            self._gateway.failed(error)
            return self._section.sacct_interval_s
        self._gateway.answered()
        jobs = {job.job_id: job for job in listed if job.submitted_at}
        ended = {
            (job.job_id, job.submitted_at): job for job in jobs.values() if job.phase is Phase.ENDED
        }
        with self._store.transaction():
            over = self._requeued(jobs) + [ended[key] for key in ended if key not in self._reported]
            endings = (self._ending(job, cluster) for job in over)
            messages.add(self._store, map(finished_message, endings))
        self._reported, self._caught_up = set(ended), True
        return self._section.sacct_interval_s

    def _requeued(self, jobs: dict[str, LiveJob]) -> list[LiveJob]:
        """Also brings the notes up to date."""
        requeued = []
        noted = {job_id: _JOB.decode(note) for job_id, note in self._running.items()}
        for job_id, then in noted.items():
            now = jobs.get(job_id)
            same_attempt = now is not None and now.submitted_at == then.submitted_at
            if now and same_attempt and now.phase is not Phase.ENDED:
                continue
            del self._running[job_id]
            if now and (now.restarts or 0) > (then.restarts or 0) and not same_attempt:
                requeued.append(_as_requeued(then, now))
            elif not same_attempt:
                reason = f"Slurm forgot job {job_id} before finishd saw how it ended"
                set_aside.add(self._store, "gap", "squeue", 0, reason)
                remedy = "keep finishd running, or give the job's log to `finishd analyze`"
                log.warning("ending_missed", job_id=job_id, log=then.stdout, remedy=remedy)
        for job_id, job in jobs.items():
            if job.phase is Phase.RUNNING and self._running.get(job_id) is None:
                self._running[job_id] = msgspec.json.encode(job)
        return requeued

    def _ending(self, job: LiveJob, cluster: str) -> Ending:
        ending = ending_in_queue(job, cluster=cluster, zone=self._zone)
        files = {"stdout": job.stdout, "stderr": job.stderr}
        return replace(ending, details=ending.details | files)


def _as_requeued(then: LiveJob, now: LiveJob) -> LiveJob:
    """A requeue renews the submit time."""
    details = then.details | {"job_state": "REQUEUED"}
    return replace(then, ended_at=now.submitted_at or datetime.now(UTC), details=details)

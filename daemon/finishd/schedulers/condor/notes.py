"""What the events so far have said of each job, kept in the reader's notes."""

from datetime import datetime

import msgspec

from finishd.schedulers.base import Notes
from finishd_parsers.condor.event import JobAd

REMEMBERED_TERMINATIONS = 1000
"""A repeat of a 005 is known as one until this many other jobs have terminated."""

_LOG_NOTE = "log"
_TERMINATED_NOTE = "terminated"


class Loss(msgspec.Struct, omit_defaults=True):
    """The 007 or 024 that stopped a run."""

    code: int
    reason: str | None = None


class Run(msgspec.Struct, omit_defaults=True):
    """A job's stay on one machine."""

    started_at: datetime | None = None
    stopped_at: datetime | None = None
    evicted: bool = False
    """Whether an eviction has reported this run."""
    loss: Loss | None = None
    host: str | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory_used_mb: int | None = None
    memory_peak_mb: int | None = None
    memory_allocated_mb: int | None = None


class Job(msgspec.Struct, omit_defaults=True):
    submitted_at: datetime | None = None
    dag_node: str | None = None
    batch_name: str | None = None
    memory_requested_mb: int | None = None
    disk_requested_kb: int | None = None
    ad: JobAd | None = None
    run: Run | None = None


class Log(msgspec.Struct, omit_defaults=True):
    last_time: datetime | None = None
    """For telling the two passes of a repeated hour apart."""
    last_was_ad: bool = False
    lost: dict[str, datetime] = {}
    """When each lost run stopped that no ending has reported yet, by job and oldest first."""


_JOB = msgspec.json.Decoder(Job)
_LOG = msgspec.json.Decoder(Log)


class History:
    """The notes, cached for one batch: a job that comes and goes within it is never written."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._jobs: dict[str, Job | None] = {}
        self._stored: set[str] = set()
        self.log = _LOG.decode(notes.get(_LOG_NOTE) or b"{}")
        self._terminated_note = notes.get(_TERMINATED_NOTE) or b""
        self.terminated = dict.fromkeys(self._terminated_note.decode().split())
        """The latest jobs with a 005, oldest first."""

    def find(self, job_id: str) -> Job | None:
        if job_id not in self._jobs:
            if note := self._notes.get(f"job:{job_id}"):
                self._stored.add(job_id)
            self._jobs[job_id] = _JOB.decode(note) if note else None
        return self._jobs[job_id]

    def job(self, job_id: str) -> Job:
        return self.find(job_id) or self.start(job_id)

    def start(self, job_id: str) -> Job:
        """A new job, in place of any that had this id before the pool was set up again."""
        self.find(job_id)
        job = self._jobs[job_id] = Job()
        return job

    def forget(self, job_id: str, *, terminated: bool) -> None:
        self.find(job_id)
        self._jobs[job_id] = None
        if terminated:
            self.terminated[job_id] = None
            if len(self.terminated) > REMEMBERED_TERMINATIONS:
                del self.terminated[next(iter(self.terminated))]

    def save(self) -> None:
        for job_id, job in self._jobs.items():
            if job is not None:
                self._notes[f"job:{job_id}"] = msgspec.json.encode(job)
            elif job_id in self._stored:
                del self._notes[f"job:{job_id}"]
        self._notes[_LOG_NOTE] = msgspec.json.encode(self.log)
        if (terminated := " ".join(self.terminated).encode()) != self._terminated_note:
            self._notes[_TERMINATED_NOTE] = terminated

"""The lines and the summary of condor_checklogs.py, which scripts match to the letter."""

from collections.abc import Sequence
from typing import NamedTuple

from finishd.cli.show.text import printable
from finishd.reports.condor import JobCheck, Result

_REASON_CHARS = 200


class Summary(NamedTuple):
    """`total` counts each job, and each file in which none was found."""

    failed: int
    exceeded: int
    not_terminated: int
    max_memory_mb: int | None
    total: int


def summarize(jobs: Sequence[JobCheck], listed: Sequence[JobCheck], jobless_files: int) -> Summary:
    unfinished = sum(job.result is Result.UNFINISHED for job in jobs)
    used_mb = [job.memory_used_mb for job in listed if job.memory_used_mb is not None]
    return Summary(
        failed=sum(job.result is not Result.SUCCEEDED for job in jobs) - unfinished,
        exceeded=sum(job.memory_exceeded for job in jobs),
        not_terminated=unfinished,
        max_memory_mb=max(used_mb, default=None),
        total=len(jobs) + jobless_files,
    )


class Lines:
    def __init__(self, *, memory: bool, colour: bool) -> None:
        self._memory = memory
        self._ok = "\x1b[0;32mOK\x1b[0m" if colour else "OK"
        self._no = "\x1b[0;31mNO\x1b[0m" if colour else "NO"

    def job(self, job: JobCheck, *, with_id: bool) -> str:
        verdict = self._by_memory(job) if self._memory else self._by_status(job)
        return f"{verdict}: {printable(job.file)}" + (f" (job {job.job_id})" if with_id else "")

    def summary(self, summary: Summary) -> str:
        unfinished = f"{summary.not_terminated} not terminated"
        if not self._memory:
            return f"{summary.failed} failed, {unfinished} (total: {summary.total}) "
        largest = _or_dash(summary.max_memory_mb)
        return (
            f"{summary.exceeded} exceeded, {unfinished} (max: {largest} MB, total: {summary.total})"
        )

    def _by_status(self, job: JobCheck) -> str:
        date = printable(job.date)
        match job.result:
            case Result.SUCCEEDED:
                return f"{self._ok} ({date})"
            case Result.FAILED if job.signal is not None:
                return f"{self._no}: error at {date}: signal {job.signal:2} "
            case Result.FAILED:
                return f"{self._no}: error at {date}: return value {job.exit_code:2} "
            case Result.HELD:
                reason = printable((job.reason or "no reason given")[:_REASON_CHARS])
                return f"{self._no}: held at {date}: {reason} "
            case Result.REMOVED:
                return f"Condor termination ({job.state} at {date})"
            case Result.UNFINISHED:
                return f"Not terminated ({job.state} at {date})"

    def _by_memory(self, job: JobCheck) -> str:
        used, allocated = job.memory_used_mb, job.memory_allocated_mb
        removed = job.result is Result.REMOVED
        if job.result is Result.UNFINISHED:
            return f"Running (max_memory {_or_dash(used):>5} (MB))"
        if job.memory_exceeded:
            # Memory is sampled, so a job can be held for more than was ever logged.
            known = used is not None and allocated is not None and used > allocated
            figures = f"{used} > {allocated} (MB)" if known else f"held at {printable(job.date)}"
            lead = "Condor termination: " if removed else ""
            return f"{lead}{self._no}: exceeded allocated memory! {figures}"
        if job.result in (Result.FAILED, Result.HELD):
            return self._by_status(job)
        if used is not None and allocated is not None:
            lead = f"Condor termination{self._ok}. Memory" if removed else f"{self._ok} memory"
            return f"{lead} used {used} <= {allocated} memory allocated (MB)"
        lead = "Condor termination" if removed else self._ok
        if used is None:
            return lead if removed else f"{lead} (no memory record)"
        return f"{lead} (max memory = {used} (MB))"


def _or_dash(value: int | None) -> str:
    return "-" if value is None else str(value)

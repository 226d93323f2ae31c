"""Where each job in an HTCondor log stands, and whether its memory sufficed."""

from collections.abc import Iterator
from datetime import datetime, tzinfo
from enum import StrEnum
from itertools import chain

import msgspec

from finishd.model.verdict import Cause
from finishd.reports.remarks import Remarks
from finishd.schedulers.condor.endings import condor_ending
from finishd.schedulers.condor.facts import condor_fact
from finishd.schedulers.condor.notes import Job, Run
from finishd.schedulers.offline import open_log
from finishd_parsers.condor.event import Code, Event, parse_event_time
from finishd_parsers.condor.log import parse_events
from finishd_parsers.times import to_utc

# The words of condor_checklogs.py, which did not know of 023.
_STATES: dict[int, str] = {
    Code.SUBMIT: "submitted",
    Code.EXECUTE: "started",
    Code.EVICTED: "evicted",
    Code.TERMINATED: "terminated",
    Code.IMAGE_SIZE: "Image size updated",
    Code.SHADOW_EXCEPTION: "Shadow exception!",
    Code.ABORTED: "aborted",
    Code.HELD: "hold",
    Code.RELEASED: "released",
    Code.DISCONNECTED: "disconnected",
    Code.RECONNECTED: "reconnected",
    Code.RECONNECT_FAILED: "reconnection failed",
}


class Result(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REMOVED = "removed"
    HELD = "held"
    """By HTCondor or a policy. A job that a person held is unfinished."""
    UNFINISHED = "unfinished"


class JobCheck(msgspec.Struct, frozen=True, kw_only=True):
    """A job as of its last event. Memory is that of its last run, in MB of 2^20 bytes."""

    file: str
    job_id: str
    result: Result
    state: str
    date: str
    """As the log has it."""
    time: datetime | None
    exit_code: int | None
    signal: int | None
    reason: str | None
    memory_used_mb: int | None
    """The final figure or the peak, whichever is larger."""
    memory_final_mb: int | None
    memory_allocated_mb: int | None
    memory_exceeded: bool


class _Progress(msgspec.Struct):
    last: Event
    peak_mb: int | None = None
    final_mb: int | None = None
    allocated_mb: int | None = None
    slot_mb: int | None = None


def check_log(name: str, label: str, zone: tzinfo, remarks: Remarks) -> list[JobCheck]:
    """The file's jobs, in the order of their first events. Raises InputError."""
    jobs: list[_Progress] = []
    current: dict[str, _Progress] = {}
    with open_log(name) as log:
        for event in _events(log.chunks, label, remarks):
            if event.job_id is None or event.code not in _STATES:
                continue
            # After a pool is set up again, a log that is used again has the same ids.
            if event.code == Code.SUBMIT or event.job_id not in current:
                current[event.job_id] = _Progress(event)
                jobs.append(current[event.job_id])
            _advance(current[event.job_id], event)
    return [_check(job, label, zone, log.written_at) for job in jobs]


def _events(chunks: Iterator[bytes], label: str, remarks: Remarks) -> Iterator[Event]:
    rest, offset = b"", 0
    for chunk in chain(chunks, [None]):
        rest += chunk or b""
        parsed = parse_events(rest, final=chunk is None)
        for bad in parsed.malformed():
            remarks.could_not_read(label, f"byte {offset + bad.offset}", bad.reason)
        yield from parsed.records
        rest, offset = rest[parsed.consumed :], offset + parsed.consumed


def _advance(job: _Progress, event: Event) -> None:
    stands = job.last.code in (Code.TERMINATED, Code.ABORTED, Code.HELD)
    if event.code == Code.EXECUTE:
        job.peak_mb = job.final_mb = job.allocated_mb = None
        job.slot_mb = event.memory_allocated_mb
    elif event.code == Code.IMAGE_SIZE:
        job.peak_mb = _largest(job.peak_mb, event.memory_used_mb)
        if stands:
            return
    elif event.code in (Code.EVICTED, Code.TERMINATED) and event.memory_allocated_mb is not None:
        job.final_mb, job.allocated_mb = event.memory_used_mb, event.memory_allocated_mb
    elif event.code == Code.ABORTED and job.last.code == Code.TERMINATED:
        return  # A finished job that was kept in the queue has been tidied away.
    job.last = event


def _largest(*values: int | None) -> int | None:
    return max((each for each in values if each is not None), default=None)


def _check(job: _Progress, label: str, zone: tzinfo, written_at: datetime) -> JobCheck:
    last = job.last
    cause = _cause_of_hold(last, zone, written_at) if last.code == Code.HELD else None
    if last.code == Code.TERMINATED:
        result = Result.SUCCEEDED if last.exit_code == 0 else Result.FAILED
    elif last.code == Code.ABORTED:
        result = Result.REMOVED
    else:
        result = Result.UNFINISHED if cause in (None, Cause.CANCELLED) else Result.HELD
    used_mb = _largest(job.final_mb, job.peak_mb)
    allocated_mb = job.allocated_mb or (job.slot_mb if result is Result.HELD else None)
    over = used_mb is not None and allocated_mb is not None and used_mb > allocated_mb
    time = parse_event_time(last.time, zone, written_at)
    return JobCheck(
        file=label,
        job_id=f"{last.cluster}.{last.proc}",
        result=result,
        state=_STATES[last.code],
        date=last.time,
        time=time and to_utc(time),
        exit_code=last.exit_code,
        signal=last.signal,
        reason=last.reason,
        memory_used_mb=used_mb,
        memory_final_mb=job.final_mb,
        memory_allocated_mb=allocated_mb,
        memory_exceeded=cause is Cause.HOST_OOM or (over and result is not Result.UNFINISHED),
    )


def _cause_of_hold(event: Event, zone: tzinfo, at: datetime) -> Cause:
    """As the daemon would decide it."""
    ending = condor_ending(event, Job(), Run(), cluster="", ended_at=at, zone=zone)
    return condor_fact(ending, None).cause

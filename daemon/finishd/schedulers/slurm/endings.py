"""From what Slurm says of an attempt to an ending: the same way for jobcomp, sacct and squeue."""

from datetime import datetime

from finishd.model.ending import Ending, Scheduler, State, make_attempt_id
from finishd.schedulers.base import Notes
from finishd.schedulers.slurm.identity import array_id_of, slurm_attempt_id
from finishd_parsers.framing import clip
from finishd_parsers.hostlist import expand_hostlist
from finishd_parsers.slurm.jobcomp import Completion
from finishd_parsers.times import to_utc_before
from finishd_parsers.units import (
    gpu_count,
    parse_count,
    parse_duration_s,
    parse_size_bytes,
    parse_tres,
)

NO_ENDING = frozenset({"RUNNING", "SUSPENDED", "REVOKED"})
"""A revoked job runs on another cluster of its federation."""

ENDED = {
    "COMPLETED": State.COMPLETED,
    "FAILED": State.FAILED,
    "CANCELLED": State.CANCELLED,
    "REVOKED": State.CANCELLED,
    "TIMEOUT": State.TIMEOUT,
    "DEADLINE": State.TIMEOUT,
    "OUT_OF_MEMORY": State.OUT_OF_MEMORY,
    "NODE_FAIL": State.NODE_FAIL,
    "BOOT_FAIL": State.NODE_FAIL,
    "PREEMPTED": State.PREEMPTED,
}
_STATES = ENDED | {
    # jobcomp's word for a requeue.
    "PENDING": State.REQUEUED,
    "REQUEUED": State.REQUEUED,
    "REQUEUE_HOLD": State.REQUEUED,
    "REQUEUE_FED": State.REQUEUED,
    "SPECIAL_EXIT": State.REQUEUED,
}
_CLEAN = ("", "0:0")
_KILLED_STEP = ("0:15", "0:9")
_RUNS_AGAIN = (State.REQUEUED, State.PREEMPTED, State.NODE_FAIL, State.TIMEOUT)


def slurm_ending(
    record: Completion,
    notes: Notes,
    *,
    cluster: str,
    submitted_at: datetime | None,
    started_at: datetime | None,
    ended_at: datetime,
) -> Ending:
    """`ended_at` is in UTC, and the other times are in the cluster's zone."""
    array_job_id, array_task_id = (
        parse_count(record.array_job_id),
        parse_count(record.array_task_id),
    )
    is_task = array_job_id is not None and array_task_id is not None
    job_id = f"{array_job_id}_{array_task_id}" if is_task else str(record.job_id)
    if submitted_at:
        attempt_id = slurm_attempt_id(cluster, job_id, submitted_at)
    else:
        attempt_id = make_attempt_id(Scheduler.SLURM, cluster, job_id, record.start_time)
    never_ran = record.node_list in ("(null)", "None assigned")
    started_at = to_utc_before(started_at, ended_at) if started_at and not never_ran else None
    state = _STATES.get(record.state, State.FAILED)
    exit_code, signal = _status(record, never_ran)
    tres = parse_tres(record.tres)
    return Ending(
        attempt_id=attempt_id,
        scheduler=Scheduler.SLURM,
        cluster=cluster,
        job_id=job_id,
        array_id=array_id_of(job_id),
        user=clip(record.user),
        name=clip(record.name),
        # Before 25.05 this lists all that were asked for, and a start moves the one used ahead.
        queue=clip(record.partition if never_ran else record.partition.partition(",")[0]),
        state=state,
        exit_code=exit_code,
        signal=signal,
        submitted_at=submitted_at and to_utc_before(submitted_at, started_at or ended_at),
        started_at=started_at,
        ended_at=ended_at,
        elapsed_s=max(int((ended_at - started_at).total_seconds()), 0) if started_at else None,
        nodes=nodes_in(record.node_list),
        cpus=parse_count(record.proc_count) or parse_count(tres.get("cpu", "")),
        gpus=gpu_count(tres),
        memory_requested_bytes=parse_size_bytes(tres.get("mem", "")),
        workdir=clip(record.workdir),
        details={
            "uid": record.uid,
            "raw_job_id": record.job_id,
            "array_job_id": array_job_id,
            "array_task_id": array_task_id,
            "het_job_id": parse_count(record.het_job_id),
            "het_job_offset": parse_count(record.het_job_offset),
            "job_state": record.state,
            "account": clip(record.account),
            "qos": clip(record.qos),
            "time_limit_s": parse_duration_s(record.time_limit),
            "derived_exit_code": clip(record.derived_exit_code),
            "step_failed": _step_failed(record, state, notes),
            "record_cut": record.cut,
        },
    )


def _status(record: Completion, never_ran: bool) -> tuple[int | None, int | None]:
    """The exit code and the signal, of which at most one is set."""
    lost_node = record.state in ("NODE_FAIL", "BOOT_FAIL")
    # Where the status is not the job's own, Slurm stores a bare 1. jobcomp and squeue take that
    # for a signal, and sacct for a code.
    never_launched = never_ran and record.state == "FAILED" and record.exit_code in ("0:1", "1:0")
    if never_launched or (lost_node and record.exit_code != "0:0"):
        return None, None
    code, _, signal = record.exit_code.partition(":")
    return (None, number) if (number := parse_count(signal)) else (parse_count(code), None)


def nodes_in(node_list: str) -> tuple[str, ...]:
    try:
        return expand_hostlist(node_list)
    except ValueError:
        return ()  # The ending matters more than its nodes.


def _step_failed(record: Completion, state: State, notes: Notes) -> bool:
    """Whether a step failed although the job completed.

    DerivedExitCode carries over to the next attempt, along with the signal that ended the steps
    of a killed one. So an attempt that may be followed by another notes what it leaves behind.
    """
    key, derived = f"derived:{record.job_id}", record.derived_exit_code
    if record.state == "RESIZING":
        return False
    if state is not State.COMPLETED:
        left = [*(_KILLED_STEP if state in _RUNS_AGAIN else ()), derived[:16]]
        if left[0] not in _CLEAN:
            notes[key] = " ".join(left).encode()
        return False
    if derived in _CLEAN:
        return False
    # Such a job may be restarted too. Its own note is marked, in case its record comes twice.
    mark, inherited = f"@{record.submit_time[:32]}".encode(), (notes.get(key) or b"").split()
    if derived.encode() in inherited and mark not in inherited:
        del notes[key]
        return False
    notes[key] = b"%s %s" % (derived[:16].encode(), mark)
    return True

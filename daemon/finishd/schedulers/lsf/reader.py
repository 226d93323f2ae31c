"""Endings from lsb.acct."""

from datetime import UTC, datetime

from msgspec import UNSET

from finishd.model.ending import Ending, Scheduler, State, make_attempt_id
from finishd.schedulers.base import Batch, Notes, Reader
from finishd.schedulers.lsf.legacy import finish_body
from finishd_parsers.framing import clip
from finishd_parsers.lsf.acct import parse_acct
from finishd_parsers.lsf.finish import JobFinish
from finishd_parsers.lsf.term import TERM_NAMES
from finishd_parsers.times import from_epoch

_REASONS = {
    State.TIMEOUT: "RUNLIMIT DEADLINE CPULIMIT",
    State.OUT_OF_MEMORY: "MEMLIMIT SWAP",
    State.CANCELLED: "OWNER ADMIN FORCE_OWNER FORCE_ADMIN BUCKET_KILL ORPHAN_SYSTEM CHKPNT",
    State.PREEMPTED: "PREEMPT WINDOW LOAD RC",
    State.REQUEUED: "OTHER REQUEUE_OWNER REQUEUE_ADMIN MC_RECALL RC_RECLAIM",
    State.NODE_FAIL: "ZOMBIE SLURM",
}
_STATES: dict[str | None, State] = {
    f"TERM_{name}": state for state, names in _REASONS.items() for name in names.split()
}


def state_for(reason: str | None) -> State:
    """Of a job that did not succeed."""
    return _STATES.get(reason, State.FAILED)


class LsfReader(Reader):
    """Needs no notes: a record says all there is to say."""

    def __init__(self, cluster: str, *, legacy: bool = False) -> None:
        self._cluster = cluster
        self._legacy = legacy

    def read(self, data: bytes, notes: Notes, *, written_at: datetime, final: bool) -> Batch:
        parsed = parse_acct(data, final=final)
        batch = Batch(consumed=parsed.consumed, malformed=parsed.malformed())
        for finish in parsed.records:
            ending = _ending(finish, self._cluster)
            batch.endings.append(ending)
            if self._legacy:
                batch.legacy[ending.attempt_id] = finish_body(finish)
        return batch


def _job_id(finish: JobFinish) -> str:
    if finish.idx > 0:
        return f"{finish.job_id}[{finish.idx}]"
    if not finish.index_ranges:
        return str(finish.job_id)
    ranges = (
        str(first) if first == last else f"{first}-{last}" + (f":{step}" if step > 1 else "")
        for first, last, step in finish.index_ranges
    )
    return f"{finish.job_id}[{','.join(ranges)}]"


def _ending(finish: JobFinish, cluster: str) -> Ending:
    job_id = _job_id(finish)
    reason = TERM_NAMES.get(finish.exit_info)
    started_at = from_epoch(finish.start_time)
    # A requeue keeps the id and the submit time.
    mark = f"{finish.submit_time}.{finish.start_time}.{finish.end_time}"
    run_limit_s, avg_mem_kb = finish.run_limit_s or 0, finish.avg_mem_kb or 0
    cwd = clip(finish.cwd)
    return Ending(
        attempt_id=make_attempt_id(Scheduler.LSF, cluster, job_id, mark),
        scheduler=Scheduler.LSF,
        cluster=cluster,
        job_id=job_id,
        array_id=str(finish.job_id) if finish.idx > 0 or finish.index_ranges else UNSET,
        user=clip(finish.user),
        name=clip(finish.name),
        queue=clip(finish.queue),
        state=State.COMPLETED if finish.succeeded else state_for(reason),
        exit_code=finish.exit_code,
        signal=finish.signal,
        submitted_at=from_epoch(finish.submit_time),
        started_at=started_at,
        ended_at=datetime.fromtimestamp(finish.end_time, UTC),
        elapsed_s=max(finish.end_time - finish.start_time, 0) if started_at else None,
        nodes=tuple(finish.slots),
        # numProcessors is the least that was asked for.
        cpus=sum(finish.slots.values()) or max(finish.num_processors, 0) or None,
        memory_used_bytes=finish.max_rmem_kb * 1024 if finish.max_rmem_kb > 0 else None,
        workdir=cwd,
        details={
            "uid": finish.uid,
            "raw_job_id": finish.job_id,
            "idx": finish.idx,
            "j_status": finish.j_status,
            "exit_status": finish.exit_status,
            "core_dumped": finish.core_dumped,
            "exit_info": finish.exit_info,
            "exit_reason": reason,
            "options": finish.options,
            "options2": finish.options2,
            "project": clip(finish.project),
            "job_description": clip(finish.description),
            "cwd": cwd,
            "out_file": clip(finish.out_file),
            "err_file": clip(finish.err_file),
            "res_req": clip(finish.res_req),
            "requeue_exit_values": clip(finish.requeue_exit_values),
            "time_limit_s": run_limit_s if run_limit_s > 0 else None,
            "cpu_time_s": finish.cpu_time_s,
            "memory_mean_bytes": avg_mem_kb * 1024 if avg_mem_kb > 0 else None,
        },
    )

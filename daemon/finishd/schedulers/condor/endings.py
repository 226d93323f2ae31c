"""From an HTCondor event, and what came before it, to an ending."""

from datetime import datetime, tzinfo

from finishd.model.ending import Ending, Scheduler, State, make_attempt_id
from finishd.schedulers.condor.notes import Job, Run
from finishd_parsers.condor.event import Code, Event, JobAd

STATES: dict[int, State] = {
    Code.EVICTED: State.EVICTED,
    Code.TERMINATED: State.FAILED,
    Code.ABORTED: State.CANCELLED,
    Code.HELD: State.HELD,
}
"""The events that are endings."""
RUN_LOST = (Code.SHADOW_EXCEPTION, Code.RECONNECT_FAILED)
"""These are evictions, unless one of the above follows to report the run."""

_NO_AD = JobAd()


def condor_attempt_id(cluster: str, job_id: str, code: int, at: datetime, zone: tzinfo) -> str:
    """The same in a user log and in the global log, in every date form.

    So it rests on this event alone, and leaves out what some forms lack: the year, the fraction
    of a second, and which pass of a repeated hour it was.
    """
    local = at.astimezone(zone)
    mark = f"{code} {local.month}/{local.day} {local.hour}:{local.minute}:{local.second}"
    return make_attempt_id(Scheduler.CONDOR, cluster, job_id, mark)


def condor_ending(
    event: Event, job: Job, run: Run, *, cluster: str, ended_at: datetime, zone: tzinfo
) -> Ending:
    job_id = f"{event.cluster}.{event.proc}"
    ad = job.ad or _NO_AD
    held = event.code == Code.HELD
    succeeded = event.code == Code.TERMINATED and event.exit_code == 0
    dag_node = job.dag_node or ad.dag_node
    used_mb = run.memory_peak_mb if run.memory_used_mb is None else run.memory_used_mb
    started_at = run.started_at
    state = State.EVICTED if event.code in RUN_LOST else STATES[event.code]
    loss = run.loss if state is State.EVICTED else None
    return Ending(
        attempt_id=condor_attempt_id(cluster, job_id, event.code, ended_at, zone),
        scheduler=Scheduler.CONDOR,
        cluster=cluster,
        job_id=job_id,
        array_id=str(event.cluster),
        user=ad.owner,
        name=dag_node or job.batch_name or ad.batch_name,
        state=State.COMPLETED if succeeded else state,
        exit_code=event.exit_code,
        signal=event.signal,
        submitted_at=job.submitted_at,
        started_at=started_at,
        ended_at=ended_at,
        elapsed_s=max(int((ended_at - started_at).total_seconds()), 0) if started_at else None,
        nodes=(run.host,) if run.host else (),
        cpus=run.cpus,
        gpus=run.gpus,
        memory_used_bytes=_bytes(used_mb),
        memory_requested_bytes=_bytes(job.memory_requested_mb),
        workdir=ad.iwd,
        details={
            "event": event.code,
            "reason": event.reason or (loss and loss.reason),
            "hold_code": event.reason_code if held else None,
            "hold_subcode": event.reason_subcode if held else None,
            "hold_reason": event.reason if held else None,
            "evict_code": None if held else event.reason_code,
            "evict_subcode": None if held else event.reason_subcode,
            "lost_by": loss and loss.code,
            "requeued": event.requeued,
            "follows_eviction": run.evicted,
            "core_dumped": event.core_dumped,
            "memory_peak_bytes": _bytes(run.memory_peak_mb),
            "memory_allocated_bytes": _bytes(run.memory_allocated_mb),
            "disk_requested_bytes": _bytes(job.disk_requested_kb, 2**10),
            "dag_node": dag_node,
            "dagman_job_id": ad.dagman_job_id,
            "owner": ad.owner,
            "iwd": ad.iwd,
            "out": ad.out,
            "err": ad.err,
            "account": ad.accounting_group,
            "global_job_id": ad.global_job_id,
            "num_job_starts": ad.num_job_starts,
        },
    )


def _bytes(amount: int | None, unit: int = 2**20) -> int | None:
    return None if amount is None or amount < 0 else amount * unit

"""An ending from what squeue says of a job, for sites that keep no record of endings."""

from datetime import UTC, datetime, tzinfo

from msgspec.structs import replace

from finishd.model.ending import Ending
from finishd.model.live import LiveJob
from finishd.schedulers.slurm.endings import slurm_ending
from finishd_parsers.hostlist import compress_hostlist
from finishd_parsers.slurm.jobcomp import Completion


def ending_in_queue(live: LiveJob, *, cluster: str, zone: tzinfo) -> Ending:
    """For a job that Slurm says has ended. It has the id that jobcomp and sacct would give it."""
    assert live.submitted_at
    said = live.details
    record = Completion(
        job_id=int(said["raw_job_id"]),
        user=live.user,
        uid=int(said["uid"]),
        name=said["name"],
        state=said["job_state"],
        partition=live.queue or "",
        time_limit=said["time_limit"],
        start_time="",
        end_time="",
        node_list=compress_hostlist(live.nodes) or "(null)",
        proc_count="",
        workdir=live.workdir or "",
        tres=said["tres"],
        account=live.account or "",
        qos=said["qos"],
        cluster=cluster,
        submit_time="",
        array_job_id=live.array_id or "",
        array_task_id=live.job_id.partition("_")[2],
        het_job_id=said["het_job_id"],
        het_job_offset=said["het_job_offset"],
        derived_exit_code=said["derived_exit_code"],
        exit_code=said["exit_code"],
    )
    ending = slurm_ending(
        record,
        {},
        cluster=cluster,
        submitted_at=live.submitted_at.astimezone(zone),
        started_at=live.started_at,
        ended_at=live.ended_at or datetime.now(UTC),
    )
    # After a requeue the derived code may be that of an earlier attempt.
    step_failed = ending.details["step_failed"] and not live.restarts
    return replace(
        ending,
        # squeue's time is exact, whereas jobcomp's needs a guess in a repeated hour.
        submitted_at=live.submitted_at,
        details=ending.details | {"seen_in": "squeue", "step_failed": step_failed},
    )

"""The cluster's jobs as finishd sees them, in terms that the release knows too."""

from datetime import UTC, datetime

from benchmarks.simulation import world
from benchmarks.simulation.cluster import Job
from finishd.model.ending import Ending, Scheduler, State
from finishd.model.live import LiveJob, Phase
from finishd.model.verdict import Cause, DecidedBy, Evidence, JobVerdict, Progress, Verdict

EPOCH = 1_700_000_000
NAMES = tuple(f"gpu{number:03}" for number in range(world.NODES))
NUMBERS = {name: number for number, name in enumerate(NAMES)}
_WAYS_TO_FAIL = 5
"""How many rules share each cause."""


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(EPOCH + seconds, UTC)


def ending(job: Job) -> Ending:
    assert job.end
    assert job.started_at is not None
    return Ending(
        attempt_id=f"{job.id}-{job.restarts}",
        scheduler=Scheduler.SLURM,
        cluster="simulated",
        job_id=job.id,
        user=job.order.user,
        queue="gpu",
        state=_state(job),
        submitted_at=moment(job.submitted_at),
        started_at=moment(job.started_at),
        ended_at=moment(job.end.at),
        nodes=tuple(NAMES[node] for node in job.nodes),
        gpus=world.GPUS_A_NODE * job.order.size,
    )


def verdict(job: Job) -> JobVerdict:
    assert job.end
    cause, suspect = Cause(job.end.cause), job.end.suspect
    if cause is Cause.GPU_HARDWARE and len(job.nodes) == 1:
        suspect = job.nodes[0]
    by_rule = cause is not Cause.UNKNOWN and not job.end.lost_node
    rule = f"{cause}.{(job.order.array or job.order.number) % _WAYS_TO_FAIL}"
    by = DecidedBy.SCHEDULER if job.end.lost_node else DecidedBy.RULE if by_rule else DecidedBy.NONE
    said = Verdict(
        action=cause.action,
        cause=cause,
        summary="",
        advice="",
        decided_by=by,
        rule=rule if by_rule else None,
        evidence=() if job.end.lost_node else (Evidence(line=1, text="error"),),
        suspect_nodes=() if suspect is None else (NAMES[suspect],),
        fingerprint=rule,
        progress=Progress(last_checkpoint=job.saved_s) if job.saved_s else None,
    )
    return JobVerdict.of(ending(job), said)


def live(job: Job) -> LiveJob:
    waits = job.started_at is None
    return LiveJob(
        job_id=job.id,
        user=job.order.user,
        phase=Phase.ENDED if job.end else Phase.PENDING if waits else Phase.RUNNING,
        state=_state(job) if job.end else None,
        submitted_at=moment(job.submitted_at),
        started_at=None if job.started_at is None else moment(job.started_at),
        ended_at=moment(job.end.at) if job.end else None,
        queue="gpu",
        array_id=str(job.order.array) if job.order.array else None,
        consent=job.order.consent or None,
        restarts=job.restarts,
        nodes=tuple(NAMES[node] for node in job.nodes),
    )


def _state(job: Job) -> State:
    assert job.end
    if job.end.lost_node:
        return State.NODE_FAIL
    return State.FAILED if job.end.cause else State.COMPLETED

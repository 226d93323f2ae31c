"""Put what has been learnt of a job into words and figures, for people and for messages."""

import time
from datetime import UTC, datetime

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.ending import Scheduler
from finishd.model.job_words import Word
from finishd.model.running import RunningJob
from finishd.model.verdict import Progress, Verdict
from finishd.model.watch import Rhythm, Standing
from finishd.policy import hang
from finishd.stages.watch.look import Looker, blind
from finishd.stages.watch.trail import Target, Trail

_UNCLEAR = " Its finishd:stall= is not understood: give auto, off or a time such as 20m."


def unwatchable(job: RunningJob) -> str | None:
    """Why its output is not even looked at."""
    if job.stall is Word.OFF:
        return "It has asked not to be watched."
    return "It is suspended." if job.live.suspended else None


def standing_now(
    looker: Looker, config: Config, scheduler: Scheduler, cluster: str, job: RunningJob
) -> tuple[Standing, Verdict | None]:
    """From one look, with no daemon. The verdict is that of a job that is stalled or has failed."""
    target = Target.of(job)
    if why := unwatchable(job):
        trail = blind(Trail(), why, time.time(), config.watch)
    else:
        trail = looker.glance(target)
    judgement = hang.judge(trail.rhythm, target.terms, config.watch)._replace(stop_at=None)
    standing = standing_of(scheduler, cluster, job, trail.rhythm, judgement)
    return standing, verdict_of(trail, judgement) if standing.status.is_stuck else None


def standing_of(
    scheduler: Scheduler, cluster: str, job: RunningJob, rhythm: Rhythm, judgement: hang.Judgement
) -> Standing:
    live, last = job.live, rhythm.last
    assert live.started_at
    since = rhythm.silent_since or rhythm.alive_at or live.started_at.timestamp()
    silent_s = None if rhythm.problem else max(0, round(rhythm.looked_at - since))
    return Standing(
        scheduler=scheduler,
        cluster=cluster,
        job_id=live.job_id,
        user=live.user,
        status=judgement.status,
        reason=judgement.reason + (_UNCLEAR if job.stall is Word.UNCLEAR else ""),
        started_at=live.started_at,
        looked_at=moment(rhythm.looked_at),
        nodes=live.nodes,
        gpus=job.gpus,
        step=last.number if last else None,
        total_steps=last.total if last else None,
        step_s=rhythm.step_s and float(f"{rhythm.step_s:.3g}"),
        silent_s=silent_s,
        last_checkpoint=rhythm.checkpoint,
        checkpoint_at=moment(rhythm.saved_at) if rhythm.saved_at else None,
        gpu_hours=gpu_hours(job, silent_s or 0) if judgement.status.is_stuck else None,
        stop_at=moment(judgement.stop_at) if judgement.stop_at else None,
    )


def verdict_of(trail: Trail, judgement: hang.Judgement) -> Verdict:
    """For a job that is stalled or has failed."""
    verdict, rhythm = trail.verdict, trail.rhythm
    assert verdict
    progress = Progress(
        last_iteration=rhythm.last.number if rhythm.last else None,
        last_checkpoint=rhythm.checkpoint,
        mean_iteration_time_ms=rhythm.usual_step_s and round(1000 * rhythm.usual_step_s, 1),
    )
    return replace(
        verdict,
        summary=verdict.summary if rhythm.fatal else f"{verdict.summary} {judgement.reason}",
        progress=None if progress == Progress() else progress,
    )


def gpu_hours(job: RunningJob, seconds: float) -> float | None:
    return None if job.gpus is None else round(job.gpus * seconds / 3600, 3)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(min(seconds, 2**35)), UTC)

"""Whether a job has moved since finishd planned its restart, and whether that can be told."""

from collections.abc import Iterable
from enum import Enum, auto

from finishd.model.ending import Ending
from finishd.model.live import LiveJob, Phase
from finishd.model.restarts import Plan


class Movement(Enum):
    NONE = auto()
    NONE_SEEN = auto()
    """It looks as it did, but so would a rerun that had already ended."""
    RAN_AGAIN = auto()
    OTHER = auto()
    """It is gone, is another job with the same id, or has changed without running."""


def movement(plan: Plan, now: LiveJob | None, same_attempt: bool) -> Movement:
    then, ending = plan.live, plan.verdict.ending
    if now is None or now.user != then.user or is_namesake(ending, now):
        return Movement.OTHER
    unchanged = same_attempt and (now.restarts, now.ended_at) == (then.restarts, then.ended_at)
    if now.restarts is None:
        # Without a count of restarts, a rerun shows only in how and when the job ended.
        if not unchanged or now.state is not then.state or then.details not in ({}, now.details):
            return Movement.RAN_AGAIN
        return Movement.NONE if _rerun_would_show(now) else Movement.NONE_SEEN
    if unchanged:
        return Movement.NONE
    waits_or_runs = now.phase in (Phase.PENDING, Phase.RUNNING)
    if waits_or_runs or now.restarts > (then.restarts or 0) or now.started_at != then.started_at:
        return Movement.RAN_AGAIN
    return Movement.OTHER


def is_namesake(ending: Ending, live: LiveJob) -> bool:
    """Whether `live` is a later job that was given the same id."""
    return live.first_submitted_at is not None and live.first_submitted_at > ending.ended_at


def ended_again(ending: Ending, others: Iterable[Ending]) -> bool:
    """Whether one of the `others` is a later attempt of this very job."""
    return any(
        _job(other) == _job(ending)
        and not other.from_output
        and (other.ended_at, other.started_at or other.ended_at)
        > (ending.ended_at, ending.started_at or ending.ended_at)
        for other in others
    )


def _job(ending: Ending) -> tuple[object, ...]:
    return ending.scheduler, ending.cluster, ending.job_id, ending.user, ending.submitted_at


def _rerun_would_show(job: LiveJob) -> bool:
    """A rerun starts after this attempt's end, so it cannot show a start before that end.

    LSF's times are to the minute, and its details have the seconds if bjobs gave them.
    """
    if job.started_at is None or job.ended_at is None:
        return False
    seconds = job.details.get("start_second"), job.details.get("end_second")
    return job.started_at != job.ended_at or (all(seconds) and seconds[0] != seconds[1])

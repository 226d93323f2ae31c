from datetime import UTC, datetime, timedelta

from finishd.model.ending import Ending, Scheduler, State
from finishd.model.live import LiveJob, Phase
from finishd.model.verdict import Cause, DecidedBy, JobVerdict, Progress, Verdict

NOW = datetime(2026, 3, 1, 3, 0, tzinfo=UTC)


def ending(job_id="7", at=NOW, **fields):
    defaults = {
        "attempt_id": f"{job_id}@{at.timestamp():.0f}",
        "scheduler": Scheduler.LSF,
        "cluster": "alpha",
        "user": "alice",
        "state": State.FAILED,
        "exit_code": 1,
        "submitted_at": at.replace(hour=0, minute=0, second=0) - timedelta(days=2),
        "started_at": at - timedelta(seconds=30),
    }
    return Ending(job_id=job_id, ended_at=at, **defaults | fields)


def verdict(cause=Cause.NETWORK, of=None, checkpoint=None, iteration=None, **fields):
    defaults = {
        "action": cause.action,
        "summary": "It broke.",
        "advice": "Try again.",
        "decided_by": DecidedBy.RULE,
        "progress": Progress(last_checkpoint=checkpoint, last_iteration=iteration),
    }
    return JobVerdict.of(of or ending(), Verdict(cause=cause, **defaults | fields))


def live(**fields):
    defaults = {
        "job_id": "7",
        "user": "alice",
        "phase": Phase.ENDED,
        "consent": True,
        "restarts": 0,
    }
    return LiveJob(**defaults | fields)

"""Each job's earlier attempts, and the restarts that were granted."""

import msgspec

from finishd.model.ending import Ending
from finishd.model.live import LiveJob
from finishd.model.restarts import PastAttempt
from finishd.model.verdict import JobVerdict
from finishd.store import stories
from finishd.store.database import Store

_DECODER = msgspec.json.Decoder(PastAttempt)
_OF_JOB = "job_id = ? AND scheduler = ? AND cluster = ?"
_IS_VICTIM = "attempt_id IN (SELECT attempt_id FROM victims)"


def add(store: Store, verdict: JobVerdict, attempt: PastAttempt, live: LiveJob | None) -> None:
    owner, array_id = (live.user, live.array_id) if live else (verdict.user, None)
    with store.transaction() as db:
        db.execute(
            "INSERT OR IGNORE INTO past_attempts VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?)",
            (
                *(live.job_id if live else verdict.job_id, verdict.attempt_id),
                *(verdict.scheduler, verdict.cluster, owner, array_id),
                *(attempt.ended_at, msgspec.json.encode(attempt)),
            ),
        )


def set_granted(store: Store, verdict: JobVerdict, live: LiveJob, at: float | None) -> None:
    with store.transaction() as db:
        db.execute(
            "UPDATE past_attempts SET granted_at = ? WHERE job_id = ? AND attempt_id = ?",
            (at, live.job_id, verdict.attempt_id),
        )


def others(store: Store, verdict: JobVerdict, live: LiveJob) -> list[PastAttempt]:
    """The job's attempts other than the verdict's, oldest first."""
    rows = store.db.execute(
        f"SELECT body, granted_at, {_IS_VICTIM} FROM past_attempts WHERE {_OF_JOB}"
        " AND user = ? AND attempt_id != ? ORDER BY ended_at",
        (live.job_id, verdict.scheduler, verdict.cluster, live.user, verdict.attempt_id),
    )
    return [
        msgspec.structs.replace(_DECODER.decode(body), granted=at is not None, free=bool(victim))
        for body, at, victim in rows
    ]


def other_endings(store: Store, verdict: JobVerdict) -> list[Ending]:
    """The stored endings of other attempts under the verdict's job id, on any cluster."""
    endings = (story.ending for story in stories.of_job(store, verdict.job_id))
    return [ending for ending in endings if ending.attempt_id != verdict.attempt_id]


def forget_namesakes(store: Store, verdict: JobVerdict, live: LiveJob) -> None:
    """Drop what is known of earlier jobs that had this id."""
    if (born_at := _born_at(store, verdict, live)) is not None:
        with store.transaction() as db:
            db.execute(
                f"DELETE FROM past_attempts WHERE {_OF_JOB} AND ended_at < ?",
                (live.job_id, verdict.scheduler, verdict.cluster, born_at),
            )


def _born_at(store: Store, verdict: JobVerdict, live: LiveJob) -> float | None:
    """A time before which the id was another job's."""
    if live.first_submitted_at is not None:
        return live.first_submitted_at.timestamp()
    if live.submitted_at is None or live.restarts is None:
        return None
    # Slurm renews the submit time at a requeue. An attempt that ended before that time, and yet
    # had as many restarts behind it, was not of this job.
    return max(
        (
            each.ended_at + 1
            for each in others(store, verdict, live)
            if each.ended_at < live.submitted_at.timestamp()
            and each.restarts is not None
            and each.restarts >= live.restarts
        ),
        default=None,
    )


def granted_since(
    store: Store, verdict: JobVerdict, live: LiveJob, since: float
) -> tuple[int, int, int]:
    """How many restarts went to the job's array, to its user and to its cluster.

    Those of an incident's victims do not count, even if they were granted before it was known.
    """
    array, user, cluster = store.db.execute(
        "SELECT total(array_id = ? AND user = ?), total(user = ?), count(*) FROM past_attempts"
        f" WHERE granted_at > ? AND scheduler = ? AND cluster = ? AND NOT {_IS_VICTIM}",
        (live.array_id, live.user, live.user, since, verdict.scheduler, verdict.cluster),
    ).fetchone()
    return int(array), int(user), cluster


def prune(store: Store, cutoff: float) -> None:
    """Forget the jobs that have had no ending since `cutoff`."""
    with store.transaction() as db:
        db.execute(
            "DELETE FROM past_attempts WHERE (job_id, scheduler, cluster, ifnull(user, '')) IN"
            " (SELECT job_id, scheduler, cluster, ifnull(user, '') FROM past_attempts"
            " GROUP BY 1, 2, 3, 4 HAVING max(ended_at) < ?)",
            (cutoff,),
        )

"""What the restarter remembers: jobs' earlier attempts, its brakes, and restarts under way."""

from datetime import datetime
from enum import StrEnum

import msgspec

from finishd.model.decision import Changes
from finishd.model.incident import Incident, IncidentKind
from finishd.model.live import LiveJob
from finishd.model.verdict import JobVerdict, Progress, Revision


class PastAttempt(msgspec.Struct, frozen=True, kw_only=True):
    """An attempt that ended badly, as far as the budget cares."""

    ended_at: float
    restarts: int | None = None
    """The scheduler's count at that attempt, if it was asked in time."""
    checkpoint: int | None = None
    iteration: int | None = None
    fingerprint: str | None = None
    granted: bool = False
    """Whether finishd restarted it, or would have."""
    free: bool = False
    """Whether an incident ended it, so that it costs no budget."""

    @classmethod
    def of(cls, verdict: JobVerdict, restarts: int | None = None) -> "PastAttempt":
        progress = verdict.progress or Progress()
        # A file has no step, but its time orders it among the job's other checkpoints just as well.
        saved_at = progress.last_checkpoint is None and progress.checkpoint_saved_at
        return cls(
            ended_at=verdict.ending.ended_at.timestamp(),
            restarts=restarts,
            checkpoint=int(saved_at.timestamp()) if saved_at else progress.last_checkpoint,
            iteration=progress.last_iteration,
            fingerprint=verdict.fingerprint,
        )


class Pause(msgspec.Struct, frozen=True, kw_only=True):
    since: datetime
    by: str
    reason: str | None = None
    until: datetime | None = None
    keep: bool = False
    """Whether the jobs that deserve a restart wait for its end."""


class OpenBreaker(msgspec.Struct, frozen=True, kw_only=True):
    scheduler: str
    cluster: str
    opened_at: datetime
    until: datetime


class Load(msgspec.Struct, frozen=True, kw_only=True):
    """The brakes, and the restarts granted lately in a job's array, to its user and cluster."""

    pause: Pause | None = None
    breaker: OpenBreaker | None = None
    array: int | None = None
    """None if the job is in no array."""
    user: int = 0
    cluster: int = 0
    incident: Incident | None = None
    """The one that ended the attempt."""
    waiting: int = 0
    user_waiting: int = 0
    """For a cap."""

    @property
    def outage(self) -> Incident | None:
        """The attempt's incident, if that is an outage which is still on."""
        found = self.incident
        return (
            found if found and found.kind is IncidentKind.OUTAGE and not found.closed_at else None
        )


class Step(StrEnum):
    WAITING = "waiting"
    """Backing off or held back; the scheduler has not been told anything."""
    ACTING = "acting"
    """The command may or may not have been given."""
    WATCHING = "watching"
    """Restarted, and the outcome is still to come."""


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """A restart that was granted. `live` is the job as it was then."""

    verdict: JobVerdict
    live: LiveJob
    code: str
    reason: str
    changes: Changes
    warnings: tuple[str, ...] = ()
    step: Step = Step.ACTING
    due_at: float
    commanded: bool = True
    """False only while it is certain that no command has been given."""
    unanswered: str | None = None
    """What came instead of an answer to the last command."""
    accepted: bool = False
    """Whether the scheduler is known to have taken the command."""
    adjusted: bool = False
    """Whether the job has been changed, so that `changes` are those that were made."""
    tries: int = 0
    waits_for: str | None = None
    """What has held it back, even if that is over."""
    revision: Revision | None = None

    @property
    def retry_by(self) -> str | None:
        return self.revision.retry_by if self.revision else None

"""What a person asks of stored attempts, or of messages as they come."""

from dataclasses import dataclass
from datetime import datetime

from finishd.model.message import (
    DecisionMessage,
    FinishedMessage,
    IncidentMessage,
    Message,
    OutcomeMessage,
    RevisedMessage,
    StallMessage,
    VerdictMessage,
    job_of,
)


@dataclass(frozen=True, kw_only=True)
class Query:
    """A match has one of the values of each field that is given."""

    schedulers: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    decisions: tuple[str, ...] = ()
    failed: bool = False
    """Leaves out clean completions."""
    jobs: tuple[str, ...] = ()
    """Jobs or whole arrays."""

    # For attempts only.
    since: datetime | None = None
    """The earliest end."""
    until: datetime | None = None
    """Ends at this time or later are left out."""
    name: str | None = None
    """A part of the job's name, with ASCII letters in either case."""
    fingerprints: tuple[str, ...] = ()
    incident_id: str | None = None
    """Its victims."""
    suspects: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    """Where the attempt ran."""

    # For messages only.
    kinds: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()

    def matches(self, message: Message) -> bool:
        """A message that lacks a field which is asked for does not match."""
        data = message.data
        state = cause = action = decision = None
        match message:
            case FinishedMessage():
                if self.failed and not message.data.needs_verdict:
                    return False
                state = message.data.state
            case VerdictMessage(data=verdict) | RevisedMessage(data=verdict):
                state, cause, action = verdict.ending.state, verdict.cause, verdict.action
            case DecisionMessage():
                decision = message.data.decision
            case OutcomeMessage():
                state, cause = message.data.state, message.data.cause
            case IncidentMessage() | StallMessage():
                cause = message.data.cause
        fields = (
            (self.kinds, message.kind),
            (self.schedulers, data.scheduler),
            (self.users, getattr(data, "user", None)),
            (self.states, state),
            (self.causes, cause),
            (self.actions, action),
            (self.decisions, decision),
        )
        of_a_job = not self.jobs or any(is_within(job_of(message) or "", job) for job in self.jobs)
        return of_a_job and all(value in asked for asked, value in fields if asked)


def is_within(job_id: str, job_or_array: str) -> bool:
    """A task's id is its array's and then a mark. Decisions and older endings name no array."""
    return job_id.startswith(job_or_array) and not job_id[len(job_or_array) :][:1].isalnum()

"""What is seen of a running job, what is learnt from that, and what is said of it."""

from enum import StrEnum
from typing import Literal

import msgspec

from finishd.model.ending import Scheduler, Time
from finishd.model.verdict import Cause, Evidence


class Status(StrEnum):
    STARTING = "starting"
    PROGRESSING = "progressing"
    SLOW = "slow"
    STALLED = "stalled"
    FAILED = "failed"
    """It has printed a fatal error, and still holds its nodes."""
    UNKNOWN = "unknown"

    @property
    def is_stuck(self) -> bool:
        return self in (Status.STALLED, Status.FAILED)


class Doing(StrEnum):
    """What the end of a job's output shows."""

    STEPS = "steps"
    OTHER = "other"
    """Something new has followed its last step."""
    ANNOUNCED = "announced"
    """Work that is often silent, such as an evaluation or a checkpoint."""
    FINISHED = "finished"
    """Its count has reached the total."""


class Stepped(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """New steps of progress."""

    at: float
    lines: int = 1
    """How many like lines reported them."""
    number: int | None = None
    total: int | None = None
    overall: int | None = None
    """A number that goes on rising from one epoch to the next."""
    step_s: float | None = None
    """The time of one step, as far as these lines alone tell."""
    every_s: float | None = None
    """The longest time between two arrivals of such lines, as far as they alone tell."""
    guessed: bool = False
    """No rule knows these lines. They only hold a number that rises."""


class Sighting(msgspec.Struct, frozen=True, kw_only=True):
    """What one look at a job's files found. Times are epoch seconds."""

    at: float
    problem: str | None = None
    """Why nothing can be told, as a sentence."""
    stepped: Stepped | None = None
    alive_at: float | None = None
    """When it last stepped, saved a checkpoint or printed something new."""
    doing: Doing | None = None
    saved_at: float | None = None
    checkpoint: int | None = None


class Rhythm(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """What has been learnt of one attempt. Times are epoch seconds."""

    looked_at: float = 0
    watched_since: float = 0
    """It has been looked at without a break since then. No earlier silence counts against it."""
    problem: str | None = None
    alive_at: float | None = None
    doing: Doing = Doing.STEPS
    last: Stepped | None = None
    lines: int = 0
    pauses: int = 0
    """How many times the wait for its next sign of life was measured."""
    longest_s: float = 0
    longest_aside_s: float = 0
    """These two are its longest pauses: after a step, and in other work."""
    step_s: float | None = None
    usual_step_s: float | None = None
    slow_looks: int = 0
    saved_at: float | None = None
    checkpoint: int | None = None
    fatal: str | None = None
    """The summary of an error that seems to have ended its program."""
    stalled_at: float | None = None
    """When it was found stalled or failed, if it has not recovered."""
    silent_since: float | None = None
    """When that silence began."""
    stirs: int = 0
    """Looks since then that found new output, but no step."""


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    """How a running job is doing. `gpu_hours` are those that its stall has cost so far."""

    scheduler: Scheduler
    cluster: str
    job_id: str
    user: str
    status: Status
    reason: str
    started_at: Time
    looked_at: Time
    nodes: tuple[str, ...] = ()
    gpus: int | None = None
    step: int | None = None
    total_steps: int | None = None
    step_s: float | None = None
    silent_s: int | None = None
    last_checkpoint: int | None = None
    checkpoint_at: Time | None = None
    gpu_hours: float | None = None
    stop_at: Time | None = None
    waits_for: Literal["outage"] | None = None
    """Set in place of `stop_at` while it would be stopped but for an outage."""
    incident_id: str | None = None


class StallReport(Standing, frozen=True, kw_only=True):
    """A stall and its recovery have the same `stall_id`, `cause` and `evidence`."""

    stall_id: str
    array_id: str | None = None
    name: str | None = None
    quiet: bool = False
    """Whether the job has asked that nobody be told of it."""
    cause: Cause
    summary: str
    evidence: tuple[Evidence, ...] = ()

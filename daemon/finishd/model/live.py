"""What the scheduler says of a job now, as opposed to what a log said of it."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import msgspec

from finishd.model.ending import State


class Phase(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETING = "completing"
    """Ended, but its processes may still be writing."""
    HELD = "held"
    ENDED = "ended"


class Obstacle(StrEnum):
    """Why a job that has stopped is not finishd's to restart."""

    INTERACTIVE = "interactive"
    DAG_NODE = "dag_node"
    HELD_BY_PERSON = "held_by_person"
    HELD_BY_SITE = "held_by_site"
    SCHEDULER_RESTARTS = "scheduler_restarts"
    NOT_REQUEUEABLE = "not_requeueable"
    NOT_HELD = "not_held"
    NOT_LEADER = "not_leader"


class Successor(NamedTuple):
    """A job that was to run only after another had ended."""

    job_id: str
    certain: bool = True
    """False if the scheduler can no longer show what the job was waiting for."""
    awaited: bool = False
    """Whether the scheduler should know more in a few seconds."""


class LiveJob(msgspec.Struct, frozen=True, kw_only=True):
    """A job as its scheduler knows it. `stdout` and `stderr` are absolute and expanded."""

    job_id: str
    """Names exactly this task to the scheduler's commands, whichever id it was looked up by."""
    user: str
    phase: Phase
    suspended: bool = False
    """It counts as running, but its processes have been stopped for a while."""
    state: State | None = None
    """How the attempt ended; None while it has not."""
    step_failed: bool | None = None
    """Whether a step of this attempt or an earlier one failed, if the scheduler knows of steps."""
    submitted_at: datetime | None = None
    first_submitted_at: datetime | None = None
    """Where known. An ending before this time was of another job with the same id."""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    account: str | None = None
    queue: str | None = None
    array_id: str | None = None
    consent: bool | None = None
    """What the job itself says about restarts."""
    quiet: bool = False
    """Whether it has asked that nobody be told of it."""
    log_globs: tuple[str, ...] = ()
    checkpoint_globs: tuple[str, ...] = ()
    """These two are as the job gave them: more of its logs, and the files that it saves."""
    restarts: int | None = None
    """How often it was started again, by anyone, if the scheduler counts."""
    nodes: tuple[str, ...] = ()
    memory_bytes: int | None = None
    """On each node; None where finishd cannot change it."""
    obstacle: Obstacle | None = None
    obstacle_reason: str | None = None
    """The obstacle in the scheduler's own terms, with the remedy, where it has any."""
    components: tuple["LiveJob", ...] = ()
    """All parts of a heterogeneous job, on its leader."""
    details: dict[str, str] = {}
    """The scheduler's own fields, for its own actions."""

"""What the restarter made of a verdict, and what came of it."""

from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec

from finishd.model.ending import Attempt, State
from finishd.model.verdict import Cause


class DecisionKind(StrEnum):
    RESTARTED = "restarted"
    WOULD_RESTART = "would_restart"
    DECLINED = "declined"
    FAILED = "failed"


class Changes(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is to be different in the next attempt. Applying it twice does no harm."""

    excluded_nodes: tuple[str, ...] = ()
    """In addition to those that the job excludes already."""
    memory_bytes: int | None = None
    """On each node."""
    not_before: datetime | None = None
    revived_jobs: tuple[str, ...] = ()
    """Those that needed the job to succeed, and now wait for its rerun."""


class Decision(Attempt, frozen=True, kw_only=True):
    """`code` is stable, `reason` is a sentence, and `changes` is what was altered in the job."""

    decision: DecisionKind
    code: str
    reason: str
    changes: dict[str, Any] = {}
    warnings: tuple[str, ...] = ()
    """Sentences on what a person should know, such as dependents that will never start."""
    waits_for: str | None = None
    """What holds the rerun back: `outage`, `paused`, `breaker_open`, `user_cap` or `array_cap`."""
    incident_id: str | None = None
    revision_id: str | None = None
    """Set if it answers a revised verdict, and so takes the place of an earlier decision."""


class Result(StrEnum):
    RECOVERED = "recovered"
    PROGRESSED = "progressed"
    FAILED_AGAIN = "failed_again"
    UNKNOWN = "unknown"
    """No ending came: the job was purged, or was watched for as long as history is kept."""


class Outcome(Attempt, frozen=True, kw_only=True):
    """How an attempt that finishd started came to an end."""

    result: Result
    restart_of: str | None = None
    """The `attempt_id` of the decision that started it."""
    state: State | None = None
    cause: Cause | None = None

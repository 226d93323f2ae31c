"""What the policy can answer. The codes are public, and docs/restarts.md explains each."""

from enum import StrEnum
from typing import NamedTuple

from finishd.model.decision import Changes


class Code(StrEnum):
    # Reasons to restart.
    RESTARTABLE_CAUSE = "restartable_cause"
    MORE_MEMORY = "more_memory"
    CHECKPOINT_ADVANCED = "checkpoint_advanced"
    RETRY = "retry"
    STALLED = "stalled"
    # From the verdict alone.
    INCONSISTENT = "inconsistent"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    SCHEDULER_RESTARTS = "scheduler_restarts"
    NOT_RESTARTABLE = "not_restartable"
    CAUSE_UNKNOWN = "cause_unknown"
    CAUSE_OFF = "cause_off"
    LLM_NOT_TRUSTED = "llm_not_trusted"
    TOO_OLD = "too_old"
    # From the scheduler's answer.
    SCHEDULER_UNAVAILABLE = "scheduler_unavailable"
    OTHER_CLUSTER = "other_cluster"
    PURGED = "purged"
    WRONG_OWNER = "wrong_owner"
    SUPERSEDED = "superseded"
    STILL_RUNNING = "still_running"
    CONTRADICTED = "contradicted"
    NO_CONSENT = "no_consent"
    OPTED_OUT = "opted_out"
    INTERACTIVE = "interactive"
    DAG_NODE = "dag_node"
    HELD_BY_PERSON = "held_by_person"
    HELD_BY_SITE = "held_by_site"
    NOT_REQUEUEABLE = "not_requeueable"
    NOT_HELD = "not_held"
    NOT_LEADER = "not_leader"
    # From the history.
    ALREADY_DECIDED = "already_decided"
    CRASH_LOOP = "crash_loop"
    BUDGET_SPENT = "budget_spent"
    NO_PROGRESS = "no_progress"
    MEMORY_CAP = "memory_cap"
    NO_REMEDY = "no_remedy"
    PAUSED = "paused"
    OUTAGE = "outage"
    BREAKER_OPEN = "breaker_open"
    ARRAY_CAP = "array_cap"
    USER_CAP = "user_cap"
    # From the jobs that depend on it.
    HAS_SUCCESSOR = "has_successor"
    # From the attempt to act.
    REFUSED = "refused"
    UNCONFIRMED = "unconfirmed"


class Restart(NamedTuple):
    code: Code
    reason: str
    changes: Changes
    waits_for: Code | None = None


class Decline(NamedTuple):
    code: Code
    reason: str

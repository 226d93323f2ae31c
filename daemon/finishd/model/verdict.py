"""Why an attempt ended, and whether running it again can help."""

from enum import StrEnum
from typing import Any

import msgspec

from finishd.model.collectives import Collectives
from finishd.model.ending import Ending, Scheduler, Time, attempt_fields


class Action(StrEnum):
    RESTART = "restart"
    STOP = "stop"
    UNKNOWN = "unknown"


class Cause(StrEnum):
    GPU_HARDWARE = "gpu_hardware"
    NETWORK = "network"
    NODE_FAILURE = "node_failure"
    HANG = "hang"
    FILESYSTEM = "filesystem"
    SERVICE = "service"
    PREEMPTED = "preempted"
    REQUEUED = "requeued"
    STEP_CANCELLED = "step_cancelled"
    GPU_OOM = "gpu_oom"
    HOST_OOM = "host_oom"
    USER_CODE = "user_code"
    CONFIGURATION = "configuration"
    ENVIRONMENT = "environment"
    DATA = "data"
    NUMERICAL = "numerical"
    DISK_FULL = "disk_full"
    PERMISSION = "permission"
    TIME_LIMIT = "time_limit"
    CANCELLED = "cancelled"
    COMPLETED = "completed"
    UNKNOWN = "unknown"

    @property
    def action(self) -> Action:
        """What this cause calls for."""
        if self is Cause.UNKNOWN:
            return Action.UNKNOWN
        return Action.RESTART if self in _TRANSIENT else Action.STOP


_TRANSIENT = frozenset(
    {
        Cause.GPU_HARDWARE,
        Cause.NETWORK,
        Cause.NODE_FAILURE,
        Cause.HANG,
        Cause.FILESYSTEM,
        Cause.SERVICE,
        Cause.PREEMPTED,
        Cause.REQUEUED,
        Cause.STEP_CANCELLED,
    }
)


class DecidedBy(StrEnum):
    SCHEDULER = "scheduler"
    RULE = "rule"
    LLM = "llm"
    NONE = "none"
    INCIDENT = "incident"
    PERSON = "person"


class Evidence(msgspec.Struct, frozen=True, kw_only=True):
    """A line of a job's log, with secrets masked. `line` counts from 1."""

    line: int
    text: str
    file: str | None = None


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    """How far training came. `last_checkpoint` is the iteration that was last saved."""

    last_iteration: int | None = None
    last_checkpoint: int | None = None
    mean_iteration_time_ms: float | None = None
    tflops_per_gpu: float | None = None
    checkpoint_saved_at: Time | msgspec.UnsetType = msgspec.UNSET
    """When the attempt last changed a file of its `finishd:checkpoint=`. Left out if it did not."""


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """Why an attempt ended. The first line of `evidence` is the root cause."""

    action: Action
    cause: Cause
    summary: str
    advice: str
    decided_by: DecidedBy
    rule: str | None = None
    evidence: tuple[Evidence, ...] = ()
    rank: int | None = None
    suspect_nodes: tuple[str, ...] = ()
    fingerprint: str | None = None
    progress: Progress | None = None
    resumable: bool | None = None
    repeats: int | None = None
    """How many cycles in a row, if several, a passing fault has ended so without progress."""
    collectives: Collectives | msgspec.UnsetType = msgspec.UNSET
    """Left out unless the attempt's flight-recorder dumps blame ranks."""


class JobVerdict(Verdict, frozen=True, kw_only=True):
    """A verdict with the ending that it explains, so that a consumer needs no other message."""

    attempt_id: str
    scheduler: Scheduler
    cluster: str
    job_id: str
    user: str | None = None
    ending: Ending

    @classmethod
    def of(cls, ending: Ending, verdict: Verdict) -> "JobVerdict":
        return cls(**msgspec.structs.asdict(verdict), **attempt_fields(ending), ending=ending)


def revision_of(verdict: JobVerdict) -> "Revision | None":
    return verdict.revision if isinstance(verdict, RevisedVerdict) else None


class Revision(msgspec.Struct, frozen=True, kw_only=True):
    """Why a verdict was changed: by an incident, by new rules, or by a person."""

    revision_id: str
    incident_id: str | None = None
    retry_by: str | None = None
    """Who ran `finishd retry`."""
    corrected_by: str | None = None
    """Who ran `finishd correct`."""
    rejudged: bool = False
    """Whether `finishd rejudge` put the attempt to the rules again."""
    previous_cause: Cause
    previous_summary: str

    @property
    def asks_for_restart(self) -> bool:
        """A correction or new rules only set the record straight."""
        return not (self.corrected_by or self.rejudged)


class RevisedVerdict(JobVerdict, frozen=True, kw_only=True):
    """Takes the place of the attempt's earlier verdict."""

    revision: Revision

    @classmethod
    def revising(cls, old: JobVerdict, revision: Revision, **changes: Any) -> "RevisedVerdict":
        changes = {"action": Action.RESTART, "revision": revision, **changes}
        return cls(**msgspec.structs.asdict(old) | changes)

"""How one attempt of a job ended, in the same terms for every scheduler."""

import hashlib
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

import msgspec

Time = Annotated[datetime, msgspec.Meta(tz=True)]

DEFAULT_CLUSTER = "default"
"""For every scheduler, where neither the record nor the config names the cluster."""


class Scheduler(StrEnum):
    LSF = "lsf"
    SLURM = "slurm"
    CONDOR = "condor"


class State(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    NODE_FAIL = "node_fail"
    PREEMPTED = "preempted"
    REQUEUED = "requeued"
    HELD = "held"
    EVICTED = "evicted"


class Attempt(msgspec.Struct, frozen=True, kw_only=True):
    """The fields that name an attempt; the data of every message has them."""

    attempt_id: str
    scheduler: Scheduler
    cluster: str
    job_id: str
    user: str | None = None


class Ending(Attempt, frozen=True, kw_only=True):
    """The end of an attempt. What the scheduler does not say is null."""

    array_id: str | msgspec.UnsetType = msgspec.UNSET
    """The id that names all tasks of the job's array. Left out, and false, for any other job."""
    name: str | None = None
    queue: str | None = None
    state: State
    exit_code: int | None = None
    signal: int | None = None
    submitted_at: Time | None = None
    started_at: Time | None = None
    ended_at: Time
    elapsed_s: int | None = None
    nodes: tuple[str, ...] = ()
    cpus: int | None = None
    gpus: int | None = None
    memory_used_bytes: int | None = None
    memory_requested_bytes: int | None = None
    workdir: str | None = None
    details: dict[str, Any] = {}

    @property
    def from_output(self) -> bool:
        """Whether this was read from the job's own output, so that no scheduler vouches for it."""
        return self.details.get("seen_in") == "output"

    @property
    def needs_verdict(self) -> bool:
        """False only for a clean completion. Slurm calls a job with a failed step COMPLETED."""
        return (
            self.state is not State.COMPLETED
            or self.from_output
            or bool(self.details.get("step_failed"))
        )


def attempt_fields(attempt: Attempt) -> dict[str, Any]:
    """The naming fields of `attempt`, as keywords for a record about the same attempt."""
    return {name: getattr(attempt, name) for name in Attempt.__struct_fields__}


def make_attempt_id(scheduler: Scheduler, cluster: str, job_id: str, mark: str) -> str:
    """A stable id. `mark` tells a job's attempts apart, and comes from the scheduler's record."""
    key = f"{scheduler}\0{cluster}\0{job_id}\0{mark}"
    return hashlib.blake2b(key.encode(), digest_size=12).hexdigest()

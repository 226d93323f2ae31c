"""What finishd holds against a node, and what it did about it."""

from datetime import datetime, timedelta
from enum import StrEnum

import msgspec

from finishd.model.ending import Scheduler, Time

REASON_PREFIX = "finishd:"
PROBATION = timedelta(days=1)
"""A quarter of the nodes that return to service fail again within this time."""


class Grounds(StrEnum):
    """On whose word a node is suspected."""

    USERS = "users"
    KERNEL = "kernel"
    SCHEDULER = "scheduler"


class Service(StrEnum):
    """Whether a suspect node still gets jobs, as far as finishd knows."""

    IN_SERVICE = "in_service"
    DRAINING = "draining"
    """The command is about to be given, or has been and is not confirmed."""
    DRAINED = "drained"
    TAKEN_OUT = "taken_out"
    """By somebody else."""
    RETURNED = "returned"


class NodeStatus(StrEnum):
    """As people see it."""

    SUSPECT = "suspect"
    DRAINED = "drained"
    OUT = "out"
    PROBATION = "probation"
    CLEARED = "cleared"


class KernelFault(msgspec.Struct, frozen=True, kw_only=True):
    """A fault of a GPU, from a kernel log. `xid` is None if it fell off the bus without one."""

    host: str
    at: Time
    xid: int | None
    gpu: str | None
    lasting: bool
    """Whether it stays until the GPU is reset."""
    meaning: str
    trusted: bool
    """Whether the site says that no user can have written the line."""
    text: str


def short_name(host: str) -> str:
    return host.partition(".")[0].lower()


class NodeState(msgspec.Struct, frozen=True, kw_only=True):
    """A node as the scheduler has it now. `out` is set if it is drained, down or the like."""

    state: str
    out: bool = False
    reason: str | None = None
    reason_by: str | None = None
    partitions: tuple[str, ...] = ()


class Suspicion(msgspec.Struct, frozen=True, kw_only=True):
    """The node's side of an incident."""

    incident_id: str
    scheduler: Scheduler
    cluster: str
    node: str
    grounds: Grounds
    witnesses: int = 0
    """How many users' failures opened it."""
    cluster_size: int = 0
    """How many nodes the cluster's jobs had shown by then."""
    service: Service = Service.IN_SERVICE
    code: str | None = None
    reason: str | None = None
    """With `code`, why it was drained or not."""
    out_at: Time | None = None
    seen_out: bool = False
    """Whether the scheduler has had it out of service, and so can tell of its return."""
    returned_at: Time | None = None

    @property
    def is_out(self) -> bool:
        return self.service in (Service.DRAINING, Service.DRAINED, Service.TAKEN_OUT)

    def on_probation(self, now: datetime) -> bool:
        return self.returned_at is not None and now < self.returned_at + PROBATION


class NodeReport(msgspec.Struct, frozen=True, kw_only=True):
    node: str
    scheduler: Scheduler
    cluster: str
    incident_id: str
    reason: str

    @classmethod
    def of(cls, suspicion: Suspicion, reason: str) -> "NodeReport":
        return cls(
            node=suspicion.node,
            scheduler=suspicion.scheduler,
            cluster=suspicion.cluster,
            incident_id=suspicion.incident_id,
            reason=reason,
        )

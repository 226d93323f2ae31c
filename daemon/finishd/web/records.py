"""What a screen shows, and what the API serves. The docstrings go into the OpenAPI description."""

from typing import Literal

import msgspec

from finishd.config.restart import Mode
from finishd.model.ending import Scheduler, Time
from finishd.model.incident import Incident, IncidentKind
from finishd.model.node import KernelFault, NodeStatus, Suspicion
from finishd.model.restarts import OpenBreaker, Pause
from finishd.model.stop import StopStep
from finishd.model.story import Story
from finishd.model.verdict import Cause, Evidence
from finishd.model.waiting import Trial
from finishd.model.watch import StallReport, Standing, Status
from finishd.reports.failures.costs import Failures
from finishd.reports.failures.period import Origin


class Record(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Attempts(Record, frozen=True, kw_only=True):
    """The last stored come first. Pass `next` as `cursor` for more, until it is null.

    A search that runs out of time sets `searched_to`, and may have few items or none.
    """

    items: list[Story]
    next: str | None = None
    searched_to: Time | None = None


class FailureGroup(Record, frozen=True, kw_only=True):
    """The failures of a period with one fingerprint and cause. The words are the latest one's.

    `first_at` may lie before the period. `trend` counts failures in equal slots of the period.
    """

    fingerprint: str
    cause: Cause
    attempts: int
    users: int
    cpu_hours: float | None
    gpu_hours: float | None
    first_at: Time
    last_at: Time
    trend: list[int]
    summary: str
    evidence: Evidence | None
    job_id: str


class FailureGroups(Record, frozen=True, kw_only=True):
    items: list[FailureGroup]
    next: str | None
    since: Time
    until: Time


class Running(Record, frozen=True, kw_only=True):
    """`stop` is what came of the request to stop the job."""

    standing: Standing
    stop: StopStep | None = None
    stop_reason: str | None = None


class RunningJobs(Record, frozen=True, kw_only=True):
    """The worst come first. The counts are over all pages."""

    items: list[Running]
    next: str | None
    jobs: dict[Status, int]
    idle_gpus: int


class IncidentSeen(Record, frozen=True, kw_only=True):
    """For an owner `details` is null, and `waiting` counts only that owner's jobs."""

    incident_id: str
    kind: IncidentKind
    cause: Cause
    open: bool
    waiting: int
    details: Incident | None


class Incidents(Record, frozen=True, kw_only=True):
    """The open ones come first, and then the newest."""

    items: list[IncidentSeen]
    next: str | None


class IncidentHistory(Record, frozen=True, kw_only=True):
    """`attempts` goes on at /attempts?incident=ID. `trial` is how an outage's recovery stands."""

    incident: IncidentSeen
    trial: Trial | None
    attempts: Attempts
    running: list[Running]


class NodeEntry(Record, frozen=True, kw_only=True):
    """One incident of a node."""

    status: NodeStatus
    suspicion: Suspicion
    incident: Incident


class Nodes(Record, frozen=True, kw_only=True):
    items: list[NodeEntry]
    next: str | None
    total: int


class NodeHistory(Record, frozen=True, kw_only=True):
    """Newest first. An owner gets no `incidents` and no `kernel_faults`.

    `attempts` and `failures` go on at /attempts?node=NODE.
    """

    node: str
    incidents: list[NodeEntry]
    kernel_faults: list[KernelFault]
    attempts: Attempts
    failures: Attempts


class Stall(Record, frozen=True, kw_only=True):
    report: StallReport
    recovered_at: Time | None


class Job(Record, frozen=True, kw_only=True):
    """A job's last attempts, oldest first, and how many `earlier` ones there are.

    An array has `tasks` instead, which go on at /attempts?q=ID. It counts them in `causes`, and
    has the latest of each failure in `examples`. `also_on` are other schedulers with this id.
    """

    job_id: str
    attempts: list[Story]
    earlier: int
    restart_due_at: Time | None
    running: list[Running]
    stalls: list[Stall]
    tasks: Attempts | None
    causes: dict[Cause, int]
    examples: dict[Cause, Story]
    also_on: list[Scheduler]


class Health(Record, frozen=True, kw_only=True):
    """Of finishd itself. An owner gets none of the fields that have defaults."""

    daemon: Literal["running", "starting", "silent", "stopped"]
    restart_mode: Mode
    paused: bool
    behind: bool
    watching: bool
    last_seen_at: Time | None = None
    pause: Pause | None = None
    open_breakers: list[OpenBreaker] = []
    problems: list[str] = []
    warnings: list[str] = []


class Hour(Record, frozen=True, kw_only=True):
    start: Time
    failures: dict[Origin, int]


class Now(Record, frozen=True, kw_only=True):
    """The first few of each list. `waiting` counts jobs whose restart is held back."""

    finishd: Health
    incidents: Incidents
    nodes: Nodes | None
    stalled: RunningJobs
    waiting: int
    failures: Attempts
    hours: list[Hour]


class Report(Record, frozen=True, kw_only=True):
    """As `finishd report failures --json`, with the 100 commonest fingerprints.

    Until it is ready the status is 202, `made_at` is null, and `progress` rises from 0 to 1.
    Once it is ready, `report` is null only if no job ended in the period.
    """

    made_at: Time | None = None
    progress: float = 0
    report: Failures | None = None
    notes: list[str] = []

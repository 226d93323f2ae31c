"""Failures that belong together: an outage, the fault of one node, or many jobs' silence."""

import hashlib
from enum import StrEnum

import msgspec

from finishd.model.ending import Ending, Scheduler, Time
from finishd.model.verdict import Cause, DecidedBy, JobVerdict


class IncidentKind(StrEnum):
    OUTAGE = "outage"
    NODE = "node"
    SILENCE = "silence"


class Example(msgspec.Struct, frozen=True, kw_only=True):
    """A failure that shows what is wrong. `evidence` is a line of the job's log."""

    job_id: str
    user: str | None
    ended_at: Time
    cause: Cause | None
    summary: str | None
    evidence: str | None

    @classmethod
    def of(cls, verdict: JobVerdict) -> "Example":
        return cls(
            job_id=verdict.job_id,
            user=verdict.user,
            ended_at=verdict.ending.ended_at,
            cause=verdict.cause,
            summary=verdict.summary,
            evidence=verdict.evidence[0].text if verdict.evidence else None,
        )


class Incident(msgspec.Struct, frozen=True, kw_only=True):
    """`began_at` and `last_failure_at` are the ends of its first and last victims."""

    incident_id: str
    kind: IncidentKind
    scheduler: Scheduler
    cluster: str
    cause: Cause
    summary: str
    began_at: Time
    opened_at: Time
    last_failure_at: Time
    closed_at: Time | None = None
    closed_because: str | None = None
    failures: int = 0
    nodes: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    examples: tuple[Example, ...] = ()
    likeness: str | None = None
    """What the failures of an outage have in common: a cause, a rule's id or a fingerprint."""


def headline(incident: Incident) -> str:
    if incident.kind is IncidentKind.SILENCE:
        return "silent jobs"
    what = "outage" if incident.kind is IncidentKind.OUTAGE else f"bad node {incident.nodes[0]}"
    return f"{what} ({incident.cause})"


def make_incident_id(kind: IncidentKind, mark: str) -> str:
    """Short enough to type. `mark` names its first evidence, so that a replay repeats the id."""
    return hashlib.blake2b(f"{kind}\0{mark}".encode(), digest_size=5).hexdigest()


class Ended(msgspec.Struct, kw_only=True, gc=False):
    """An attempt, as far as the search for incidents cares. Times are epoch seconds."""

    attempt_id: str
    job_id: str
    user: str
    queue: str | None = None
    nodes: tuple[str, ...]
    started_at: float | None = None
    ended_at: float
    cause: Cause | None = None
    """As first judged, whatever an incident has made of it. None if the attempt completed."""
    sign: str | None = None
    """The rule that named the cause, or the fingerprint of the scheduler's word on it."""
    fingerprint: str | None = None
    wordless: bool = False
    """Whether no line of its log tells of the failure."""
    suspect_nodes: tuple[str, ...] = ()
    victim_of: IncidentKind | None = None

    @classmethod
    def of(cls, ending: Ending, verdict: JobVerdict | None = None) -> "Ended":
        failed = verdict if verdict and verdict.cause is not Cause.COMPLETED else None
        return cls(
            attempt_id=ending.attempt_id,
            job_id=ending.job_id,
            # Jobs whose owner is unknown count as one user's, so that nobody can pose as several.
            user=ending.user or "",
            queue=ending.queue,
            nodes=tuple(dict.fromkeys(ending.nodes)),
            started_at=ending.started_at.timestamp() if ending.started_at else None,
            ended_at=ending.ended_at.timestamp(),
            cause=failed.cause if failed else None,
            sign=_sign(failed) if failed else None,
            fingerprint=failed.fingerprint if failed else None,
            wordless=failed is not None and not failed.evidence,
            suspect_nodes=failed.suspect_nodes if failed else (),
        )


def _sign(verdict: JobVerdict) -> str | None:
    return verdict.fingerprint if verdict.decided_by is DecidedBy.SCHEDULER else verdict.rule

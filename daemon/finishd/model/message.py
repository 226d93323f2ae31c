"""The CloudEvents 1.0 envelope around everything that finishd publishes."""

import functools
from datetime import datetime
from typing import Any, ClassVar, Literal
from urllib.parse import quote

import msgspec

from finishd.model.decision import Decision, Outcome
from finishd.model.ending import Attempt, Ending, Time
from finishd.model.incident import Incident
from finishd.model.masking import masked
from finishd.model.node import NodeReport
from finishd.model.verdict import JobVerdict, RevisedVerdict
from finishd.model.watch import StallReport

Kind = Literal["finished", "verdict", "decision", "outcome", "revised", "incident", "node", "stall"]


class _Envelope(msgspec.Struct, frozen=True, kw_only=True, tag_field="type"):
    specversion: Literal["1.0"] = "1.0"
    id: str
    source: str
    subject: str
    time: Time


class FinishedMessage(_Envelope, frozen=True, kw_only=True, tag="finishd.job.finished"):
    kind: ClassVar[Kind] = "finished"
    data: Ending


class VerdictMessage(_Envelope, frozen=True, kw_only=True, tag="finishd.job.verdict"):
    kind: ClassVar[Kind] = "verdict"
    data: JobVerdict


class DecisionMessage(_Envelope, frozen=True, kw_only=True, tag="finishd.job.decision"):
    kind: ClassVar[Kind] = "decision"
    data: Decision


class OutcomeMessage(_Envelope, frozen=True, kw_only=True, tag="finishd.job.outcome"):
    kind: ClassVar[Kind] = "outcome"
    data: Outcome


class RevisedMessage(_Envelope, frozen=True, kw_only=True, tag="finishd.job.revised"):
    kind: ClassVar[Kind] = "revised"
    data: RevisedVerdict


class IncidentMessage(_Envelope, frozen=True, kw_only=True):
    kind: ClassVar[Kind] = "incident"
    event: ClassVar[str]
    data: Incident


class IncidentOpened(IncidentMessage, frozen=True, kw_only=True, tag="finishd.incident.opened"):
    event: ClassVar[str] = "opened"


class IncidentClosed(IncidentMessage, frozen=True, kw_only=True, tag="finishd.incident.closed"):
    event: ClassVar[str] = "closed"


class NodeMessage(_Envelope, frozen=True, kw_only=True):
    kind: ClassVar[Kind] = "node"
    event: ClassVar[str]
    data: NodeReport


class NodeSuspected(NodeMessage, frozen=True, kw_only=True, tag="finishd.node.suspected"):
    event: ClassVar[str] = "suspected"


class NodeDrained(NodeMessage, frozen=True, kw_only=True, tag="finishd.node.drained"):
    event: ClassVar[str] = "drained"


class NodeReturned(NodeMessage, frozen=True, kw_only=True, tag="finishd.node.returned"):
    event: ClassVar[str] = "returned"


class StallMessage(_Envelope, frozen=True, kw_only=True):
    kind: ClassVar[Kind] = "stall"
    event: ClassVar[str]
    data: StallReport


class JobStalled(StallMessage, frozen=True, kw_only=True, tag="finishd.job.stalled"):
    event: ClassVar[str] = "stalled"


class JobRecovered(StallMessage, frozen=True, kw_only=True, tag="finishd.job.recovered"):
    event: ClassVar[str] = "recovered"


JobMessage = FinishedMessage | VerdictMessage | DecisionMessage | OutcomeMessage | RevisedMessage
NodeEvent = NodeSuspected | NodeDrained | NodeReturned
Message = JobMessage | IncidentOpened | IncidentClosed | NodeEvent | JobStalled | JobRecovered

_ENCODER = msgspec.json.Encoder()
_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


def message_id(attempt_id: str, kind: Kind, revision_id: str | None = None) -> str:
    """The same after a replay, a rotation or a failover."""
    return f"{attempt_id}.{kind}.{revision_id}" if revision_id else f"{attempt_id}.{kind}"


@functools.lru_cache(maxsize=64)
def _source(scheduler: str, cluster: str) -> str:
    return f"/{scheduler}/{quote(cluster, safe='')}"


def _envelope(
    about: Attempt | JobVerdict, kind: Kind, time: datetime, revision_id: str | None = None
) -> dict[str, Any]:
    return {
        "id": message_id(about.attempt_id, kind, revision_id),
        "source": _source(about.scheduler, about.cluster),
        "subject": about.job_id,
        "time": time,
    }


def finished_message(ending: Ending) -> FinishedMessage:
    return FinishedMessage(data=ending, **_envelope(ending, "finished", ending.ended_at))


def verdict_message(verdict: JobVerdict, now: datetime) -> VerdictMessage:
    return VerdictMessage(data=verdict, **_envelope(verdict, "verdict", now))


def decision_message(decision: Decision, now: datetime) -> DecisionMessage:
    return DecisionMessage(
        data=decision, **_envelope(decision, "decision", now, decision.revision_id)
    )


def outcome_message(outcome: Outcome, now: datetime) -> OutcomeMessage:
    return OutcomeMessage(data=outcome, **_envelope(outcome, "outcome", now))


def revised_message(verdict: RevisedVerdict, now: datetime) -> RevisedMessage:
    envelope = _envelope(verdict, "revised", now, verdict.revision.revision_id)
    return RevisedMessage(data=verdict, **envelope)


def incident_message(incident: Incident) -> IncidentOpened | IncidentClosed:
    kind = IncidentClosed if incident.closed_at else IncidentOpened
    return kind(
        id=f"{incident.incident_id}.incident.{kind.event}",
        source=_source(incident.scheduler, incident.cluster),
        subject=incident.incident_id,
        time=incident.closed_at or incident.opened_at,
        data=incident,
    )


def node_message(kind: type[NodeEvent], report: NodeReport, now: datetime) -> NodeEvent:
    return kind(
        id=f"{report.incident_id}.node.{kind.event}",
        source=_source(report.scheduler, report.cluster),
        subject=report.node,
        time=now,
        data=report,
    )


def stall_message(
    kind: type[JobStalled | JobRecovered], report: StallReport
) -> JobStalled | JobRecovered:
    return kind(
        id=f"{report.stall_id}.stall.{kind.event}",
        source=_source(report.scheduler, report.cluster),
        subject=report.job_id,
        time=report.looked_at,
        data=report,
    )


def job_of(message: Message) -> str | None:
    return getattr(message.data, "job_id", None)


def routing_key(message: Message) -> str:
    topic: str
    match message:
        case FinishedMessage():
            topic = message.data.state
        case VerdictMessage() | RevisedMessage():
            topic = message.data.action
        case DecisionMessage():
            topic = message.data.decision
        case OutcomeMessage():
            topic = message.data.result
        case _:
            topic = message.event
    return ".".join((message.kind, message.data.scheduler, topic))  # Formatting an enum is slow.


def encode(message: Message) -> bytes:
    """With its secrets masked. Every message is stored and published in this form."""
    data = masked(message.data)
    if data is not message.data:
        message = msgspec.structs.replace(message, data=data)
    return _ENCODER.encode(message)


def decode(body: bytes) -> Message:
    """Raises `msgspec.DecodeError` for anything that is not one of our messages."""
    try:
        return _DECODER.decode(body)
    except (RecursionError, UnicodeDecodeError) as error:
        raise msgspec.DecodeError(str(error)) from error

"""Whether a suspect node is drained, and what its state at the scheduler means."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from finishd.config.nodes import NodesConfig
from finishd.config.restart import Mode
from finishd.model.incident import Incident, IncidentKind
from finishd.model.node import REASON_PREFIX, Grounds, NodeState, Service, Suspicion
from finishd.model.restarts import Pause
from finishd.model.verdict import Cause
from finishd.policy.outage import WINDOW_S, may_be_first

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")
_SETTLE = timedelta(seconds=30)
"""The first failures of an outage can all be on one node."""
_INTENT_LIFE = timedelta(minutes=5)


class Code(StrEnum):
    DRAINED = "drained"
    DRY_RUN = "dry_run"
    OFF = "off"
    LOST_NODE = "lost_node"
    ONE_USER = "one_user"
    BAD_NAME = "bad_name"
    NO_COMMAND = "no_command"
    OTHER_CLUSTER = "other_cluster"
    UNKNOWN_NODE = "unknown_node"
    OTHER_REASON = "other_reason"
    PAUSED = "paused"
    OUTAGE = "outage"
    TOO_SOON = "too_soon"
    CAP = "cap"
    REFUSED = "refused"
    SCHEDULER_UNAVAILABLE = "scheduler_unavailable"


class Refusal(NamedTuple):
    code: Code
    reason: str


OFF = Refusal(Code.OFF, "nodes.drain is off.")


@dataclass(frozen=True, kw_only=True)
class Scene:
    """How things stand on a node's cluster."""

    now: datetime
    pause: Pause | None = None
    outages: Sequence[Incident] = ()
    """Those that are open, or were when the node's failures began."""
    states: Mapping[str, NodeState] | None = None
    """None if the scheduler cannot list its nodes."""
    drained: Collection[str] = ()
    """The nodes that finishd knows it has drained, or in a dry run would have."""


def refuse_drain(
    suspicion: Suspicion, incident: Incident, scene: Scene, config: NodesConfig
) -> Refusal | None:
    if config.drain is Mode.OFF:
        return OFF
    return (
        _refuse_grounds(suspicion)
        or _refuse_node(suspicion.node, scene, config)
        or _refuse_moment(suspicion, incident, scene)
        or _refuse_cap(suspicion, scene, config)
        or (
            Refusal(Code.DRY_RUN, 'It would be drained with nodes.drain = "enforce".')
            if config.drain is Mode.DRY_RUN
            else None
        )
    )


def was_maybe_its_start(suspicion: Suspicion, of_node: Incident, outage: Incident) -> bool:
    """Whether the node's failures may have been the first of an outage that showed later."""
    return (
        outage.kind is IncidentKind.OUTAGE
        and (of_node.scheduler, of_node.cluster) == (outage.scheduler, outage.cluster)
        and suspicion.grounds is Grounds.USERS
        and may_be_first(of_node, outage.began_at)
        and of_node.opened_at <= outage.opened_at
    )


def drain_reason(suspicion: Suspicion, incident: Incident) -> str:
    """What the scheduler shows to everybody. No user has written any of it."""
    word = "the kernel" if suspicion.grounds is Grounds.KERNEL else f"{suspicion.witnesses} users"
    return f"{REASON_PREFIX} {incident.cause} seen by {word}, incident {incident.incident_id}"


def service_now(suspicion: Suspicion, incident: Incident, scene: Scene) -> Service:
    """What has become of the node, by the scheduler's word or else by a person's."""
    was, state = suspicion.service, (scene.states or {}).get(suspicion.node)
    if state and state.out:
        ours = was is Service.DRAINED or incident.incident_id in (state.reason or "")
        return Service.DRAINED if ours else Service.TAKEN_OUT
    if was is Service.DRAINING:
        # After a long stop, a person may have returned the node that the lost command drained.
        stale = scene.now - (suspicion.out_at or scene.now) > _INTENT_LIFE
        return Service.RETURNED if stale or incident.closed_at else Service.IN_SERVICE
    if suspicion.is_out and (incident.closed_at or (suspicion.seen_out and scene.states)):
        return Service.RETURNED
    return was


def _refuse_grounds(suspicion: Suspicion) -> Refusal | None:
    if suspicion.grounds is Grounds.SCHEDULER:
        return Refusal(Code.LOST_NODE, "The scheduler lost the node, and sees to that itself.")
    if suspicion.grounds is Grounds.USERS and suspicion.witnesses < 2:
        return Refusal(Code.ONE_USER, "Only one user's jobs speak against it.")
    return None


def _refuse_node(node: str, scene: Scene, config: NodesConfig) -> Refusal | None:
    # Users write HTCondor's logs, and to scontrol ALL is every node.
    if not _NAME.fullmatch(node) or node.upper() == "ALL":
        return Refusal(Code.BAD_NAME, "Its name is not that of one host.")
    if scene.states is None:
        if config.drain_command:
            return None
        return Refusal(Code.NO_COMMAND, "On this scheduler it takes nodes.drain_command.")
    if (state := scene.states.get(node)) is None:
        return Refusal(Code.UNKNOWN_NODE, "The scheduler lists no such node.")
    if state.out or (state.reason and not state.reason.startswith(REASON_PREFIX)):
        return others_reason(state)
    return None


def others_reason(state: NodeState) -> Refusal:
    said = f"the reason '{state.reason}'" if state.reason else "no reason"
    by = f" from {state.reason_by}" if state.reason and state.reason_by else ""
    return Refusal(Code.OTHER_REASON, f"The scheduler has it as {state.state}, with {said}{by}.")


def _refuse_moment(suspicion: Suspicion, incident: Incident, scene: Scene) -> Refusal | None:
    if scene.pause:
        return Refusal(Code.PAUSED, f"{scene.pause.by} has paused finishd.")
    for outage in scene.outages:
        if outage.closed_at is None:
            return Refusal(Code.OUTAGE, f"The outage {outage.incident_id} is not over.")
        since = outage.began_at - timedelta(seconds=WINDOW_S)
        during = since <= incident.began_at and incident.last_failure_at <= outage.last_failure_at
        if during and suspicion.grounds is Grounds.USERS:
            return Refusal(Code.OUTAGE, f"It has failed only in the outage {outage.incident_id}.")
    if incident.cause is not Cause.GPU_HARDWARE and scene.now < incident.opened_at + _SETTLE:
        return Refusal(Code.TOO_SOON, "Its failures may yet turn out to be the start of an outage.")
    return None


def _refuse_cap(suspicion: Suspicion, scene: Scene, config: NodesConfig) -> Refusal | None:
    drained = set(scene.drained) - {suspicion.node}
    groups = {"the cluster": (suspicion.cluster_size, len(drained))}
    if states := scene.states:
        # Another daemon, or this one before it lost its store, may have drained some.
        drained.update(
            name
            for name, state in states.items()
            if state.out and (state.reason or "").startswith(REASON_PREFIX)
        )
        groups = {}
        for partition in states[suspicion.node].partitions:
            members = {name for name, state in states.items() if partition in state.partitions}
            groups[f"the partition {partition}"] = len(members), len(members & drained)
    for name, (size, count) in groups.items():
        if count >= max(int(size * config.max_drained_percent / 100), 1):
            return Refusal(
                Code.CAP,
                f"finishd has drained {count} of the {size} nodes of {name}, which is all that "
                "nodes.max_drained_percent allows.",
            )
    return None

"""Word a notice for administrators: incidents, nodes and the breaker."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.incident import Incident, IncidentKind
from finishd.model.message import IncidentMessage, Message, NodeMessage
from finishd.model.node import Service
from finishd.model.notice import Notice, Part
from finishd.model.restarts import OpenBreaker
from finishd.model.words import cause_in_words, counted
from finishd.policy.drain import was_maybe_its_start
from finishd.policy.telling import is_hushed
from finishd.schedulers import SCHEDULERS
from finishd.stages.notify.wording import clock, has_several_schedulers, link, make_notice
from finishd.store import incidents, nodes, stories, waits
from finishd.store.database import Store
from finishd_parsers.hostlist import compress_hostlist

_NODE_EVENTS = {"suspected": "is suspect", "drained": "was drained", "returned": "is back"}
_LONGEST_NODE_LIST = 200


def admins_notice(
    store: Store, events: Sequence[Message], breakers: Sequence[OpenBreaker], config: Config
) -> Notice | None:
    """Each incident once, as it stands now."""
    of_nodes: dict[str, list[NodeMessage]] = defaultdict(list)
    for event in events:
        if isinstance(event, IncidentMessage | NodeMessage):
            of_nodes[event.data.incident_id] += [event] if isinstance(event, NodeMessage) else []
    found = list(filter(None, (incidents.find(store, each) for each in of_nodes)))
    found = [each for each in found if not _was_false_alarm(each, of_nodes[each.incident_id])]
    found.sort(key=lambda each: (each.closed_at is not None, each.kind is IncidentKind.NODE))
    parts = [_of_breaker(each, config) for each in breakers]
    for incident in found:
        if incident.kind is IncidentKind.NODE:
            part = _of_node(store, incident, of_nodes[incident.incident_id], config)
            if _is_overtaken(incident, found):
                part = replace(part, heading=f"An earlier incident of {incident.nodes[0]} is over")
            parts.append(part)
        else:
            parts.append(_of_outage(store, incident, config))
    if not parts:
        return None
    more = f"; also {counted(len(parts) - 1, 'other matter')}" if len(parts) > 1 else ""
    return make_notice(
        None,
        parts[0].heading + more,
        parts,
        clusters=[*(each.cluster for each in found), *(each.cluster for each in breakers)],
        closing=not breakers and all(each.closed_at for each in found),
    )


def _was_false_alarm(incident: Incident, events: Sequence[NodeMessage]) -> bool:
    """A node that was cleared before anybody had heard of it, as at the start of an outage."""
    return incident.closed_at is not None and [each.event for each in events] == ["suspected"]


def _is_overtaken(incident: Incident, others: Sequence[Incident]) -> bool:
    return any(
        (each.kind, each.nodes) == (incident.kind, incident.nodes)
        and each.opened_at > incident.opened_at
        for each in others
    )


def _of_outage(store: Store, incident: Incident, config: Config) -> Part:
    silent, over = incident.kind is IncidentKind.SILENCE, incident.closed_at is not None
    size = f"{counted(incident.failures, 'job')} of {counted(len(incident.users), 'user')}"
    what = "Running jobs fell silent" if silent else f"Outage ({cause_in_words(incident.cause)})"
    what += f" in {SCHEDULERS[incident.scheduler].title}" * has_several_schedulers(config)
    hosts = compress_hostlist(incident.nodes)
    hosts = hosts if len(hosts) <= _LONGEST_NODE_LIST else counted(len(incident.nodes), "node")
    since = f"It began at {clock(incident.began_at, config)}{f', on {hosts}' if hosts else ''}."
    waiting = sum(n for (_, of), n in waits.counts(store).items() if of == incident.incident_id)
    done = f"Restarts that wait for its end: {waiting:,}." if waiting else None
    return Part(
        kind="incident",
        heading=f"{'Over: ' * over}{what}, {size}",
        count=incident.failures,
        cause=incident.cause,
        summary=" ".join([incident.summary, since, *_drained_at_its_start(store, incident)]),
        line=None if over else _line_of_a_victim(store, incident),
        done=incident.closed_because if over else done,
        advice=None
        if over
        else "Look for what these jobs share. finishd sees by itself when it is over; to say so "
        f"sooner, give: finishd incidents close {incident.incident_id}",
        command="finishd incidents --all" if over else "finishd incidents",
        link=link(config, "incidents", incident.incident_id),
    )


def _drained_at_its_start(store: Store, outage: Incident) -> Iterator[str]:
    for suspicion, incident in nodes.current(store):
        if suspicion.service is Service.DRAINED and was_maybe_its_start(
            suspicion, incident, outage
        ):
            yield (
                f"finishd drained {suspicion.node} just before. Its failures may have been the "
                "start of this, so see whether it can be returned."
            )


def _of_node(
    store: Store, incident: Incident, events: Sequence[NodeMessage], config: Config
) -> Part:
    node, last = incident.nodes[0], events[-1] if events else None
    over = incident.closed_at is not None
    what = _NODE_EVENTS[last.event] if last else "is suspect"
    what = "is cleared" if over and what != _NODE_EVENTS["returned"] else what
    done = incident.closed_because if over else last.data.reason if last else None
    if not over and (held := nodes.find(store, incident.incident_id)):
        why_not = not held.suspicion.is_out and held.suspicion.reason
        done = f"It is not drained. {why_not}" if why_not else done
    ended = f", and has ended {counted(incident.failures, 'attempt')}" * bool(incident.failures)
    steps = [f"It became suspect at {clock(incident.opened_at, config)}{ended}."] + [
        f"It was {each.event} at {clock(each.time, config)}."
        for each in events
        if each.event != "suspected"
    ]
    if what == _NODE_EVENTS["returned"] and any(each.event == "drained" for each in events):
        what = f"{_NODE_EVENTS['drained']}, and {what}"
    return Part(
        kind="node",
        heading=f"Node {node} {what}" + ("" if over else f": {cause_in_words(incident.cause)}"),
        count=incident.failures,
        cause=incident.cause,
        summary=" ".join([incident.summary, *steps]),
        line=None if over else _line_of_a_victim(store, incident),
        done=done if done != incident.summary else None,
        advice=None if over else "Have the node checked.",
        command=f"finishd nodes {shlex.quote(node)}",
        link=link(config, "nodes", node),
    )


def _line_of_a_victim(store: Store, incident: Incident) -> str | None:
    for example in incident.examples:
        told = stories.of_job(store, example.job_id)
        if example.evidence and not any(is_hushed(each.ending) for each in told):
            return example.evidence
    return None


def _of_breaker(breaker: OpenBreaker, config: Config) -> Part:
    return Part(
        kind="breaker",
        heading="The restart breaker is open",
        summary=f"So many jobs of {breaker.scheduler} were restarted that it looks like a storm.",
        done=f"Further restarts wait until {clock(breaker.until, config)}.",
        advice="Find out what the failures share. To let the jobs go sooner, give: finishd resume",
        command="finishd jobs --failed --since 15m",
        link=config.web.url,
    )

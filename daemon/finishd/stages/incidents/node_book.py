"""Read and write the incidents of nodes, on whosever word they are opened."""

from collections.abc import Sequence
from datetime import UTC, datetime

import structlog

from finishd.model.ending import Scheduler
from finishd.model.incident import Ended, Incident, IncidentKind, make_incident_id
from finishd.model.message import NodeSuspected, node_message
from finishd.model.node import Grounds, NodeReport, Suspicion
from finishd.policy.node_faults import Charge, is_victim
from finishd.stages.incidents.blame import blame
from finishd.store import incidents, messages, nodes
from finishd.store.database import Store

log = structlog.get_logger()

Where = tuple[Scheduler, str]


class NodeBook:
    def __init__(self, store: Store) -> None:
        self._store = store

    def still_open(self, where: Where) -> dict[str, nodes.Entry]:
        return {
            entry.suspicion.node: entry
            for entry in nodes.current(self._store)
            if entry.where == where and not entry.incident.closed_at
        }

    def open_one(self, where: Where, node: str) -> nodes.Entry | None:
        past = nodes.history(self._store, node)
        return next((e for e in past if e.where == where and not e.incident.closed_at), None)

    def past(self, where: Where, node: str, now: datetime) -> tuple[float, bool]:
        """Up to when evidence is void, and whether the node is on probation."""
        past = [entry for entry in nodes.history(self._store, node) if entry.where == where]
        ends = [
            end.timestamp()
            for suspicion, incident in past
            for end in (incident.closed_at, suspicion.returned_at)
            if end and (suspicion.returned_at or suspicion.grounds is not Grounds.SCHEDULER)
        ]
        return max(ends, default=0), any(entry.suspicion.on_probation(now) for entry in past)

    def add(self, entry: nodes.Entry, failures: Sequence[Ended], now: datetime) -> None:
        grounds, incident = entry.suspicion.grounds, entry.incident
        if victims := [each for each in failures if is_victim(each, incident, grounds)]:
            blame(self._store, incident, victims, now)

    def open(self, where: Where, charge: Charge, cluster_size: int, now: datetime) -> nodes.Entry:
        """It takes the place of the incident of a node that the scheduler had lost."""
        node, began_at = charge.node, datetime.fromtimestamp(charge.began_at, UTC)
        if lost := self.open_one(where, node):
            because = "The node has a fault beyond being lost."
            incidents.close(self._store, lost.incident.incident_id, now, because)
        incident = Incident(
            incident_id=id_of(charge),
            kind=IncidentKind.NODE,
            scheduler=where[0],
            cluster=where[1],
            cause=charge.cause,
            summary=charge.summary,
            began_at=began_at,
            opened_at=now,
            last_failure_at=began_at,
            nodes=(node,),
        )
        suspicion = Suspicion(
            incident_id=incident.incident_id,
            scheduler=where[0],
            cluster=where[1],
            node=node,
            grounds=charge.grounds,
            witnesses=charge.witnesses,
            cluster_size=cluster_size,
        )
        incident = blame(self._store, incident, charge.victims, now)
        nodes.save(self._store, suspicion)
        report = NodeReport.of(suspicion, charge.summary)
        messages.add(self._store, [node_message(NodeSuspected, report, now)])
        log.warning(
            "node_suspected", node=node, incident=incident.incident_id, summary=charge.summary
        )
        return nodes.Entry(suspicion, incident)


def id_of(charge: Charge) -> str:
    return make_incident_id(IncidentKind.NODE, f"{charge.node}\0{charge.mark}")

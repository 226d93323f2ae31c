"""What is held against nodes, each time with its incident."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from finishd.model.ending import Scheduler
from finishd.model.incident import Incident
from finishd.model.node import NodeStatus, Service, Suspicion
from finishd.store.database import Store

_SUSPICION = msgspec.json.Decoder(Suspicion)
_INCIDENT = msgspec.json.Decoder(Incident)


class Entry(NamedTuple):
    suspicion: Suspicion
    incident: Incident

    @property
    def where(self) -> tuple[Scheduler, str]:
        return self.incident.scheduler, self.incident.cluster

    def status(self, now: datetime) -> NodeStatus:
        if self.suspicion.service is Service.DRAINED:
            return NodeStatus.DRAINED
        if self.suspicion.service is Service.TAKEN_OUT:
            return NodeStatus.OUT
        if not self.incident.closed_at:
            return NodeStatus.SUSPECT
        return NodeStatus.PROBATION if self.suspicion.on_probation(now) else NodeStatus.CLEARED


def save(store: Store, suspicion: Suspicion) -> None:
    row = suspicion.incident_id, suspicion.node, suspicion.is_out, msgspec.json.encode(suspicion)
    with store.transaction() as db:
        db.execute("INSERT OR REPLACE INTO suspicions VALUES (?, ?, ?, ?)", row)


def find(store: Store, incident_id: str) -> Entry | None:
    return next(iter(_select(store, "incident_id = ?", incident_id)), None)


def current(store: Store) -> list[Entry]:
    """Those whose incident is open, or whose node is out of service. Oldest first."""
    ids = (
        "SELECT id FROM incidents WHERE closed_at IS NULL"
        " UNION SELECT incident_id FROM suspicions WHERE out"
    )
    return _select(store, f"incident_id IN ({ids})")


def history(store: Store, node: str) -> list[Entry]:
    """Of the nodes of this name on any cluster, oldest first."""
    return _select(store, "node = ?", node)


def of_note(store: Store, now: datetime) -> list[Entry]:
    """The last entry of each node that is suspect, out of service or on probation."""
    noted = (each for each in _select(store, "1") if each.status(now) is not NodeStatus.CLEARED)
    return list({(each.where, each.suspicion.node): each for each in noted}.values())


def _select(store: Store, condition: str, *values: object) -> list[Entry]:
    rows = store.db.execute(
        "SELECT suspicions.body, incidents.body FROM suspicions JOIN incidents ON id = incident_id"
        f" WHERE {condition} ORDER BY opened_at, closed_at IS NULL, id",
        values,
    )
    return [Entry(_SUSPICION.decode(ours), _INCIDENT.decode(theirs)) for ours, theirs in rows]


def prune(store: Store) -> None:
    """After the incidents have been pruned."""
    with store.transaction() as db:
        db.execute("DELETE FROM suspicions WHERE incident_id NOT IN (SELECT id FROM incidents)")

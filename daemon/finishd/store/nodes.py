"""What is held against nodes, each time with its incident."""

from typing import NamedTuple

import msgspec

from finishd.model.ending import Scheduler
from finishd.model.incident import Incident
from finishd.model.node import Suspicion
from finishd.store.database import Store

_SUSPICION = msgspec.json.Decoder(Suspicion)
_INCIDENT = msgspec.json.Decoder(Incident)


class Entry(NamedTuple):
    suspicion: Suspicion
    incident: Incident

    @property
    def where(self) -> tuple[Scheduler, str]:
        return self.incident.scheduler, self.incident.cluster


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


def since(store: Store, moment: float) -> list[Entry]:
    """The current ones, and those that were closed at or after `moment`. Oldest first."""
    return _select(store, "out OR closed_at IS NULL OR closed_at >= ?", moment)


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

"""Incidents and their victims. Opening or closing one publishes it."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from finishd.model.incident import Ended, Incident, IncidentKind
from finishd.model.masking import masked
from finishd.model.message import incident_message
from finishd.store import messages
from finishd.store.bulk import in_groups, marks
from finishd.store.database import Store

_DECODER = msgspec.json.Decoder(Incident)


def save(store: Store, incident: Incident) -> None:
    times = incident.opened_at.timestamp(), incident.closed_at and incident.closed_at.timestamp()
    with store.transaction() as db:
        db.execute(
            "INSERT OR REPLACE INTO incidents VALUES (?, ?, ?, ?)",
            (incident.incident_id, *times, msgspec.json.encode(masked(incident))),
        )
        # A message that is there already is dropped, so each is published once.
        messages.add(store, [incident_message(incident)])


def close(store: Store, incident_id: str, now: datetime, because: str) -> Incident | None:
    """None unless it was open."""
    with store.transaction():
        incident = find(store, incident_id)
        if incident is None or incident.closed_at:
            return None
        incident = msgspec.structs.replace(incident, closed_at=now, closed_because=because)
        save(store, incident)
    return incident


def find(store: Store, incident_id: str) -> Incident | None:
    return next(iter(_select(store, "id = ?", incident_id)), None)


def still_open(store: Store, kind: IncidentKind | None = None) -> list[Incident]:
    """Oldest first."""
    return [each for each in _select(store, "closed_at IS NULL") if kind in (None, each.kind)]


def since(store: Store, moment: float = 0) -> list[Incident]:
    """Those that were open at or after `moment`, oldest first."""
    return _select(store, "closed_at IS NULL OR closed_at >= ?", moment)


def id_of_attempt(store: Store, attempt_id: str) -> str | None:
    query = "SELECT incident_id FROM victims WHERE attempt_id = ?"
    row = store.db.execute(query, (attempt_id,)).fetchone()
    return row[0] if row else None


def of_attempt(store: Store, attempt_id: str) -> Incident | None:
    incident_id = id_of_attempt(store, attempt_id)
    return find(store, incident_id) if incident_id else None


def _select(store: Store, condition: str, *values: object) -> list[Incident]:
    query = f"SELECT body FROM incidents WHERE {condition} ORDER BY opened_at, id"
    return [_DECODER.decode(body) for (body,) in store.db.execute(query, values)]


def add_victims(store: Store, incident: Incident, victims: Iterable[Ended]) -> None:
    rows = [(each.attempt_id, each.job_id, incident.incident_id, incident.kind) for each in victims]
    with store.transaction() as db:
        db.executemany("INSERT OR REPLACE INTO victims VALUES (?, ?, ?, ?)", rows)


def victims(store: Store, incident_id: str) -> list[tuple[str, str]]:
    """The job id and attempt id of each."""
    query = "SELECT job_id, attempt_id FROM victims WHERE incident_id = ?"
    return store.db.execute(query, (incident_id,)).fetchall()


def times_hit(store: Store, incident_id: str, job_id: str) -> int:
    query = "SELECT count(*) FROM victims WHERE incident_id = ? AND job_id = ?"
    return int(store.db.execute(query, (incident_id, job_id)).fetchone()[0])


def kinds_of(store: Store, attempt_ids: list[str]) -> dict[str, IncidentKind]:
    """For those of the attempts that are victims."""
    query = "SELECT attempt_id, kind FROM victims WHERE attempt_id IN "
    return {
        attempt_id: IncidentKind(kind)
        for some in in_groups(attempt_ids)
        for attempt_id, kind in store.db.execute(query + marks(len(some)), some)
    }


def prune(store: Store, cutoff: float) -> None:
    with store.transaction() as db:
        old = "SELECT id FROM incidents WHERE closed_at < ?"
        db.execute(f"DELETE FROM victims WHERE incident_id IN ({old})", (cutoff,))
        db.execute("DELETE FROM incidents WHERE closed_at < ?", (cutoff,))

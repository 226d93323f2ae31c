"""Restarts that wait, and how far the trial of each outage has come."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from finishd.model.incident import Incident
from finishd.model.verdict import JobVerdict
from finishd.model.waiting import Trial, Wait
from finishd.store.database import Store
from finishd.store.notes import StoredNotes

_DECODER = msgspec.json.Decoder(Wait)
_TRIALS = "restart.trials"


def save(store: Store, wait: Wait) -> None:
    with store.transaction() as db:
        db.execute(
            "INSERT OR REPLACE INTO waits VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(wait.attempt_id, wait.scheduler, wait.cluster, wait.user, wait.code),
                *(wait.incident_id, wait.dry, wait.until, wait.released_at),
                msgspec.json.encode(wait),
            ),
        )


def drop(store: Store, attempt_ids: Iterable[str]) -> None:
    with store.transaction() as db:
        db.executemany("DELETE FROM waits WHERE attempt_id = ?", [(each,) for each in attempt_ids])


def find(store: Store, attempt_id: str) -> Wait | None:
    row = store.db.execute("SELECT body FROM waits WHERE attempt_id = ?", (attempt_id,)).fetchone()
    return _DECODER.decode(row[0]) if row else None


def real(store: Store) -> list[Wait]:
    """Those that are no dry run, oldest first. Released ones stay until their trial is over."""
    found = store.db.execute("SELECT body FROM waits WHERE NOT dry")
    return sorted((_DECODER.decode(body) for (body,) in found), key=lambda wait: wait.since)


def counts(store: Store) -> Counter[tuple[str, str | None]]:
    """How many jobs really wait, by code and incident."""
    rows = store.db.execute(
        "SELECT code, incident_id, count(*) FROM waits WHERE NOT dry AND released_at IS NULL"
        " GROUP BY 1, 2"
    )
    return Counter({(code, incident_id): count for code, incident_id, count in rows})


def crowd(store: Store, verdict: JobVerdict, user: str, now: float) -> tuple[int, int]:
    """How many jobs of the user wait for a cap, and how many of the cluster wait at all."""
    own, everyone = store.db.execute(
        "SELECT total(user = ? AND code LIKE '%cap'), count(*) FROM waits"
        " WHERE scheduler = ? AND cluster = ? AND released_at IS NULL AND until > ?",
        (user, verdict.scheduler, verdict.cluster, now),
    ).fetchone()
    return int(own), everyone


def hold_open(store: Store, outage: Incident) -> bool:
    """Whether jobs wait for the outage, or are on trial."""
    query = "SELECT 1 FROM waits WHERE incident_id = ? AND NOT dry LIMIT 1"
    return store.db.execute(query, (outage.incident_id,)).fetchone() is not None


def trial(store: Store, incident_id: str) -> Trial:
    note = StoredNotes(store, _TRIALS).get(incident_id)
    return msgspec.json.decode(note, type=Trial) if note else Trial()


def set_trial(store: Store, incident_id: str, state: Trial) -> None:
    StoredNotes(store, _TRIALS)[incident_id] = msgspec.json.encode(state)


def any_left(store: Store) -> bool:
    return store.db.execute("SELECT 1 FROM waits LIMIT 1").fetchone() is not None


def tidy(store: Store, now: float) -> None:
    """Drop the waits whose restart is no more. A dry one lasts for its limit or its outage."""
    with store.transaction() as db:
        db.execute(
            "DELETE FROM waits WHERE NOT dry AND released_at IS NULL"
            " AND attempt_id NOT IN (SELECT attempt_id FROM plans)"
        )
        db.execute(
            "DELETE FROM waits WHERE dry AND (until <= ?"
            " OR incident_id IN (SELECT id FROM incidents WHERE closed_at IS NOT NULL))",
            (now,),
        )


def prune(store: Store, cutoff: float) -> None:
    StoredNotes(store, _TRIALS).forget_before(cutoff)

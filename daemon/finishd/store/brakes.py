"""What stops all restarts: a person's pause, and each cluster's breaker."""

from datetime import UTC, datetime

import msgspec

from finishd.model.restarts import OpenBreaker, Pause
from finishd.store.database import Store
from finishd.store.notes import StoredNotes

_SCOPE = "restart"
_BREAKERS = "restart.breakers"


def paused(store: Store) -> Pause | None:
    """None also once its time is up."""
    note = StoredNotes(store, _SCOPE).get("pause")
    record = msgspec.json.decode(note, type=Pause) if note else None
    return None if record and record.until and record.until <= datetime.now(UTC) else record


def pause(store: Store, record: Pause) -> Pause:
    """Returns what is now in force: a pause that keeps jobs goes on keeping them."""
    with store.transaction():
        if old := paused(store):
            reason = old.reason if record.reason is None else record.reason
            record = msgspec.structs.replace(record, reason=reason, keep=record.keep or old.keep)
        StoredNotes(store, _SCOPE)["pause"] = msgspec.json.encode(record)
    return record


def open_breakers(store: Store, now: datetime) -> list[OpenBreaker]:
    return [breaker for breaker in _breakers(store) if breaker.until > now]


def last_breaker(store: Store, scheduler: str, cluster: str) -> OpenBreaker | None:
    """The cluster's latest opening, which may be over."""
    note = StoredNotes(store, _BREAKERS).get(f"{scheduler}/{cluster}")
    return msgspec.json.decode(note, type=OpenBreaker) if note else None


def set_breaker(store: Store, breaker: OpenBreaker) -> None:
    key = f"{breaker.scheduler}/{breaker.cluster}"
    StoredNotes(store, _BREAKERS)[key] = msgspec.json.encode(breaker)


def resume(store: Store, now: datetime) -> tuple[Pause | None, list[OpenBreaker]]:
    """End the pause and close every breaker. Returns what was in force."""
    with store.transaction():
        ended, closed = paused(store), open_breakers(store, now)
        del StoredNotes(store, _SCOPE)["pause"]
        for breaker in closed:
            set_breaker(store, msgspec.structs.replace(breaker, until=now))
    return ended, closed


def _breakers(store: Store) -> list[OpenBreaker]:
    notes = StoredNotes(store, _BREAKERS).items()
    return [msgspec.json.decode(note, type=OpenBreaker) for _, note in notes]

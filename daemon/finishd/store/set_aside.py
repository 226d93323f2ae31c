"""What could not be read: malformed records with their bytes, and gaps in a source."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from finishd.store.database import Store
from finishd.store.notes import StoredNotes

Kind = Literal["malformed", "gap"]

MAX_RAW_BYTES = 2**16
"""How much of one malformed record `add_some` is to be given."""

_DAY_S = 86400
_OF_A_LOG = 1000, 2**20
_OF_A_USER = 5000, 4 * 2**20
"""How many rows and bytes of each kind are kept in a day."""
_TALLIES = "set-aside-today"
_NOT_KEPT = " more were counted and not kept, here and after, because the day's limit was reached"
"""After a number, this is the reason in the row that stands for them."""


class SetAside(NamedTuple):
    kind: Kind
    file: str
    byte_offset: int
    reason: str
    raw: bytes
    stored_at: float


def add(store: Store, kind: Kind, file: str, offset: int, reason: str, raw: bytes = b"") -> None:
    with store.transaction() as db:
        db.execute(
            "INSERT INTO set_aside (kind, file, byte_offset, reason, raw, stored_at)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            (kind, file, offset, reason, raw, time.time()),
        )


class _Tally(msgspec.Struct):
    since: float
    rows: int = 0
    size_bytes: int = 0
    dropped: int = 0
    summary: tuple[int, float] | None = None
    """The `seq` and `stored_at` of the row that counts the dropped."""

    def admits(self, size_bytes: int, limit: tuple[int, int]) -> bool:
        return self.rows < limit[0] and self.size_bytes + size_bytes <= limit[1]


def add_some(
    store: Store,
    kind: Kind,
    file: str,
    found: Sequence[tuple[int, str, bytes]],
    *,
    log: str,
    uid: int,
) -> None:
    """Keep each offset, reason and bytes while the log and its owner have room. Count the rest."""
    notes, now = StoredNotes(store, _TALLIES), time.time()
    user_key, log_key = f"{kind} {uid}", f"{kind} {uid} {log}"
    with store.transaction():
        of_user, of_log = _tally(notes, user_key, now), _tally(notes, log_key, now)
        if not of_user.rows:
            notes.forget_before(now - _DAY_S)
        for number, (offset, reason, raw) in enumerate(found):
            size_bytes = len(file) + len(reason) + len(raw)
            user_has_room = of_user.admits(size_bytes, _OF_A_USER)
            if not (user_has_room and of_log.admits(size_bytes, _OF_A_LOG)):
                full = of_log if user_has_room else of_user
                _count_dropped(store, full, kind, file, offset, len(found) - number)
                break
            add(store, kind, file, offset, reason, raw)
            for tally in (of_user, of_log):
                tally.rows += 1
                tally.size_bytes += size_bytes
        notes[user_key] = msgspec.json.encode(of_user)
        if of_log.rows:
            notes[log_key] = msgspec.json.encode(of_log)


def _tally(notes: StoredNotes, key: str, now: float) -> _Tally:
    note = notes.get(key)
    tally = msgspec.json.decode(note, type=_Tally) if note else None
    return tally if tally and abs(now - tally.since) < _DAY_S else _Tally(now)


def _count_dropped(
    store: Store, tally: _Tally, kind: Kind, file: str, offset: int, count: int
) -> None:
    db = store.db
    tally.dropped += count
    update = "UPDATE set_aside SET reason = ? WHERE seq = ? AND stored_at = ?"
    values = f"{tally.dropped}{_NOT_KEPT}", *(tally.summary or (0, 0))
    if not db.execute(update, values).rowcount:
        tally.dropped = count
        add(store, kind, file, offset, f"{count}{_NOT_KEPT}")
        newest_row = "SELECT seq, stored_at FROM set_aside ORDER BY seq DESC LIMIT 1"
        tally.summary = db.execute(newest_row).fetchone()


def withdraw(store: Store, file: str, first: int, last: int, since: float) -> int:
    """Delete what was kept of these offsets since that time, and say how many rows that was."""
    with store.transaction() as db:
        return db.execute(
            "DELETE FROM set_aside WHERE file = ? AND byte_offset BETWEEN ? AND ?"
            " AND stored_at >= ? AND reason NOT GLOB ?",
            (file, first, last, since, f"*{_NOT_KEPT}"),
        ).rowcount


def counts(store: Store) -> dict[Kind, int]:
    """Those that were only counted are included."""
    query = (
        "SELECT kind, sum(CASE WHEN raw = x'' AND reason GLOB ? THEN CAST(reason AS INTEGER)"
        " ELSE 1 END) FROM set_aside GROUP BY kind"
    )
    found = dict(store.db.execute(query, (f"*{_NOT_KEPT}",)))
    return {"malformed": found.get("malformed", 0), "gap": found.get("gap", 0)}


def newest(store: Store, limit: int) -> list[SetAside]:
    rows = store.db.execute(
        "SELECT kind, file, byte_offset, reason, raw, stored_at FROM set_aside"
        " ORDER BY seq DESC LIMIT ?",
        (limit,),
    )
    return list(map(SetAside._make, rows))

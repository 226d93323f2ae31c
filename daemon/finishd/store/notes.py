"""Small durable facts, by scope and key."""

import time
from collections.abc import Iterator

from finishd.store.database import Store


class StoredNotes:
    """The notes of one scope. A write joins the open transaction, or is one of its own."""

    def __init__(self, store: Store, scope: str) -> None:
        self._store = store
        self._scope = scope

    def get(self, key: str, /) -> bytes | None:
        row = self._store.db.execute(
            "SELECT value FROM notes WHERE scope = ? AND key = ?", (self._scope, key)
        ).fetchone()
        return None if row is None else bytes(row[0])

    def __setitem__(self, key: str, value: bytes, /) -> None:
        with self._store.transaction() as db:
            db.execute(
                "INSERT OR REPLACE INTO notes VALUES (?, ?, ?, ?)",
                (self._scope, key, value, time.time()),
            )

    def __delitem__(self, key: str, /) -> None:
        with self._store.transaction() as db:
            db.execute("DELETE FROM notes WHERE scope = ? AND key = ?", (self._scope, key))

    def items(self, prefix: str = "") -> Iterator[tuple[str, bytes]]:
        yield from self._store.db.execute(
            "SELECT key, value FROM notes WHERE scope = ? AND substr(key, 1, ?) = ?",
            (self._scope, len(prefix), prefix),
        )

    def empty(self) -> bool:
        query = "SELECT 1 FROM notes WHERE scope = ? LIMIT 1"
        return self._store.db.execute(query, (self._scope,)).fetchone() is None

    def keys_before(self, cutoff: float) -> list[str]:
        """The keys of the notes that were last written before this time."""
        query = "SELECT key FROM notes WHERE scope = ? AND updated_at < ?"
        return [key for (key,) in self._store.db.execute(query, (self._scope, cutoff))]

    def forget_before(self, cutoff: float) -> None:
        """Drop the notes that were last written before this time."""
        with self._store.transaction() as db:
            db.execute(
                "DELETE FROM notes WHERE scope = ? AND updated_at < ?", (self._scope, cutoff)
            )


def forget_before(store: Store, prefix: str, cutoff: float, key_prefix: str = "") -> None:
    """Drop the notes last written before this time, in all scopes that start with `prefix`."""
    with store.transaction() as db:
        db.execute(
            "DELETE FROM notes WHERE substr(scope, 1, ?) = ? AND key GLOB ? AND updated_at < ?",
            (len(prefix), prefix, f"{key_prefix}*", cutoff),
        )


def scopes_before(store: Store, prefix: str, cutoff: float) -> list[str]:
    """The scopes that start with `prefix` and have not been written since this time."""
    rows = store.db.execute(
        "SELECT scope FROM notes WHERE substr(scope, 1, ?) = ?"
        " GROUP BY scope HAVING max(updated_at) < ?",
        (len(prefix), prefix, cutoff),
    )
    return [scope for (scope,) in rows]

"""Bound the notes that one user's logs cause. Their scopes end in `//` and the user's uid."""

from finishd.store.database import Store
from finishd.store.notes import StoredNotes
from finishd.store.positions import READER_SCOPES

MAX_BYTES = 32 * 2**20

_WRITTEN = "user-notes-written"


def trim(store: Store, uid: int, written_bytes: int) -> int:
    """Drop the user's oldest notes that exceed the limit, and say how many.

    They are measured only each time a quarter of the limit has been written.
    """
    tally = StoredNotes(store, _WRITTEN)
    written_bytes += int(tally.get(str(uid)) or 0)
    if written_bytes < MAX_BYTES // 4:
        tally[str(uid)] = b"%d" % written_bytes
        return 0
    with store.transaction() as db:
        del tally[str(uid)]
        room, surplus = MAX_BYTES, []
        for scope, key, size in db.execute(
            "SELECT scope, key, length(scope) + length(key) + length(value) FROM notes"
            " WHERE scope GLOB ? ORDER BY updated_at DESC",
            (f"{READER_SCOPES}*//{uid}",),
        ):
            if (room := room - size) < 0:
                surplus.append((scope, key))
        db.executemany("DELETE FROM notes WHERE scope = ? AND key = ?", surplus)
    return len(surplus)

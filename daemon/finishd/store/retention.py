"""Forget what is old and has been handled, and give the space back."""

import time

from finishd.store import attempts
from finishd.store.bulk import in_groups, marks
from finishd.store.database import Queue, Store

_BATCH = 2000


def prune(store: Store, cutoff: float, after_seq: int = 0) -> int | None:
    """Delete a batch of what was stored before `cutoff`, but never a message that awaits a stage.

    Returns the `after_seq` with which to go on, or None when nothing is left to delete.
    """
    with store.transaction() as db:
        rows = db.execute(
            "SELECT seq, stored_at FROM messages WHERE seq > ? ORDER BY seq LIMIT ?",
            (after_seq, _BATCH),
        ).fetchall()
        expired = {seq for seq, stored_at in rows if stored_at < cutoff}
        # What was stored while the clock ran ahead must not shield all that came after it.
        now = time.time()
        ahead = [seq for seq, stored_at in rows if stored_at > now]
        last = max([after_seq, *expired, *ahead])
        handled = expired and expired - _unhandled(store, after_seq, last)
        for some in in_groups(gone := sorted(handled)):
            db.execute(f"DELETE FROM messages WHERE seq IN {marks(len(some))}", some)
        attempts.forget(store, gone)
        dropped = db.execute(
            "DELETE FROM set_aside WHERE stored_at < ?"
            " AND seq IN (SELECT seq FROM set_aside WHERE stored_at <= ? ORDER BY seq LIMIT ?)",
            (cutoff, now, _BATCH),
        ).rowcount
        # Python's sqlite3 steps this pragma only once, and a step frees one page.
        for _ in range(db.execute("PRAGMA freelist_count").fetchone()[0]):
            db.execute("PRAGMA incremental_vacuum(1)")
    return last if last > after_seq or dropped else None


def _unhandled(store: Store, after_seq: int, last_seq: int) -> set[int]:
    return {
        seq
        for queue in Queue
        for due in ("due_at = 0", "due_at > 0")
        for (seq,) in store.db.execute(
            f"SELECT seq FROM work WHERE stage = ? AND {due} AND seq > ? AND seq <= ?",
            (queue, after_seq, last_seq),
        )
    }

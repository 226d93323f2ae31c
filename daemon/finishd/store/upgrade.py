"""Bring a store to the current format. It can be killed at any point, and then goes on."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from finishd.model.message import Message, decode
from finishd.store import attempts
from finishd.store.database import Store
from finishd.store.schema import (
    OLD_MESSAGES,
    TO_NOTE,
    has_old_messages,
    has_table,
    migrations,
    version_of,
)

OnProgress = Callable[[int, int], None]
"""Gets how many messages are done, by earlier runs too, and how many there are in all."""

_BATCH = 5000
_TELL_EVERY_S = 2
# At 4 KiB a page, a quarter of the file would be the space that no further message fits into.
_PAGE_BYTES = 16384


def upgrade(store: Store, on_progress: OnProgress | None) -> None:
    db = store.db
    for pragma in (f"page_size = {_PAGE_BYTES}", "auto_vacuum = INCREMENTAL", "journal_mode = WAL"):
        db.execute(f"PRAGMA {pragma}")
    with store.transaction():
        # Read again under the lock: another process may have migrated meanwhile.
        scripts = migrations()
        for script in scripts[version_of(db) :]:
            for statement in script.split(";\n"):
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(scripts)}")
        if not has_old_messages(db):
            return
        done, total = _count(store)
        done += _take_a_batch(store)
    tell_at = 0.0
    while has_old_messages(db):
        if time.monotonic() >= tell_at:
            (on_progress or _tell)(done, total)
            tell_at = time.monotonic() + _TELL_EVERY_S
        with store.transaction():
            done += _take_a_batch(store)


def _count(store: Store) -> tuple[int, int]:
    db = store.db
    [done] = [total] = db.execute("SELECT count(*) FROM messages").fetchone()
    if has_table(db, TO_NOTE):
        noted = f"SELECT count(*) FROM messages WHERE seq <= (SELECT seq FROM {TO_NOTE})"
        [done] = db.execute(noted).fetchone()
    if has_table(db, OLD_MESSAGES):
        total += db.execute(f"SELECT count(*) FROM {OLD_MESSAGES}").fetchone()[0]
    return done, total


def _take_a_batch(store: Store) -> int:
    """Oldest first. Those of format 1 that were not moved are the newest."""
    db = store.db
    count = _note_a_batch(store) if has_table(db, TO_NOTE) else 0
    if has_table(db, OLD_MESSAGES) and not has_table(db, TO_NOTE):
        count += _move_a_batch(store)
    return count


def _note_a_batch(store: Store) -> int:
    db = store.db
    rows = db.execute(
        f"SELECT seq, body FROM messages WHERE seq > (SELECT seq FROM {TO_NOTE})"
        f" ORDER BY seq LIMIT {_BATCH}"
    ).fetchall()
    if rows:
        _note(store, rows)
        db.execute(f"UPDATE {TO_NOTE} SET seq = ?", (rows[-1][0],))
    if len(rows) < _BATCH:
        db.execute(f"DROP TABLE {TO_NOTE}")
    return len(rows)


def _move_a_batch(store: Store) -> int:
    """Each batch takes the pages that the last one freed, so the file hardly grows."""
    db = store.db
    rows = db.execute(
        f"SELECT seq, body FROM {OLD_MESSAGES} ORDER BY seq LIMIT {_BATCH}"
    ).fetchall()
    last_seq = rows[-1][0] if rows else 0
    db.execute(
        "INSERT INTO messages SELECT seq, attempt_id || '.' || kind, kind, job_id, routing_key,"
        f" stored_at, body FROM {OLD_MESSAGES} WHERE seq <= ?",
        (last_seq,),
    )
    db.execute(f"DELETE FROM {OLD_MESSAGES} WHERE seq <= ?", (last_seq,))
    _note(store, rows)
    if len(rows) < _BATCH:
        db.execute(f"DROP TABLE {OLD_MESSAGES}")
    return len(rows)


def _note(store: Store, rows: list[tuple[int, bytes]]) -> None:
    found: dict[int, Message] = {}
    for seq, body in rows:
        with suppress(msgspec.DecodeError):  # A `Finish` message is kept, and is no attempt.
            found[seq] = decode(body)
    attempts.note(store, found)


def _tell(done: int, total: int) -> None:
    print(f"finishd: upgrading the store: {done:,} of {total:,} messages", file=sys.stderr)

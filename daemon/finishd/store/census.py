"""Counting and paging for those who watch the store. Nothing here writes."""

import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from finishd.model.masking import mask_bytes
from finishd.store import lock
from finishd.store.database import Queue, Store
from finishd.store.set_aside import SetAside


def waiting(store: Store, queue: Queue) -> tuple[int, float | None]:
    """How many messages are in the queue, and when the oldest of them was stored."""
    [count] = store.db.execute("SELECT count(*) FROM work WHERE stage = ?", (queue,)).fetchone()
    [stored_at] = store.db.execute(
        "SELECT min(stored_at) FROM messages WHERE seq IN ("
        " (SELECT min(seq) FROM work WHERE stage = ?1 AND due_at = 0),"
        " (SELECT min(seq) FROM work WHERE stage = ?1 AND due_at > 0))",
        (queue,),
    ).fetchone()
    return count, stored_at


def routing_keys(store: Store, after_seq: int, limit: int) -> tuple[dict[str, int], int]:
    """The next messages after `after_seq` counted by routing key, and the last one's number."""
    rows = store.db.execute(
        "SELECT routing_key, count(*), max(seq) FROM"
        " (SELECT routing_key, seq FROM messages WHERE seq > ? ORDER BY seq LIMIT ?)"
        " GROUP BY routing_key",
        (after_seq, limit),
    ).fetchall()
    return {key: count for key, count, _ in rows}, max((row[2] for row in rows), default=after_seq)


def all_set_aside(store: Store) -> Iterator[SetAside]:
    """With secrets masked. Oldest first, in pages, so that no read stays open for long."""
    after_seq = 0
    while rows := store.db.execute(
        "SELECT seq, kind, file, byte_offset, reason, raw, stored_at FROM set_aside"
        " WHERE seq > ? ORDER BY seq LIMIT 20",
        (after_seq,),
    ).fetchall():
        after_seq = rows[-1][0]
        records = (SetAside._make(row[1:]) for row in rows)
        yield from (each._replace(raw=mask_bytes(each.raw)) for each in records)


def size_bytes(store: Store) -> int:
    """On disk, with the write-ahead log."""
    files = store.path, store.path.with_name(f"{store.path.name}-wal")
    return sum(file.stat().st_size for file in files if file.exists())


def first_damage(store: Store) -> str | None:
    """What SQLite finds wrong when it reads the whole file."""
    [answer] = store.db.execute("PRAGMA quick_check(1)").fetchone()
    return None if answer == "ok" else str(answer).splitlines()[-1]


def locked_since(folder: Path) -> float | None:
    """When another process took the folder's lock, if one holds it. Asking takes no lock.

    The holder must not ask: closing the file would free its lock.
    """
    try:
        descriptor = os.open(folder / lock.FILE_NAME, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        question = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
        answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, question)
        free = struct.unpack_from("h", answer)[0] == fcntl.F_UNLCK
        return None if free else os.fstat(descriptor).st_mtime
    finally:
        os.close(descriptor)

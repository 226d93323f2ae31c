"""The log of messages: adding to it, which queues their work, and looking things up in it."""

import time
from collections.abc import Iterable, Iterator
from typing import cast

import msgspec

from finishd.model.masking import masked
from finishd.model.message import (
    JobMessage,
    Kind,
    Message,
    StallMessage,
    decode,
    encode,
    job_of,
    routing_key,
)
from finishd.store import attempts
from finishd.store.bulk import insert_rows
from finishd.store.database import Queue, Store, check_json

LEGACY = "legacy"
"""The kind of a `Finish` message, which is published but is no `Message`."""

_INSERT = "INSERT OR IGNORE INTO messages (id, kind, job_id, routing_key, stored_at, body)"
_QUEUE = "INSERT OR FAIL INTO work (stage, due_at, seq)"


def add(store: Store, messages: Iterable[Message]) -> list[Message]:
    """Store the messages, and queue them for their subscribers. Returns those that were new."""
    now = time.time()
    unique: dict[str, Message] = {}
    for message in messages:
        unique.setdefault(message.id, message)
    rows = [(m.id, m.kind, job_of(m), routing_key(m), now, encode(m)) for m in unique.values()]
    with store.transaction() as db:
        if not (count := insert_rows(db, _INSERT, rows)):
            return []
        if count == len(rows):
            new = dict(enumerate(unique.values(), last_seq(store) - count + 1))
        else:
            added = db.execute("SELECT seq, id FROM messages ORDER BY seq DESC LIMIT ?", (count,))
            new = {seq: unique[id_] for seq, id_ in reversed(added.fetchall())}
        attempts.note(store, new)
        work = [
            (str(queue), 0, seq)
            for queue, kinds, only_if in store.subscriptions
            for seq, message in new.items()
            if message.kind in kinds and (only_if is None or only_if(message))
        ]
        insert_rows(db, _QUEUE, work)
        store.woken.update(map(Queue, {queue for queue, _, _ in work}))
    return list(new.values())


def add_legacy(store: Store, job_id: str, attempt_id: str, body: bytes) -> None:
    """Store a `Finish` message for publishing."""
    body = msgspec.json.encode(masked(msgspec.json.decode(body)))
    with store.transaction() as db:
        if insert_rows(
            db, _INSERT, [(f"{attempt_id}.{LEGACY}", LEGACY, job_id, "Finish", time.time(), body)]
        ):
            insert_rows(db, _QUEUE, [(Queue.PUBLISH, 0, last_seq(store))])
            store.woken.add(Queue.PUBLISH)


def about_job(store: Store, job_id: str) -> list[JobMessage]:
    """The messages about this job id's endings, of any scheduler and cluster, oldest first."""
    return [message for _, message in numbered_about_job(store, job_id)]


def numbered_about_job(store: Store, job_id: str) -> list[tuple[int, JobMessage]]:
    rows = store.db.execute(
        "SELECT seq, body FROM messages WHERE job_id = ? AND kind NOT IN (?, ?) ORDER BY seq",
        (job_id, LEGACY, StallMessage.kind),
    )
    return [(seq, cast("JobMessage", decode(body))) for seq, body in rows]


def find(store: Store, job_id: str, message_id: str) -> Message | None:
    query = "SELECT body FROM messages WHERE job_id = ? AND id = ?"
    row = store.db.execute(query, (job_id, message_id)).fetchone()
    return decode(check_json(row[0])) if row else None


def numbered(store: Store, seq: int) -> Message | None:
    """None if it has just been forgotten."""
    row = store.db.execute("SELECT body FROM messages WHERE seq = ?", (seq,)).fetchone()
    return decode(row[0]) if row else None


def after(store: Store, seq: int, limit: int = 1000) -> list[tuple[int, Message]]:
    """The next messages after number `seq`, each with its own number."""
    rows = store.db.execute(
        "SELECT seq, body FROM messages WHERE seq > ? AND kind != ? ORDER BY seq LIMIT ?",
        (seq, LEGACY, limit),
    )
    return [(number, decode(body)) for number, body in rows]


def newest_first(store: Store, kind: Kind) -> Iterator[Message]:
    """All messages of one kind, in pages, so that no read stays open for long."""
    before = last_seq(store) + 1
    while rows := store.db.execute(
        "SELECT seq, body FROM messages WHERE seq < ? AND kind = ? ORDER BY seq DESC LIMIT 500",
        (before, kind),
    ).fetchall():
        before = rows[-1][0]
        yield from (decode(body) for _, body in rows)


def last_seq(store: Store) -> int:
    return int(store.db.execute("SELECT coalesce(max(seq), 0) FROM messages").fetchone()[0])

"""The log of messages: adding to it, which queues their work, and looking things up in it."""

import time
from collections.abc import Iterable, Iterator

import msgspec

from finishd.model.masking import masked
from finishd.model.message import (
    FinishedMessage,
    Kind,
    Message,
    VerdictMessage,
    decode,
    encode,
    routing_key,
)
from finishd.store.bulk import insert_rows
from finishd.store.database import Queue, Store

LEGACY = "legacy"
"""The kind of a `Finish` message, which is published but is no `Message`."""

_INSERT = "INSERT OR IGNORE INTO messages (attempt_id, kind, job_id, routing_key, stored_at, body)"
_QUEUE = "INSERT INTO work (stage, due_at, seq)"


def add(store: Store, messages: Iterable[Message], *, publish: bool = True) -> list[Message]:
    """Store the messages and put them in the store's queues. Returns those that were new.

    `publish` is false for messages that came from the broker.
    """
    now = time.time()
    unique: dict[tuple[str, str], Message] = {}
    for message in messages:
        unique.setdefault((message.data.attempt_id, message.kind), message)
    rows = [(*key, m.data.job_id, routing_key(m), now, encode(m)) for key, m in unique.items()]
    with store.transaction() as db:
        before = last_seq(store)
        if insert_rows(db, _INSERT, rows) == len(rows) == last_seq(store) - before:
            new = dict(enumerate(unique.values(), before + 1))
        else:
            added = db.execute(
                "SELECT seq, attempt_id, kind FROM messages WHERE seq > ?", (before,)
            )
            new = {seq: unique[attempt_id, kind] for seq, attempt_id, kind in added}
        work = [
            (queue, 0, seq)
            for seq, message in new.items()
            for queue in _queues(message, publish)
            if queue in store.queues
        ]
        insert_rows(db, _QUEUE, work)
        store.woken.update(queue for queue, _, _ in work)
    return list(new.values())


def _queues(message: Message, publish: bool) -> Iterator[Queue]:
    if publish:
        yield Queue.PUBLISH
    if isinstance(message, FinishedMessage) and message.data.needs_verdict:
        yield Queue.TRIAGE
    elif isinstance(message, VerdictMessage):
        yield Queue.RESTART


def add_legacy(store: Store, job_id: str, attempt_id: str, body: bytes) -> None:
    """Store a `Finish` message for publishing."""
    body = msgspec.json.encode(masked(msgspec.json.decode(body)))
    with store.transaction() as db:
        if insert_rows(db, _INSERT, [(attempt_id, LEGACY, job_id, "Finish", time.time(), body)]):
            insert_rows(db, _QUEUE, [(Queue.PUBLISH, 0, last_seq(store))])
            store.woken.add(Queue.PUBLISH)


def about_job(store: Store, job_id: str) -> list[Message]:
    """Every message about this job id, of any scheduler and cluster, oldest first."""
    rows = store.db.execute(
        "SELECT body FROM messages WHERE job_id = ? AND kind != ? ORDER BY seq", (job_id, LEGACY)
    )
    return [decode(body) for (body,) in rows]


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

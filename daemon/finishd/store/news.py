"""What people are yet to be told, and the topics that hold news back for a closing notice."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec

from finishd.model.ending import Scheduler
from finishd.store import notes
from finishd.store.database import Queue, Store, check_json
from finishd.store.notes import StoredNotes

_TOPICS = "notify.topics"
_LIMITS = "notify.limits"
_COLUMNS = "recipient, key, seq, at, topic, said"


class News(NamedTuple):
    recipient: str
    key: str
    seq: int | None
    at: float
    topic: str | None = None
    said: str | None = None


class Topic(msgspec.Struct, frozen=True, kw_only=True):
    """A job, an array, their stalls or an incident, of which an owner has had a first notice."""

    recipient: str
    kind: Literal["job", "stall", "outage", "node"]
    scheduler: Scheduler
    cluster: str
    subject: str
    """The id of the job, the array or the incident."""
    many: bool = False
    """Whether it is known to be an array of several tasks."""
    was_over: bool = False
    """Whether its outage had ended by the first notice."""
    may_go_on: bool = False
    """Whether the scheduler may yet run some of it."""
    behind: bool = False
    """Whether it holds news that has not been told."""
    last_at: float = 0
    closed_at: float | None = None

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.scheduler}/{self.cluster}/{self.subject}"

    @property
    def key(self) -> str:
        return f"{self.recipient}/{self.name}"


def add(store: Store, news: Iterable[News]) -> None:
    """News of something that is there already has that sorted again."""
    with store.transaction() as db:
        db.executemany(
            f"INSERT INTO news ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (recipient, key)"
            " DO UPDATE SET seq = excluded.seq, topic = NULL,"
            " at = CASE WHEN topic IS NULL THEN at ELSE excluded.at END",
            news,
        )


def has(store: Store, recipient: str, key: str) -> bool:
    query = "SELECT 1 FROM news WHERE recipient = ? AND key = ?"
    return store.db.execute(query, (recipient, key)).fetchone() is not None


def unsorted_since(store: Store) -> dict[str, float]:
    """For each recipient with such news, when the oldest came."""
    query = "SELECT recipient, min(at) FROM news WHERE topic IS NULL GROUP BY recipient"
    return dict(store.db.execute(query))


def of_topic(store: Store, recipient: str, topic: str | None, limit: int = -1) -> list[News]:
    """Oldest first. Without a topic, the unsorted."""
    query = f"SELECT {_COLUMNS} FROM news WHERE topic IS ? AND recipient = ? ORDER BY at LIMIT ?"
    return list(map(News._make, store.db.execute(query, (topic, recipient, limit))))


def sort(store: Store, news: Iterable[News]) -> None:
    with store.transaction() as db:
        db.executemany(
            "UPDATE news SET topic = ?, said = ? WHERE recipient = ? AND key = ?",
            [(each.topic, each.said, each.recipient, each.key) for each in news],
        )


def drop(store: Store, news: Iterable[News]) -> None:
    with store.transaction() as db:
        db.executemany(
            "DELETE FROM news WHERE recipient = ? AND key = ?", [each[:2] for each in news]
        )


def topics(store: Store) -> dict[str, Topic]:
    found = StoredNotes(store, _TOPICS).items()
    return {key: msgspec.json.decode(check_json(note), type=Topic) for key, note in found}


def save_topic(store: Store, topic: Topic) -> None:
    StoredNotes(store, _TOPICS)[topic.key] = msgspec.json.encode(topic)


def drop_topic(store: Store, topic: Topic) -> None:
    with store.transaction() as db:
        del StoredNotes(store, _TOPICS)[topic.key]
        query = "DELETE FROM news WHERE topic = ? AND recipient = ?"
        db.execute(query, (topic.name, topic.recipient))


def booked_until(store: Store, recipient: str) -> float:
    """Each notice takes a share of the recipient's hour."""
    return float(StoredNotes(store, _LIMITS).get(recipient) or 0)


def book_until(store: Store, recipient: str, until: float) -> None:
    StoredNotes(store, _LIMITS)[recipient] = repr(until).encode()


def is_under_way(store: Store, job_or_array: str) -> bool:
    """Whether a stage has yet to judge an attempt of it, or to decide on one."""
    stages = f"'{Queue.TRIAGE}', '{Queue.INCIDENTS}', '{Queue.RESTART}', '{Queue.NOTIFY}'"
    # The two ranges leave out the ids that go on with a digit.
    within = "(job_id >= ?1 AND job_id < ?1 || '0') OR (job_id > ?1 || ':' AND job_id < ?1 || '~')"
    queries = (
        f"SELECT 1 FROM messages WHERE ({within}) AND EXISTS (SELECT 1 FROM work WHERE stage IN"
        f" ({stages}) AND due_at = 0 AND seq = messages.seq)",
        f"SELECT 1 FROM work CROSS JOIN messages USING (seq) WHERE stage = '{Queue.RESTART}'"
        f" AND due_at > 0 AND ({within})",
        f"SELECT 1 FROM plans WHERE step = 'acting' AND ({within})",
    )
    return any(store.db.execute(f"{each} LIMIT 1", (job_or_array,)).fetchone() for each in queries)


def prune(store: Store, cutoff: float) -> None:
    with store.transaction() as db:
        db.execute("DELETE FROM news WHERE at < ?", (cutoff,))
        notes.forget_before(store, "notify.", cutoff)

"""Each stage's queue of messages to handle. Work stays queued until it is finished."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from finishd.store.bulk import in_groups, marks
from finishd.store.database import Queue, Store, check_json


class Work(NamedTuple):
    """A queued message. `tries` counts how often it was put off."""

    seq: int
    due_at: float
    tries: int
    id: str
    kind: str
    routing_key: str
    stored_at: float
    body: bytes


_SELECT = (
    "SELECT seq, due_at, tries, id, kind, routing_key, stored_at, body"
    " FROM work JOIN messages USING (seq) WHERE stage = ? AND "
)
_DELETE = "DELETE FROM work WHERE stage = ? AND due_at = ? AND seq IN "
LONGEST_DELAY_S = 300


def fresh(store: Store, queue: Queue, after_seq: int, limit: int) -> list[Work]:
    """Work that was never put off, in order. Pass the last `seq` taken to get what follows it."""
    rows = store.db.execute(
        _SELECT + "due_at = 0 AND work.seq > ? ORDER BY work.seq LIMIT ?", (queue, after_seq, limit)
    )
    return _as_work(rows)


def due(store: Store, queue: Queue, now: float, limit: int) -> list[Work]:
    """Work that was put off and whose time has come, or that a clock set back left stranded."""
    query = _SELECT + "due_at > ? AND due_at <= ? ORDER BY due_at LIMIT ?"
    rows = store.db.execute(query, (queue, 0, now, limit)).fetchall()
    rows += store.db.execute(query, (queue, now + LONGEST_DELAY_S + 1, 1e18, limit - len(rows)))
    return _as_work(rows)


def _as_work(rows: Iterable[Iterable[object]]) -> list[Work]:
    taken = list(map(Work._make, rows))
    for work in taken:
        check_json(work.body)
    return taken


def finish(store: Store, queue: Queue, done: Iterable[Work]) -> None:
    by_due: defaultdict[float, list[int]] = defaultdict(list)
    for work in done:
        by_due[work.due_at].append(work.seq)
    with store.transaction() as db:
        for due_at, seqs in by_due.items():
            for some in in_groups(seqs):
                db.execute(_DELETE + marks(len(some)), (queue, due_at, *some))


def put_off(store: Store, queue: Queue, later: Iterable[Work], due_at: float) -> None:
    """Try again at `due_at`, which is at most `LONGEST_DELAY_S` away."""
    with store.transaction() as db:
        db.executemany(
            "UPDATE work SET due_at = ?, tries = tries + 1"
            " WHERE stage = ? AND due_at = ? AND seq = ?",
            [(due_at, queue, work.due_at, work.seq) for work in later],
        )


def first_fresh(store: Store, queue: Queue) -> int | None:
    query = "SELECT min(seq) FROM work WHERE stage = ? AND due_at = 0"
    seq: int | None = store.db.execute(query, (queue,)).fetchone()[0]
    return seq


def of_kind(store: Store, queue: Queue, kind: str) -> list[Work]:
    """Whether or not it is due."""
    return _as_work(store.db.execute(_SELECT + "kind = ?", (queue, kind)))


def is_queued(store: Store, queue: Queue, job_id: str, message_id: str) -> bool:
    rows = store.db.execute(_SELECT + "job_id = ? AND id = ?", (queue, job_id, message_id))
    return rows.fetchone() is not None


def any_left(store: Store, queue: Queue) -> bool:
    row = store.db.execute("SELECT 1 FROM work WHERE stage = ? LIMIT 1", (queue,)).fetchone()
    return row is not None

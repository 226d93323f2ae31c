"""The attempts that ended lately, for the search for incidents and for the watch."""

from collections.abc import Iterator

from finishd.model.ending import Ending, Scheduler
from finishd.model.message import FinishedMessage, VerdictMessage, decode, message_id
from finishd.model.verdict import JobVerdict
from finishd.store import messages
from finishd.store.database import Store


def attempts(store: Store, since: float, until: float, most: int) -> Iterator[Ending | JobVerdict]:
    """The last clean completions, and the other attempts' first verdicts, oldest first."""
    rows = store.db.execute(
        "SELECT seq FROM attempts INDEXED BY attempts_by_ended_at WHERE ended_at BETWEEN ? AND ?"
        " ORDER BY ended_at DESC LIMIT ?",
        (since, until, most),
    ).fetchall()
    for (seq,) in reversed(rows):
        message = messages.numbered(store, seq)
        if isinstance(message, FinishedMessage) and (ending := message.data).needs_verdict:
            message = messages.find(store, ending.job_id, message_id(ending.attempt_id, "verdict"))
        if isinstance(message, FinishedMessage | VerdictMessage):
            yield message.data


def completions(
    store: Store, after_seq: int, since: float, until: float, most: int
) -> Iterator[Ending]:
    """The last clean completions that were stored after number `after_seq`, oldest first."""
    rows = store.db.execute(
        "SELECT body FROM attempts NOT INDEXED JOIN messages USING (seq) WHERE attempts.seq > ?"
        " AND failed IS NULL AND ended_at BETWEEN ? AND ? ORDER BY attempts.seq DESC LIMIT ?",
        (after_seq, since, until, most),
    ).fetchall()
    for (body,) in reversed(rows):
        if isinstance(message := decode(body), FinishedMessage):
            yield message.data


def last_cluster(store: Store, scheduler: Scheduler) -> str | None:
    """The cluster of this scheduler's ending that was stored last."""
    query = "SELECT max(seq) FROM attempts WHERE scheduler = ?"
    [seq] = store.db.execute(query, (str(scheduler),)).fetchone()
    message = seq and messages.numbered(store, seq)
    return message.data.cluster if message else None

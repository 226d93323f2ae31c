"""The notices that await delivery."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from finishd.model.notice import ADMINS, Notice
from finishd.store.database import Store, check_json


class Letter(NamedTuple):
    """A notice on its way through one channel."""

    seq: int
    made_at: float
    tries: int
    notice: Notice


class Pile(msgspec.Struct, frozen=True, kw_only=True):
    """What awaits one channel. `error` is what the last try of its oldest notice met."""

    channel: str
    notices: int
    oldest_s: float
    error: str | None


def add(store: Store, notice: Notice, channels: Iterable[str]) -> None:
    values = notice.user or ADMINS, time.time(), msgspec.json.encode(notice)
    with store.transaction() as db:
        db.executemany(
            "INSERT INTO outbox (channel, recipient, made_at, body) VALUES (?, ?, ?, ?)",
            [(channel, *values) for channel in channels],
        )


def next_for(store: Store, channel: str, now: float, longest_wait_s: float) -> Letter | None:
    """Each recipient's go in order. One that is due too far ahead met a clock that was set back."""
    row = store.db.execute(
        "SELECT seq, made_at, tries, body FROM outbox WHERE seq IN"
        " (SELECT min(seq) FROM outbox WHERE channel = ? GROUP BY recipient)"
        " AND due_at NOT BETWEEN ? AND ? ORDER BY due_at, seq LIMIT 1",
        (channel, now, now + longest_wait_s),
    ).fetchone()
    if row is None:
        return None
    seq, made_at, tries, body = row
    return Letter(seq, made_at, tries, msgspec.json.decode(check_json(body), type=Notice))


def remove(store: Store, letter: Letter) -> None:
    with store.transaction() as db:
        db.execute("DELETE FROM outbox WHERE seq = ?", (letter.seq,))


def put_off(store: Store, letter: Letter, due_at: float, error: str) -> None:
    with store.transaction() as db:
        db.execute(
            "UPDATE outbox SET due_at = ?, tries = tries + 1, error = ? WHERE seq = ?",
            (due_at, error, letter.seq),
        )


def hurry(store: Store, channel: str) -> None:
    """Make all due, since the channel may be working again."""
    with store.transaction() as db:
        db.execute("UPDATE outbox SET due_at = 0 WHERE channel = ? AND due_at > 0", (channel,))


def piles(store: Store) -> list[Pile]:
    now = time.time()
    rows = store.db.execute(
        "SELECT channel, count(*), min(made_at), (SELECT error FROM outbox AS each WHERE"
        " each.channel = outbox.channel AND error IS NOT NULL ORDER BY seq) FROM outbox"
        " GROUP BY channel"
    )
    return [
        Pile(channel=channel, notices=count, oldest_s=round(max(0, now - made_at), 1), error=error)
        for channel, count, made_at, error in rows
    ]


def prune(store: Store, cutoff: float) -> int:
    with store.transaction() as db:
        return db.execute("DELETE FROM outbox WHERE made_at < ?", (cutoff,)).rowcount

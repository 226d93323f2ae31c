"""Failures added up by fingerprint and cause. Times are epoch seconds."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from finishd.store.bulk import marks
from finishd.store.database import Store

Order = Literal["count", "cost", "users", "recent"]

_FAILURES = "attempts INDEXED BY attempts_by_fingerprint WHERE fingerprint IS NOT NULL"
_ORDERS: dict[Order, str] = {
    "count": "count(*) DESC",
    "cost": "total(gpu_s) DESC, total(cpu_s) DESC",
    "users": "count(DISTINCT user) DESC, count(*) DESC",
    "recent": "max(ended_at) DESC",
}


class Among(NamedTuple):
    """The failures that count. Without `user` they are everybody's."""

    since: float
    until: float
    user: str | None = None
    causes: Sequence[str] = ()

    def condition(self) -> tuple[str, list[object]]:
        sql = "ended_at >= ? AND ended_at < ?"
        values: list[object] = [self.since, self.until]
        if self.user is not None:
            sql += " AND user = ?"
            values.append(self.user)
        if self.causes:
            sql += f" AND cause IN {marks(len(self.causes))}"
        return sql, [*values, *self.causes]


class Group(NamedTuple):
    fingerprint: str
    cause: str
    attempts: int
    cpu_s: float | None
    gpu_s: float | None


class Particulars(NamedTuple):
    users: int
    first_at: int
    """Also before the period, as far back as the store reaches."""
    last_seq: int
    trend: list[int]


def groups(store: Store, among: Among, order: Order, limit: int, offset: int) -> list[Group]:
    condition, values = among.condition()
    rows = store.db.execute(
        f"SELECT fingerprint, cause, count(*), sum(cpu_s + 0.0), sum(gpu_s + 0.0) FROM {_FAILURES}"
        f" AND {condition} GROUP BY 1, 2 ORDER BY {_ORDERS[order]}, 1, 2 LIMIT ? OFFSET ?",
        [*values, limit, offset],
    )
    return list(map(Group._make, rows))


def particulars(store: Store, group: Group, among: Among, slots: int) -> Particulars | None:
    """`trend` counts the failures in equal slots of the period. None if they have just gone."""
    condition, values = among._replace(causes=()).condition()
    alike = f"FROM {_FAILURES} AND fingerprint = ? AND cause = ? AND {condition}"

    def between(since: float, until: float) -> list[object]:
        return [group.fingerprint, group.cause, since, until, *values[2:]]

    step_s = (among.until - among.since) / slots
    edges = [*(among.since + slot * step_s for slot in range(slots)), among.until]
    whole = between(among.since, among.until)
    columns = [
        (f"SELECT count(DISTINCT user) {alike}", whole),
        (f"SELECT ended_at {alike} ORDER BY ended_at LIMIT 1", between(-1e18, among.until)),
        (f"SELECT seq {alike} ORDER BY ended_at DESC LIMIT 1", whole),
        *((f"SELECT count(*) {alike}", between(*slot)) for slot in itertools.pairwise(edges)),
    ]
    users, first_at, last_seq, *trend = store.db.execute(
        f"SELECT {', '.join(f'({sql})' for sql, _ in columns)}",
        [value for _, some in columns for value in some],
    ).fetchone()
    return None if last_seq is None else Particulars(users, first_at, last_seq, trend)


def by_hour(store: Store, among: Among) -> list[tuple[int, str, int]]:
    """The hour, counted from the period's start, the cause, and how many failures."""
    condition, values = among.condition()
    return store.db.execute(
        f"SELECT (ended_at - ?) / 3600, cause, count(*) FROM {_FAILURES} AND {condition}"
        " GROUP BY 1, 2",
        [int(among.since), *values],
    ).fetchall()

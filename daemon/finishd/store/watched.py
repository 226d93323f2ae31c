"""The running jobs that are watched: how each stands, and what has been learnt of it."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from finishd.model.ending import Scheduler
from finishd.model.watch import Standing, Status
from finishd.store.database import Store

_DECODER = msgspec.json.Decoder(Standing)


class Row(NamedTuple):
    key: str
    """As that of the attempt's stop."""
    standing: Standing
    good_until: float
    """By then the watch will have looked again, unless it has been stopped."""
    learnt: bytes


class Tally(msgspec.Struct, frozen=True, kw_only=True):
    jobs: dict[Status, int]
    idle_gpus: int
    """Those of the jobs that are stalled or have failed."""


def save(store: Store, rows: Iterable[Row]) -> None:
    values = [
        (key, it.status.value, it.gpus or 0, good_until, msgspec.json.encode(it), learnt)
        for key, it, good_until, learnt in rows
    ]
    with store.transaction() as db:
        db.executemany("INSERT OR REPLACE INTO watched VALUES (?, ?, ?, ?, ?, ?)", values)


def drop(store: Store, keys: Iterable[str]) -> None:
    with store.transaction() as db:
        db.executemany("DELETE FROM watched WHERE key = ?", [(key,) for key in keys])


def learnt(store: Store, scheduler: str) -> dict[str, bytes]:
    query = "SELECT key, learnt FROM watched WHERE key GLOB ?"
    return dict(store.db.execute(query, (f"{scheduler}/*",)))


def standings(store: Store) -> list[tuple[str, Standing, bool]]:
    """Each with its key, and whether it is up to date."""
    query = "SELECT key, standing, good_until >= ? FROM watched"
    rows = store.db.execute(query, (time.time(),))
    return [(key, _DECODER.decode(body), bool(fresh)) for key, body, fresh in rows]


def of_job(store: Store, job_id: str) -> list[tuple[str, Standing]]:
    """Each with its key, if it is up to date. Several schedulers may have a job of that id."""
    query = (
        "SELECT key, standing FROM watched WHERE key > ?1 AND key < ?1 || '~' AND good_until >= ?2"
    )
    now = time.time()
    rows = (
        row for each in Scheduler for row in store.db.execute(query, (f"{each}/{job_id}/", now))
    )
    return [(key, _DECODER.decode(body)) for key, body in rows]


def tally(store: Store) -> Tally:
    """Of those that are up to date."""
    query = "SELECT status, count(*), sum(gpus) FROM watched WHERE good_until >= ? GROUP BY status"
    jobs, gpus = Counter[Status](), 0
    for name, count, held in store.db.execute(query, (time.time(),)):
        jobs[Status(name)] = count
        gpus += held if Status(name).is_stuck else 0
    return Tally(jobs=dict(jobs), idle_gpus=gpus)


def prune(store: Store, cutoff: float) -> None:
    with store.transaction() as db:
        db.execute("DELETE FROM watched WHERE good_until < ?", (cutoff,))

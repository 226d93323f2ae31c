"""What the store holds, as far as an operator cares."""

import shutil
from datetime import UTC, datetime

import msgspec

from finishd.model.incident import Incident
from finishd.model.restarts import OpenBreaker, Pause
from finishd.store import brakes, census, incidents, positions, set_aside, waits
from finishd.store.database import Queue, Store


class Backlog(msgspec.Struct, frozen=True, kw_only=True):
    messages: int
    oldest_s: float | None
    """How long the oldest of them has waited."""


class WaitingJobs(msgspec.Struct, frozen=True, kw_only=True):
    waits_for: str
    incident_id: str | None
    jobs: int


class Holdings(msgspec.Struct, frozen=True, kw_only=True):
    backlog: dict[Queue, Backlog]
    pause: Pause | None
    open_breakers: list[OpenBreaker]
    open_incidents: list[Incident]
    waiting: list[WaitingJobs]
    set_aside: dict[set_aside.Kind, int]
    sacct_behind_s: int | None
    size_bytes: int
    free_bytes: int


def survey(store: Store) -> Holdings:
    now = datetime.now(UTC)
    backlog = {}
    for stage in Queue:
        count, since = census.waiting(store, stage)
        waited_s = None if since is None else round(max(0, now.timestamp() - since), 1)
        backlog[stage] = Backlog(messages=count, oldest_s=waited_s)
    return Holdings(
        backlog=backlog,
        pause=brakes.paused(store),
        open_breakers=brakes.open_breakers(store, now),
        open_incidents=incidents.still_open(store),
        waiting=[
            WaitingJobs(waits_for=code, incident_id=incident_id, jobs=jobs)
            for (code, incident_id), jobs in waits.counts(store).most_common()
        ],
        set_aside=set_aside.counts(store),
        sacct_behind_s=_sacct_behind_s(store, now),
        size_bytes=census.size_bytes(store),
        free_bytes=shutil.disk_usage(store.path).free,
    )


def _sacct_behind_s(store: Store, now: datetime) -> int | None:
    cursor = positions.sacct_cursor(store)
    return max(0, int(now.timestamp()) - cursor.asked_until) if cursor else None

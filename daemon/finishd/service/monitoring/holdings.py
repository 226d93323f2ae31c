"""What the store holds, as far as an operator cares."""

import shutil
from datetime import UTC, datetime

import msgspec

from finishd.model.ending import Scheduler
from finishd.model.incident import Incident
from finishd.model.node import NodeStatus
from finishd.model.restarts import OpenBreaker, Pause
from finishd.store import (
    brakes,
    census,
    incidents,
    nodes,
    outbox,
    positions,
    set_aside,
    waits,
    watched,
)
from finishd.store.database import Queue, Store


class Backlog(msgspec.Struct, frozen=True, kw_only=True):
    messages: int
    oldest_s: float | None
    """How long the oldest of them has waited."""


class WaitingJobs(msgspec.Struct, frozen=True, kw_only=True):
    waits_for: str
    incident_id: str | None
    jobs: int


class BadNode(msgspec.Struct, frozen=True, kw_only=True):
    scheduler: Scheduler
    cluster: str
    node: str
    status: NodeStatus


class Holdings(msgspec.Struct, frozen=True, kw_only=True):
    backlog: dict[Queue, Backlog]
    pause: Pause | None
    open_breakers: list[OpenBreaker]
    open_incidents: list[Incident]
    bad_nodes: list[BadNode]
    waiting: list[WaitingJobs]
    running: watched.Tally
    notices: list[outbox.Pile]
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
        bad_nodes=_bad_nodes(store, now),
        waiting=[
            WaitingJobs(waits_for=code, incident_id=incident_id, jobs=jobs)
            for (code, incident_id), jobs in waits.counts(store).most_common()
        ],
        running=watched.tally(store),
        notices=outbox.piles(store),
        set_aside=set_aside.counts(store),
        sacct_behind_s=_sacct_behind_s(store, now),
        size_bytes=census.size_bytes(store),
        free_bytes=shutil.disk_usage(store.path).free,
    )


def _bad_nodes(store: Store, now: datetime) -> list[BadNode]:
    last = {(*each.where, each.suspicion.node): each.status(now) for each in nodes.current(store)}
    return [
        BadNode(scheduler=scheduler, cluster=cluster, node=node, status=status)
        for (scheduler, cluster, node), status in last.items()
        if status is not NodeStatus.CLEARED
    ]


def _sacct_behind_s(store: Store, now: datetime) -> int | None:
    cursor = positions.sacct_cursor(store)
    return max(0, int(now.timestamp()) - cursor.asked_until) if cursor else None

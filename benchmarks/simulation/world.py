"""The assumptions: the jobs, what faults do to them, what verdicts say, and what people do.

Every policy meets the same draws. Times are seconds from the trace's start.
"""

import itertools
import json
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")

MINUTE, HOUR, DAY = 60, 3600, 86400
NODES, GPUS_A_NODE, DAYS = 400, 8, 348

LOAD = 0.75
USERS, CONSENTING = 60, 0.8
SIZES = {1: 65, 2: 12, 4: 10, 8: 7, 16: 4, 32: 1.5, 64: 0.5}
ARRAYS, TASKS = 0.03, (4, 16)
CHECKPOINTING, CHECKPOINT_S, STARTUP_S = 0.7, HOUR, 5 * MINUTE
BUGGY = 0.2
BUGS = {
    "user_code": 45,
    "gpu_oom": 15,
    "configuration": 10,
    "environment": 10,
    "data": 8,
    "unknown": 7,
    "gpu_hardware": 2,
    "network": 2,
    "hang": 1,
}

VERDICTS = {
    "gpu": {"gpu_hardware": 75, "network": 10, "unknown": 10, "environment": 5},
    "network": {"network": 60, "hang": 25, "unknown": 10, "user_code": 5},
    "other": {
        "gpu_hardware": 20,
        "network": 15,
        "hang": 15,
        "filesystem": 10,
        "unknown": 25,
        "environment": 10,
        "data": 5,
    },
}
NAMES_A_NODE = {"gpu_hardware": 0.7, "network": 0.2, "hang": 0.2}
NAMES_THE_WRONG_NODE = 0.05
FAILS_NEW_JOBS = {0.9: 2, 0.3: 1, 0.0: 1}
HEALTH_CHECK_FINDS, HEALTH_CHECK_S = 1 / 3, 10 * MINUTE
CLEARING_S = 8 * HOUR
"""How long a healthy node stays drained."""

REQUEUE_DELAY_S, PURGE_S = 120, 300
BLIND_REQUEUES = 5

_DOWN = ("Power Supply Failure", "Speed Critical", "Motherboard Failed", "Machine Check", "Panic")
_HARMLESS = (" low", "redundancy", "temperature", "sbe", "battery", "correctable", "kubelet")
_PLANNED = ("Stress Test Failure", "Training Task Troubleshooting", "Change", "Test")


class Spread(NamedTuple):
    """A log-normal distribution."""

    median_s: float
    sigma: float
    most_s: float

    def draw(self, rng: random.Random) -> int:
        return math.ceil(min(self.median_s * rng.lognormvariate(0, self.sigma), self.most_s))


LENGTH = Spread(4 * HOUR, 1.3, 3 * DAY)
BUG_SHOWS = Spread(3 * MINUTE, 2, 3 * DAY)
FAULT_SHOWS = Spread(2 * MINUTE, 1, HOUR)
OWNER_RESUBMITS = Spread(2 * HOUR, 1, 3 * DAY)
STAFF_NOTICE = Spread(2 * HOUR, 1, 3 * DAY)


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """A job as its owner submits it. `bug` is what its verdict will say, after `length_s`."""

    number: int
    at: int
    user: str
    consent: bool
    size: int
    length_s: int
    checkpoints: bool
    bug: str | None
    array: int | None


@dataclass(frozen=True, kw_only=True)
class Fault:
    """`kind` is `down`, `harmless` or a key of `VERDICTS`."""

    number: int
    node: int
    start: int
    end: int
    kind: str
    fails_new_jobs: float
    checked_after_s: int | None
    """When the site's health check finds it, if it can."""
    noticed_after_s: int
    """From the first job that it ends."""


def pick(rng: random.Random, weights: Mapping[T, float]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


def orders(seed: int, days: int) -> Iterator[Order]:
    rng, numbers, at = random.Random(seed), itertools.count(1), 0.0
    users = {number: 1 / (number + 1) for number in range(USERS)}
    trial = random.Random(0)
    mean_s = sum(size * tasks * s for size, tasks, s, _ in map(_shape, [trial] * 50_000)) / 50_000
    while (at := at + rng.expovariate(LOAD * NODES / mean_s)) < days * DAY:
        size, tasks, length_s, bug = _shape(rng)
        user, array = pick(rng, users), next(numbers) if tasks > 1 else None
        consent, checkpoints = rng.random() < CONSENTING, rng.random() < CHECKPOINTING
        for _ in range(tasks):
            yield Order(
                number=next(numbers),
                at=int(at),
                user=f"user{user}",
                consent=consent,
                size=size,
                length_s=length_s,
                checkpoints=checkpoints,
                bug=bug,
                array=array,
            )


def _shape(rng: random.Random) -> tuple[int, int, int, str | None]:
    size, tasks = (1, rng.randint(*TASKS)) if rng.random() < ARRAYS else (pick(rng, SIZES), 1)
    length_s = LENGTH.draw(rng)
    if rng.random() < BUGGY:
        return size, tasks, min(length_s, BUG_SHOWS.draw(rng)), pick(rng, BUGS)
    return size, tasks, STARTUP_S + length_s, None


def faults(trace: Path, seed: int) -> Iterator[Fault]:
    """The trace names only the servers that had a fault, so their places are drawn."""
    rng, events = random.Random(f"faults {seed}"), json.loads(trace.read_text())
    names = sorted({event["node_id"] for event in events})
    places = dict(zip(names, rng.sample(range(NODES), len(names)), strict=True))
    began: dict[tuple[str, str], int] = {}
    for number, event in enumerate(events):
        what, at = event["fault_type"], round(event["event_time"] * DAY)
        key = event["node_id"], what["Desc"]
        if event["event_type"] == "fault_start":
            began[key] = at
            continue
        start, found = began.pop(key), rng.random() < HEALTH_CHECK_FINDS
        yield Fault(
            number=number,
            node=places[event["node_id"]],
            start=start,
            end=max(at, start + 1),
            kind=_kind(what["Class"], what["Desc"]),
            fails_new_jobs=pick(rng, FAILS_NEW_JOBS),
            checked_after_s=rng.randint(1, HEALTH_CHECK_S) if found else None,
            noticed_after_s=STAFF_NOTICE.draw(rng),
        )


def _kind(family: str, words: str) -> str:
    if family == "System Crash" or any(each in words for each in _DOWN):
        return "down"
    if family in _PLANNED or any(each in f"{family} {words}".lower() for each in _HARMLESS):
        return "harmless"
    if family in ("NIC", "Parameter Plane Cable"):
        return "network"
    return "gpu" if family == "GPU" else "other"

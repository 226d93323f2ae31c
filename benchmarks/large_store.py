"""A store with a month of a large cluster, written straight into it."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from finishd.model import message
from finishd.model.decision import Decision, DecisionKind
from finishd.model.ending import Ending, Scheduler, State, attempt_fields
from finishd.model.incident import Ended, Incident, IncidentKind
from finishd.model.node import Grounds, Suspicion
from finishd.model.verdict import JobVerdict
from finishd.model.watch import Standing, Status
from finishd.store import incidents, messages, nodes, watched
from finishd.store.database import Store
from samples.cluster import FAULTS, verdict_on

FIRST_ID = 5_000_000
ARRAY, OUTAGE, HEAVY, LIGHT = "4999999", "outage", "heavy", "user7"

_ARRAY_TASKS = _VICTIMS = 10_000
_BATCH = 10_000
_WHERE = {"scheduler": Scheduler.SLURM, "cluster": "alpha"}
_NODES = [f"node{number:04}" for number in range(1000)]


def write_store(folder: Path, endings: int) -> None:
    """One user has a third of the jobs. One job in eight fails, in some 10,000 ways."""
    chance, now = random.Random(1), datetime.now(UTC).replace(microsecond=0)
    victims: list[Ended] = []

    def told(number: int) -> Iterator[message.Message]:
        ending = _ending(number, now - timedelta(days=29) * (1 - number / endings), chance)
        if 0 <= (task := number - endings // 2) < _ARRAY_TASKS:
            ending = replace(ending, job_id=f"{ARRAY}_{task}", array_id=ARRAY, user=HEAVY)
        in_outage = 0 <= number - endings * 9 // 10 < _VICTIMS
        drawn = (name for name, (odds, _) in FAULTS.items() if chance.random() < odds)
        if (fault := "stale" if in_outage else next(drawn, None)) is None:
            yield message.finished_message(ending)
            return
        ending, verdict = replace(ending, state=State.FAILED, exit_code=1), verdict_on(fault)
        if fault in ("bug", "missing", "odd"):
            verdict = replace(verdict, fingerprint=f"{fault}{int(5000 ** chance.random())}")
        judged = JobVerdict.of(ending, verdict)
        kind = DecisionKind.RESTARTED if verdict.action == "restart" else DecisionKind.DECLINED
        decision = Decision(**attempt_fields(ending), decision=kind, code="cause", reason="Why.")
        victims.extend([Ended.of(ending, judged)] if in_outage else [])
        yield message.finished_message(ending)
        yield message.verdict_message(judged, ending.ended_at)
        yield message.decision_message(decision, ending.ended_at)

    with Store(folder) as store:
        for start in range(0, endings, _BATCH):
            messages.add(store, [it for n in range(start, start + _BATCH) for it in told(n)])
        with store.transaction():
            _add_incidents(store, victims, now)
            watched.save(store, (_running(number, now) for number in range(5000)))


def _user(number: int) -> str:
    return f"user{number % 200}" if number % 3 else HEAVY


def _ending(number: int, at: datetime, chance: random.Random) -> Ending:
    size, first = chance.choice([1] * 12 + [2, 2, 4, 16]), chance.randrange(len(_NODES) - 15)
    elapsed_s, at = chance.randrange(60, 20_000), at.replace(microsecond=0)
    return Ending(
        attempt_id=f"{chance.getrandbits(96):024x}",
        **_WHERE,
        job_id=str(FIRST_ID + number),
        user=_user(number),
        name=f"train-sweep-{number % 9973}-seed{number % 7}",
        queue="batch",
        state=State.COMPLETED,
        exit_code=0,
        started_at=at - timedelta(seconds=elapsed_s),
        ended_at=at,
        elapsed_s=elapsed_s,
        nodes=tuple(_NODES[first : first + size]),
        cpus=32 * size,
        gpus=4 * size,
        workdir=f"/scratch/{_user(number)}/runs/{number % 9973}",
        details={"uid": 2000 + number % 200, "account": "vision", "time_limit_s": 86400},
    )


def _add_incidents(store: Store, victims: list[Ended], now: datetime) -> None:
    """One great outage, and a bad node every hour or so."""
    outage = Incident(
        incident_id=OUTAGE,
        kind=IncidentKind.OUTAGE,
        **_WHERE,
        cause=verdict_on("stale").cause,
        summary="Jobs failed alike.",
        **dict.fromkeys(("began_at", "opened_at", "last_failure_at", "closed_at"), now),
        failures=len(victims),
        nodes=tuple(_NODES),
        users=tuple(sorted({each.user for each in victims})),
    )
    incidents.save(store, outage)
    incidents.add_victims(store, outage, victims)
    for number, node in enumerate(_NODES[:500]):
        at, key = now - timedelta(hours=number), f"of-{node}"
        own = {"incident_id": key, "kind": IncidentKind.NODE, "nodes": (node,), "opened_at": at}
        users, closed_at = outage.users[number % 190 :][:5], at if number > 20 else None
        incidents.save(store, replace(outage, **own, users=users, closed_at=closed_at))
        nodes.save(store, Suspicion(incident_id=key, **_WHERE, node=node, grounds=Grounds.USERS))


def _running(number: int, now: datetime) -> watched.Row:
    standing = Standing(
        **_WHERE,
        job_id=str(2 * FIRST_ID + number),
        user=_user(number),
        status=Status.PROGRESSING if number % 50 else Status.STALLED,
        reason="It keeps its rhythm." if number % 50 else "No progress for 20 min.",
        started_at=now,
        looked_at=now,
        nodes=(_NODES[number % len(_NODES)],),
        gpus=4,
        step=number,
    )
    return watched.Row(f"slurm/{standing.job_id}/0", standing, now.timestamp() + 86400, b"x" * 1500)

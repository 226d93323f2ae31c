"""A million events: through a broker outage, into the queue, and out of the store again."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.measure import FINISHD, Figure, run_timed
from tests.support.commands import running
from tests.support.labs import wait_until
from tests.support.rabbit import private_node
from tests.support.records import lsf_record

EVENTS = 1_000_000
FIFTH = EVENTS // 5


def run(scratch: Path) -> Iterator[Figure]:
    log, database = scratch / "lsb.acct", scratch / "finishd.db"
    with log.open("wb") as file:
        file.writelines(lsf_record(n) for n in range(1, EVENTS + 1))

    def ask(query: str) -> int:
        with closing(sqlite3.connect(database)) as db:
            return db.execute(query).fetchone()[0] or 0

    def stored() -> int:
        return ask("SELECT max(seq) FROM messages")

    def delivered() -> int:
        return ask("SELECT min(seq) - 1 FROM work WHERE stage = 'publish' AND due_at = 0") or (
            0 if ask("SELECT EXISTS (SELECT 1 FROM work)") else EVENTS
        )

    with private_node() as broker:
        broker.kill()
        env = {"FINISHD_CONFIG": os.devnull, "FINISHD_AMQP_URL": broker.url}
        args = ["run", "--lsf", log, "--state-dir", scratch]
        with running(*args, env=env) as daemon:
            wait_until(lambda: "started" in daemon.log())
            first_s, early_mb, last_s = fifths(stored, daemon.process.pid)
            yield rate("Storing a million events while the broker is down", first_s, last_s)
            broker.start()
            first_s, _, last_s = fifths(delivered, daemon.process.pid)
            yield rate("Delivering them once it is back", first_s, last_s)
            final_mb = peak_mb(daemon.process.pid)
            wait_until(lambda: broker.depth("finishd.finished") == EVENTS)
            daemon.stop()
        yield Figure(
            work="Peak memory over both",
            unit="MB",
            ours=final_mb,
            baseline=early_mb,
            baseline_name="after a fifth was stored",
            target="flat",
            met=final_mb < 1.25 * early_mb,
        )
        full_mb = database.stat().st_size / 2**20
        run_timed([*FINISHD, *args, "--once"], env | {"FINISHD_RETENTION_DAYS": "0.00001"})
    yield Figure(
        work="Disk for an ending",
        unit="KiB",
        ours=full_mb * 1024 / EVENTS,
        target="1.4",
        met=full_mb * 1024 / EVENTS <= 1.4,
    )
    pruned_mb = database.stat().st_size / 2**20
    yield Figure(
        work="The store after the retention period",
        unit="MB",
        ours=pruned_mb,
        baseline=full_mb,
        baseline_name="before",
        target="space freed",
        met=pruned_mb < full_mb / 100,
    )


def fifths(count: Callable[[], int], pid: int) -> tuple[float, float, float]:
    """The time of the first fifth, the memory after it, and the time of the last fifth."""

    def reached(number: int) -> float:
        wait_until(lambda: count() >= number, 1800, f"event {number}")
        return time.monotonic()

    began, first = reached(1), reached(FIFTH)
    memory_mb = peak_mb(pid)
    fourth, last = reached(EVENTS - FIFTH), reached(EVENTS)
    return first - began, memory_mb, last - fourth


def rate(work: str, first_s: float, last_s: float) -> Figure:
    return Figure(
        work=f"{work}, last fifth",
        unit="events/s",
        ours=FIFTH / last_s,
        baseline=FIFTH / first_s,
        baseline_name="first fifth",
        target="no slowing",
        met=last_s < 1.25 * first_s,
    )


def peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

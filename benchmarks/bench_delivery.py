"""From a line in lsb.acct to a confirmed quorum queue: throughput, and latency at a steady rate."""

import csv
import itertools
import json
import os
import pwd
import statistics
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pika
from pygtail import Pygtail

from benchmarks.measure import FINISHD, Figure, Usage, run_timed
from tests.support.commands import running
from tests.support.labs import wait_until
from tests.support.rabbit import Broker, private_node
from tests.support.records import lsf_record
from tests.support.release import unpack_release

RECORDS = 50_000
LEGACY_RECORDS = 300
ROUNDS = 5
STEADY_RATE = 100
STEADY_EVENTS = 1500
WORK = f"{RECORDS:,} lsb.acct records to a confirmed queue, whole process, all stages on"
ALL_STAGES = {
    "FINISHD_WATCH_ENABLED": "true",
    "FINISHD_NOTIFY_COMMAND": "true",
    "FINISHD_RESTART_LEAVE_NOTE": "true",
}
"""The others are on by default."""


def run(scratch: Path) -> Iterator[Figure]:
    with private_node() as broker:
        yield from throughput(scratch, broker)
        yield from latency(scratch, broker)


def throughput(scratch: Path, broker: Broker) -> Iterator[Figure]:
    completed, mixed, few = (scratch / f"{name}.acct" for name in ("completed", "mixed", "legacy"))
    numbers = range(1, RECORDS + 1)
    completed.write_bytes(b"".join(map(lsf_record, numbers)))
    mixed.write_bytes(b"".join(lsf_record(n, exit_code=int(n % 10 == 0)) for n in numbers))
    few.write_bytes(b"".join(map(lsf_record, numbers[:LEGACY_RECORDS])))
    envs = {"release": unpack_release(scratch / "release"), "ours": ALL_STAGES}
    rates, legacy, peak_mb = defaultdict(list), [], 0.0
    for _, log, who in itertools.product(range(ROUNDS), (completed, mixed), envs):
        # The broker clears a deleted queue away slowly, so each follows the same other work.
        legacy.append(legacy_rate(few, broker))
        usage = deliver(log, broker, envs[who])
        rates[log, who].append(RECORDS / usage.wall_s)
        peak_mb = max(peak_mb, usage.peak_mb if who == "ours" else 0)
    rate = {key: statistics.median(each) for key, each in rates.items()}
    for work, log, baseline, name, least in [
        (WORK, completed, statistics.median(legacy), "legacy method", 40),
        ("The same", completed, rate[completed, "release"], "the release", 0.9),
        ("With one in ten failed", mixed, rate[mixed, "release"], "the release", 0.9),
        ("The same", mixed, rate[completed, "ours"], "all completed", 0.85),
    ]:
        yield Figure(
            work=work,
            unit="records/s",
            ours=rate[log, "ours"],
            baseline=baseline,
            baseline_name=name,
            target=str(least),
            met=rate[log, "ours"] >= least * baseline,
        )
    yield Figure(work="Its memory", unit="MB", ours=peak_mb, target="200", met=peak_mb <= 200)


def deliver(log: Path, broker: Broker, env: dict[str, str]) -> Usage:
    exchange, scratch = broker.new_exchange(), log.parent
    command = [*FINISHD, "run", "--once", "--lsf", log]
    usage = run_timed(command, settings(scratch, broker, exchange) | env)
    wait_until(lambda: broker.depth(f"{exchange}.finished") == RECORDS)
    with broker.channel() as channel:
        for queue in ("finished", "verdicts", "decisions"):  # Or they slow the next round.
            channel.queue_delete(f"{exchange}.{queue}")
    return usage


def legacy_rate(log: Path, broker: Broker) -> float:
    """Paranoid pygtail, and a connection for each message to a non-durable queue."""
    offset_file = log.with_suffix(".offset")
    offset_file.unlink(missing_ok=True)
    parameters = pika.URLParameters(broker.url)
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for line in Pygtail(str(log), offset_file=str(offset_file), paranoid=True):
            fields = next(csv.reader([line], delimiter=" ", skipinitialspace=True))
            connection = pika.BlockingConnection(parameters)
            channel = connection.channel()
            channel.queue_declare("Finish")
            channel.basic_publish("", "Finish", json.dumps(fields[:60]))
            connection.close()
    return LEGACY_RECORDS / (time.perf_counter() - started)


def settings(scratch: Path, broker: Broker, exchange: str) -> dict[str, str]:
    return {
        "FINISHD_CONFIG": os.devnull,
        "FINISHD_AMQP_URL": broker.url,
        "FINISHD_AMQP_EXCHANGE": exchange,
        "FINISHD_STATE_DIR": str(scratch / exchange),
        "FINISHD_LOG_LEVEL": "error",
    }


def latency(scratch: Path, broker: Broker) -> Iterator[Figure]:
    """One job in ten fails, and its log needs a rule. The baseline is the broker alone."""
    log, exchange = scratch / "steady.acct", broker.new_exchange()
    scratch.chmod(0o755)
    for n in (*range(10, STEADY_EVENTS + 1, 10), STEADY_EVENTS + 1):
        (scratch / f"{n}.out").write_text("step 1\nRuntimeError: CUDA out of memory.\n")
    account = pwd.getpwuid(os.geteuid()) if os.geteuid() else pwd.getpwnam("nobody")
    owner = {"user": account.pw_name, "uid": account.pw_uid}
    failing = {"exit_code": 1, "out_file": str(scratch / "%J.out"), **owner}
    written: dict[str, float] = {}

    def stamped(body: bytes) -> tuple[float, dict]:
        return time.perf_counter(), json.loads(body)

    with (
        log.open("ab", buffering=0) as file,
        running("run", "--lsf", log, env=settings(scratch, broker, exchange)),
        broker.consuming(f"{exchange}.finished", stamped) as finished,
        broker.consuming(f"{exchange}.verdicts", stamped) as verdicts,
    ):
        file.write(lsf_record(STEADY_EVENTS + 1, end=int(time.time()), **failing))
        wait_until(lambda: verdicts and finished)
        for n in paced(STEADY_EVENTS):
            record = lsf_record(n, end=int(time.time()), **(failing if n % 10 == 0 else {}))
            written[str(n)] = time.perf_counter()
            file.write(record)
        wait_until(lambda: len(finished) > STEADY_EVENTS and len(verdicts) > STEADY_EVENTS // 10)
    assert all(message["data"]["decided_by"] == "rule" for _, message in verdicts)
    baseline = broker_latency_ms(broker, f"{exchange}.finished")
    for work, received, limit_ms in [
        ("ending", finished, 50),
        ("verdict by a rule", verdicts, 500),
    ]:
        p99 = p99_ms([at - written[message["subject"]] for at, message in received[1:]])
        yield Figure(
            work=f"Line written to {work} consumed, at {STEADY_RATE} events/s, p99",
            unit="ms",
            ours=p99,
            baseline=baseline,
            baseline_name="the broker alone",
            target=f"{limit_ms} ms",
            met=p99 < limit_ms,
        )


def broker_latency_ms(broker: Broker, queue: str) -> float:
    persistent = pika.BasicProperties(delivery_mode=2)
    with (
        broker.consuming(queue, lambda body: time.perf_counter() - float(body)) as delays,
        broker.channel() as channel,
    ):
        for _ in paced(500):
            channel.basic_publish("", queue, str(time.perf_counter()).ljust(1000), persistent)
        wait_until(lambda: len(delays) >= 500)
    return p99_ms(delays)


def paced(count: int) -> Iterator[int]:
    started = time.perf_counter()
    for n in range(1, count + 1):
        time.sleep(max(0, started + n / STEADY_RATE - time.perf_counter()))
        yield n


def p99_ms(delays_s: list[float]) -> float:
    return statistics.quantiles(delays_s, n=100, method="inclusive")[98] * 1000

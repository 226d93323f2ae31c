"""`finishd serve` on a million endings: each screen while the daemon writes, and many readers."""

import contextlib
import itertools
import os
import random
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx

from benchmarks.bench_delivery import settings
from benchmarks.large_store import ARRAY, FIRST_ID, HEAVY, LIGHT, OUTAGE, write_store
from benchmarks.measure import FINISHD, Figure, cpu_s, memory_mb, run_timed
from tests.support.commands import running
from tests.support.labs import wait_until
from tests.support.rabbit import private_node
from tests.support.records import lsf_record
from tests.support.web import ADMIN, Server, as_user, behind_a_proxy, serving

ENDINGS = 1_000_000
WRITTEN_A_SECOND = 500
ROUNDS = 3
READERS = 50
READER_RESTS_S = 1
"""The page itself waits five times as long."""
DELIVERED = 30_000
LIMIT_MS = 200
_FORGOTTEN_S = 3.1
"""After this the server has to work an answer out again."""

FILTERS = [
    *("", "limit=200", "failed=true", "cause=hang", "cause=numerical", "decision=restarted"),
    *("q=sweep-77-", "q=no-such-name", f"q={FIRST_ID + 21}", f"q={ARRAY}", f"incident={OUTAGE}"),
    *("node=node0500", "node=nowhere", "node=node[0100-0355]&cause=hang", "fingerprint=bug1"),
    *(
        "until=25d",
        "since=9d&until=8d",
        f"user={HEAVY}&state=timeout",
        "state=completed&failed=true",
    ),
]
PATHS = [
    *("/", "/running", "/running?status=stalled", "/incidents", f"/incidents/{OUTAGE}", "/nodes"),
    *(f"/failures?since={since}" for since in ("24h", "7d", "30d")),
    *(f"/failures?since=30d&order={order}" for order in ("cost", "users", "recent")),
    *(f"/jobs/{job}" for job in (FIRST_ID + 21, ARRAY, 2 * FIRST_ID, "unknown")),
    *("/nodes/node0007", "/nodes/nowhere", *(f"/jobs?{each}" for each in FILTERS)),
]
USUAL = [
    *["/"] * 6,
    *("/jobs", "/jobs?failed=true", "/jobs?q=sweep-77-", "/failures", "/running", "/incidents"),
    *(f"/jobs/{FIRST_ID + 21}", "/nodes/node0007"),
]


def in_the_api(path: str) -> str:
    page, mark, query = path.partition("?")
    return "/api/v1" + {"/": "/now", "/jobs": "/attempts"}.get(page, page) + mark + query


def run(scratch: Path) -> Iterator[Figure]:
    state, small = scratch / "state", scratch / "small"
    write_store(state, ENDINGS)
    write_store(small, 10_000)
    with serving("--state-dir", small, env=behind_a_proxy(scratch)) as server:
        baseline_ms = screens_ms(server, PATHS, rounds=1)
    yield from measure(scratch, state, baseline_ms)


def measure(scratch: Path, state: Path, baseline_ms: dict[str, list[float]]) -> Iterator[Figure]:
    numbers = itertools.count(1)

    def records(count: int) -> bytes:
        now = int(time.time())
        some = itertools.islice(numbers, count)
        return b"".join(lsf_record(n, exit_code=int(n % 10 == 0), end=now) for n in some)

    with (
        private_node() as broker,
        serving("--state-dir", state, env=behind_a_proxy(scratch)) as server,
    ):
        log = scratch / "lsb.acct"
        env = settings(scratch, broker, broker.new_exchange())
        env |= {"FINISHD_STATE_DIR": str(state), "FINISHD_LSF_BIN_DIR": os.devnull}

        def append(count: int) -> None:
            with log.open("ab") as file:
                file.write(records(count))

        def deliver_s() -> float:
            append(DELIVERED)
            return run_timed([*FINISHD, "run", "--once", "--lsf", log], env).wall_s

        append(1)
        with running("run", "--lsf", log, env=env) as daemon:
            wait_until(lambda: server.api("/attempts", scheduler="lsf")["items"], 300)
            with repeating([lambda: append(WRITTEN_A_SECOND // 10)], 0.1):
                times_ms = screens_ms(server, PATHS, ROUNDS)
            daemon.stop()
        yield from screen_figures(times_ms, baseline_ms)
        deliver_s()
        yield from readers(server, deliver_s)
        yield from reports(server)
        yield Figure(work="The server's memory", unit="MB", ours=memory_mb(process_of(server)))


def process_of(server: Server) -> Path:
    return Path(f"/proc/{server.process.process.pid}")


@contextlib.contextmanager
def repeating(tasks: list[Callable[[], object]], rest_s: float) -> Iterator[None]:
    """Each on a thread of its own."""
    over = threading.Event()

    def repeat(task: Callable[[], object]) -> None:
        over.wait(random.random() * rest_s)
        while not over.is_set():
            task()
            over.wait(rest_s)

    threads = [threading.Thread(target=repeat, args=[task]) for task in tasks]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        over.set()
        for thread in threads:
            thread.join()


def timed_ms(client: httpx.Client, path: str, user: str) -> float:
    began = time.perf_counter()
    status = client.get(path, headers=as_user(user)).status_code
    assert status in (200, 202, 403, 404), (path, status)
    return (time.perf_counter() - began) * 1000


def screens_ms(server: Server, paths: list[str], rounds: int) -> dict[str, list[float]]:
    times_ms, asked_at = defaultdict(list), {}
    for _, form, user, path in itertools.product(
        range(rounds), (str, in_the_api), (ADMIN, HEAVY, LIGHT), paths
    ):
        time.sleep(max(0, asked_at.get((user, path), 0) + _FORGOTTEN_S - time.monotonic()))
        times_ms[f"`{form(path)}` as {user}"].append(timed_ms(server.client, form(path), user))
        asked_at[user, path] = time.monotonic()
    return times_ms


def screen_figures(
    times_ms: dict[str, list[float]], baseline_ms: dict[str, list[float]]
) -> Iterator[Figure]:
    medians = {name: statistics.median(each) for name, each in times_ms.items()}
    for name in sorted(medians, key=medians.__getitem__, reverse=True)[:3]:
        yield Figure(
            work=f"Among the slowest of {len(medians)} requests, with the daemon writing: {name}",
            unit="ms",
            ours=medians[name],
            baseline=baseline_ms[name][0],
            baseline_name="10,000 endings",
            target=f"{LIMIT_MS} ms",
            met=medians[name] < LIMIT_MS,
        )
    every = list(itertools.chain(*times_ms.values()))
    yield Figure(
        work="Their median",
        unit="ms",
        ours=statistics.median(every),
        baseline=statistics.median(itertools.chain(*baseline_ms.values())),
        baseline_name="10,000 endings",
    )
    yield Figure(work=f"The slowest single one of all {len(every)}", unit="ms", ours=max(every))


def readers(server: Server, deliver_s: Callable[[], float]) -> Iterator[Figure]:
    """Ten are administrators, and the others are as many owners."""
    waits_ms: list[float] = []
    alone, beside, shares = [], [], []
    with contextlib.ExitStack() as stack:

        def reader(user: str) -> Callable[[], None]:
            client = httpx.Client(base_url=server.url, timeout=60, trust_env=False, verify=False)
            stack.enter_context(client)
            return lambda: waits_ms.append(timed_ms(client, random.choice(USUAL), user))

        tasks = [reader(f"user{n}" if n % 5 else ADMIN) for n in range(READERS)]
        for _ in range(ROUNDS):
            alone.append(deliver_s())
            with repeating(tasks, READER_RESTS_S):
                used_s, began = cpu_s(process_of(server)) + time.process_time(), time.monotonic()
                beside.append(deliver_s())
                used_s = cpu_s(process_of(server)) + time.process_time() - used_s
                shares.append(used_s / (time.monotonic() - began) / len(os.sched_getaffinity(0)))
    rate, baseline = (DELIVERED / statistics.median(each) for each in (beside, alone))
    left = 1 - statistics.median(shares)
    yield Figure(
        work=f"Delivery beside {READERS} readers, at {1 - left:.0%} of the CPU with the server",
        unit="records/s",
        ours=rate,
        baseline=baseline,
        baseline_name="no readers",
        target=f"{left:.2f}",
        met=rate >= left * baseline,
    )
    p95 = statistics.quantiles(waits_ms, n=20)[-1]
    work = f"A reader's wait meanwhile, median ({p95:.0f} ms at p95)"
    yield Figure(work=work, unit="ms", ours=statistics.median(waits_ms))


def reports(server: Server) -> Iterator[Figure]:
    for since in ("24h", "7d", "30d"):
        path, began = f"/report?since={since}", time.monotonic()
        waits_ms = [timed_ms(server.client, path, ADMIN)]
        attempts = server.api(path)["report"]["used"]["attempts"]
        work = f"Working out the report on {attempts:,} attempts, once"
        yield Figure(work=work, unit="s", ours=time.monotonic() - began)
        waits_ms += [timed_ms(server.client, each, ADMIN) for each in (path, in_the_api(path))]
        yield Figure(
            work="Its slowest answer, before and after",
            unit="ms",
            ours=max(waits_ms),
            target=f"{LIMIT_MS} ms",
            met=max(waits_ms) < LIMIT_MS,
        )

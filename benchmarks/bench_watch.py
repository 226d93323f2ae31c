"""What it costs to watch 5,000 running jobs, of which each prints a step every five seconds.

The daemon, its readers and the files are real. `squeue` is a stand-in, whose CPU is not counted.
"""

import itertools
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import Figure, cpu_s, family, memory_mb
from finishd.schedulers.slurm.running import FIELDS
from tests.support.commands import finishd, json_lines, running
from tests.support.labs import wait_until
from tests.support.records import slurm_record

JOBS = 5000
USERS = ("daemon", "bin", "sys", "games", "man")
STEP_S = 5
LEARNING_S = 210
MEASURING_S = 120
STEP = (
    " iteration {0:8}/  900000 | consumed samples: {0}000 | elapsed time per iteration (ms): 5000.0"
    " | learning rate: 3.0E-04 | global batch size: 1000 | lm loss: 2.{0}E+00 |\n"
)
SQUEUE = """#!/bin/sh
marker=${SQUEUE_FORMAT2#*|}
sed "s/@/|${marker%%|*}|/g" "$(dirname "$0")/rows"
"""


class Cost(NamedTuple):
    percent: float
    memory_mb: float
    latency_ms: float


def run(scratch: Path) -> Iterator[Figure]:
    scratch.chmod(0o755)
    (scratch / "squeue").write_text(SQUEUE)
    (scratch / "squeue").chmod(0o755)
    (scratch / "rows").write_text("".join(row(scratch, job) for job in range(1, JOBS + 1)))
    ours, without = measure(scratch, "watched"), measure(scratch, "unwatched")
    aims = (
        (f"Watching {JOBS:,} running jobs", "% of a core", 5),
        ("Its memory, with its readers", "MB", 200),
        ("Meanwhile from an ending's line to its message, median", "ms", None),
    )
    for (work, unit, aim), value, baseline in zip(aims, ours, without, strict=True):
        yield Figure(
            work=work,
            unit=unit,
            ours=value,
            baseline=baseline,
            baseline_name="without the watch",
            target=f"under {aim}" if aim else "",
            met=value < aim if aim else None,
        )


def row(folder: Path, job: int) -> str:
    started = str(int(time.time()))
    values = {
        **dict.fromkeys(("JobID", "ArrayJobID"), str(job)),
        **dict.fromkeys(("SubmitTime", "StartTime"), started),
        **dict.fromkeys(("Requeue", "BatchFlag"), "1"),
        **dict.fromkeys(("RestartCnt", "exit_code", "DerivedEC"), "0"),
        "UserName": USERS[job % len(USERS)],
        "State": "RUNNING",
        "Comment": "finishd:restart finishd:stall=auto",
        "WorkDir": str(folder),
        "STDOUT": f"{folder}/{job}.out",
        "NodeList": f"gpu[{2 * job}-{2 * job + 1}]",
        "tres-alloc": "cpu=64,mem=800G,node=2,gres/gpu=16",
    }
    return "".join(f"{values.get(field, 'N/A')}@" for field in FIELDS) + "\n"


def measure(folder: Path, name: str) -> Cost:
    watch = name == "watched"
    (folder / f"{name}-log").mkdir()
    (jobcomp := folder / f"{name}-log/jobcomp").touch()
    state = "--state-dir", folder / name
    env = {
        "FINISHD_CONFIG": os.devnull,
        "FINISHD_SLURM_BIN_DIR": str(folder),
        "FINISHD_SLURM_CLUSTER": "alpha",
        "FINISHD_WATCH_ENABLED": str(watch).lower(),
    }
    steps = itertools.count(1)
    latencies_s = []

    def work(seconds: int) -> None:
        for number in itertools.islice(steps, seconds // STEP_S):
            until = time.monotonic() + STEP_S
            for job in range(1, JOBS + 1):
                with (folder / f"{job}.out").open("a") as log:
                    log.write(STEP.format(number))
            while time.monotonic() < until:
                latencies_s.append(end_a_job())
                time.sleep(min(1.3, max(0, until - time.monotonic())))

    def end_a_job() -> float:
        output = Path(f"/proc/{daemon.process.pid}/fd/1")
        size, started = output.stat().st_size, time.perf_counter()
        with jobcomp.open("ab") as log:
            log.write(slurm_record(time.time_ns() // 10**6 % 10**9))
        while output.stat().st_size == size:
            time.sleep(0.001)
        return time.perf_counter() - started

    with running("run", "--slurm", jobcomp, *state, "--timezone", "UTC", env=env) as daemon:
        wait_until(lambda: "started" in daemon.log())
        work(LEARNING_S if watch else STEP_S)
        latencies_s.clear()
        processes = family(daemon.process.pid)
        before_s, started = sum(map(cpu_s, processes)), time.monotonic()
        work(MEASURING_S)
        percent = 100 * (sum(map(cpu_s, processes)) - before_s) / (time.monotonic() - started)
        cost = Cost(percent, sum(map(memory_mb, processes)), 1000 * statistics.median(latencies_s))
        seen = json_lines(finishd("running", "--json", *state, env=env).stdout)
    assert [each["status"] for each in seen] == ["progressing"] * (JOBS if watch else 0)
    return cost

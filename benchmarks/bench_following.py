"""What it costs to follow 50,000 job logs of which few are active."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, cpu_s, memory_mb
from tests.support.commands import running
from tests.support.labs import wait_until

LOGS = 50_000
ACTIVE = 20
WATCH_S = 120
ENDING = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-01T04:36:33 ***\n"


def run(scratch: Path) -> Iterator[Figure]:
    paths = [scratch / f"runs/{n // 100}/slurm-{n + 1}.out" for n in range(LOGS)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("step 1 loss 2.5\n" * 50)
        os.utime(path, (time.time() - 86400,) * 2)
    (scratch / "runs/z").mkdir()
    (scratch / "runs/z/slurm-999999.out").write_text(ENDING)
    env = {"FINISHD_CONFIG": os.devnull, "FINISHD_SLURM_BIN_DIR": str(scratch)}
    args = ["--slurm-output", scratch / "runs/**/slurm-*.out", "--state-dir", scratch / "state"]
    with running("run", *args, env=env) as daemon:
        wait_until(lambda: daemon.messages("verdict"), 300, "the last log to be read")
        process = Path(f"/proc/{daemon.process.pid}")
        cpu_before_s, started = cpu_s(process), time.monotonic()
        while time.monotonic() - started < WATCH_S:
            for path in paths[:ACTIVE]:
                with path.open("a") as file:
                    file.write("step 2 loss 2.4\n")
            time.sleep(10)
        percent = 100 * (cpu_s(process) - cpu_before_s) / (time.monotonic() - started)
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        descriptors = len(list((process / "fd").iterdir()))
        peak_mb = memory_mb(process)
    work = f"Following {LOGS:,} job logs, {ACTIVE} of them active"
    yield Figure(
        work=work,
        unit="% of a core",
        ours=percent,
        baseline=100 * walk_cpu_s(scratch / "runs"),
        baseline_name="a bare walk with stat, each second",
        target="2%",
        met=percent < 2,
    )
    yield Figure(work="Its memory", unit="MB", ours=peak_mb, target="200", met=peak_mb < 200)
    yield Figure(work="Its descriptors", unit="", ours=descriptors)
    yield Figure(work="Its threads", unit="", ours=int(status["Threads"]))


def walk_cpu_s(root: Path) -> float:
    started = time.process_time()
    for folder in os.scandir(root):
        for entry in os.scandir(folder):
            entry.stat()
    return time.process_time() - started

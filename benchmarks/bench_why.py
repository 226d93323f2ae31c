"""How long `finishd why` takes on a real Slurm with slurmdbd. It needs root."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import FINISHD, Figure, run_timed
from tests.support import joblogs, labs

ROUNDS = 7
TASKS = 1000


def run(scratch: Path) -> Iterator[Figure]:
    if os.geteuid() != 0:
        return
    with labs.slurm_cluster(db=True, extra="SchedulerParameters=batch_sched_delay=0") as slurm:
        folder = slurm.workdir()
        (folder / "long").write_bytes(joblogs.text(joblogs.iterations(1, 3000)))
        (folder / "short").write_bytes(joblogs.text(joblogs.iterations(1, 20)))
        fail = "python3 -c 'raise KeyError(1)'"

        def submit(script: str, *options: str) -> str:
            command = "sbatch", "--parsable", "--mem=10", *options, "--wrap", script
            return slurm.run(*command, user=labs.USER, cwd=folder).strip()

        jobs = {
            "a failed job with 1 MB of output": submit(f"cat long; {fail}", "-e", "%j.err"),
            f"an array of {TASKS:,} failed tasks": submit(
                "cat short; echo 'KeyError: 1'; exit 1", f"--array=1-{TASKS}"
            ),
        }
        labs.wait_until(lambda: not slurm.run("squeue", "-h"), 600)
        jobs["a running job"] = submit("cat long; sleep 600")
        labs.wait_until(lambda: (folder / f"slurm-{jobs['a running job']}.out").exists())
        env = slurm.env | {"FINISHD_CONFIG": os.devnull, "FINISHD_STATE_DIR": str(scratch)}

        def seconds(*args: str | Path) -> float:
            return statistics.median(
                run_timed([*FINISHD, *args], env).wall_s for _ in range(ROUNDS)
            )

        baseline = seconds("analyze", folder / "short")
        for what, job_id in jobs.items():
            ours = seconds("why", job_id)
            yield Figure(
                work=f"`finishd why` on {what}",
                unit="s",
                ours=ours,
                baseline=baseline,
                baseline_name="`analyze` of a short log",
                target="1 s",
                met=ours < 1,
            )

"""What four policies lose on a simulated cluster with real faults. See docs/simulation.md."""

import json
import os
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.measure import Figure
from benchmarks.simulation.cluster import STRUCK
from tests.support.labs import ROOT, SHARED
from tests.support.release import unpack_release

TRACE = SHARED / "corpus/node-faults/fault_trace.json"
SEEDS = (2, 3)
"""Not seed 1, on which the policy's mistakes were studied."""
POLICIES = {
    "current": "today's finishd",
    "released": "the release",
    "blind": "blind requeueing",
    "none": "no restarts",
}

Accounts = dict[str, Any]


def simulate(policy: str, *args: object, release: Mapping[str, str]) -> Accounts:
    env = os.environ | dict(release if policy == "released" else {})
    command = [sys.executable, "-m", "benchmarks.simulation", policy, *map(str, args)]
    return json.loads(subprocess.check_output(command, env=env, cwd=ROOT))


def run(scratch: Path) -> Iterator[Figure]:
    if not TRACE.exists():
        print(f"The simulation is skipped: the trace of faults is not at {TRACE}.", file=sys.stderr)
        return
    release = unpack_release(scratch)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = {
            policy: [
                pool.submit(simulate, policy, TRACE, f"--seed={seed}", release=release)
                for seed in SEEDS
            ]
            for policy in POLICIES
        }
    yield from figures({policy: [each.result() for each in runs[policy]] for policy in runs})


def figures(found: Mapping[str, Sequence[Accounts]]) -> Iterator[Figure]:
    """Losses are the mean of each policy's runs, and drains are pooled."""
    lost = {policy: _mean_losses(runs) for policy, runs in found.items()}
    ours = lost.pop("current")
    for policy, theirs in lost.items():
        aimed = policy == "released"
        yield Figure(
            work="Simulation: all that is lost",
            unit="GPU-hours",
            ours=ours.total(),
            baseline=theirs.total(),
            baseline_name=POLICIES[policy],
            target="half" if aimed else "",
            met=ours.total() <= theirs.total() / 2 if aimed else None,
        )
        parts = {part: (ours[part], theirs[part]) for part in sorted(ours | theirs)}
        parts[f"all but the {STRUCK}"] = (
            ours.total() - ours[STRUCK],
            theirs.total() - theirs[STRUCK],
        )
        for part, (our_hours, their_hours) in parts.items():
            yield Figure(
                work=f"Simulation: {part}",
                unit="GPU-hours",
                ours=our_hours,
                baseline=their_hours or None,
                baseline_name=POLICIES[policy],
            )
    yield from _of_drains(found["current"])


def _mean_losses(runs: Sequence[Accounts]) -> Counter[str]:
    lost: Counter[str] = Counter()
    for each in runs:
        lost.update({part: hours / len(runs) for part, hours in each["lost_gpu_hours"].items()})
    return lost


def _of_drains(runs: Sequence[Accounts]) -> Iterator[Figure]:
    delays_s = sorted(delay_s for each in runs for delay_s in each["right_drain_delays_s"])
    drains, harmful = (sum(each[key] for each in runs) for key in ("drains", "harmful_faults"))
    precision = 100 * len(delays_s) / drains if drains else 0
    work = f"Simulation: of {drains} drains, those of a node with a fault"
    yield Figure(work=work, unit="%", ours=precision, target="95%", met=precision >= 95)
    if not delays_s:
        return
    work = f"Simulation: of {harmful} faults that ended jobs on a node in service, those drained"
    yield Figure(work=work, unit="%", ours=100 * len(delays_s) / harmful)
    for name, delay_s in (
        ("median", statistics.median(delays_s)),
        ("90th percentile", delays_s[len(delays_s) * 9 // 10]),
    ):
        yield Figure(
            work=f"Simulation: from a fault to its drain, {name}", unit="min", ours=delay_s / 60
        )

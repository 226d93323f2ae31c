"""Simulate one policy, and print its accounts as JSON."""

import argparse
import json
import logging
import tempfile
from pathlib import Path

import structlog

from benchmarks.simulation import world
from benchmarks.simulation.cluster import Blind, Cluster, Policy


def make_policy(name: str, cluster: Cluster, folder: Path) -> Policy:
    if name == "released":
        from benchmarks.simulation.released import Released

        return Released(cluster, folder)
    if name == "current":
        from benchmarks.simulation.current import Current

        return Current(cluster, folder)
    return Blind(cluster) if name == "blind" else Policy(cluster)


def accounts(cluster: Cluster) -> dict[str, object]:
    hours = {name: s * world.GPUS_A_NODE / world.HOUR for name, s in cluster.node_s.items()}
    return {
        "used_gpu_hours": hours.pop("used"),
        "lost_gpu_hours": hours,
        "counts": dict(sorted(cluster.counts.items())),
        "harmful_faults": len(cluster.harmful),
        "drains": len(cluster.drains),
        "right_drain_delays_s": [at - fault.start for at, _, fault in cluster.drains if fault],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation", description=__doc__)
    parser.add_argument("policy", choices=["none", "blind", "released", "current"])
    parser.add_argument("trace", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--days", type=int, default=world.DAYS)
    args = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    cluster = Cluster(args.seed)
    with tempfile.TemporaryDirectory(prefix="finishd-simulation-") as folder:
        cluster.policy = make_policy(args.policy, cluster, Path(folder))
        orders, faults = world.orders(args.seed, args.days), world.faults(args.trace, args.seed)
        cluster.run(orders, faults, args.days * world.DAY)
        cluster.policy.count()
    print(json.dumps(accounts(cluster)))


main()

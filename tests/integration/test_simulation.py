"""The simulation's accounts, and its four policies on two days of made-up faults."""

import json

import pytest

from benchmarks.bench_simulation import POLICIES, figures, simulate
from benchmarks.simulation import world
from benchmarks.simulation.cluster import STRUCK, Blind, Cluster
from benchmarks.simulation.world import HOUR, Fault, Order
from tests.support.release import unpack_release


def order(**fields):
    usual = {"number": 1, "at": 0, "user": "ann", "consent": True, "size": 2, "array": None}
    return Order(**usual | {"length_s": 10 * HOUR, "checkpoints": True, "bug": None} | fields)


def blindly(orders, faults):
    cluster = Cluster(seed=1)
    cluster.policy = Blind(cluster)
    cluster.run(orders, faults, world.DAY)
    return cluster


@pytest.mark.parametrize(("checkpoints", "lost_s"), [(True, HOUR // 2), (False, 5 * HOUR // 2)])
def test_a_fault_costs_the_work_since_the_checkpoint_and_the_wait(checkpoints, lost_s):
    crash = Fault(
        number=1,
        node=0,
        start=5 * HOUR // 2,
        end=5 * HOUR,
        kind="down",
        fails_new_jobs=1,
        checked_after_s=None,
        noticed_after_s=HOUR,
    )
    assert blindly([order(checkpoints=checkpoints)], [crash]).node_s == {
        STRUCK: 2 * lost_s,
        "waiting for a rerun, opted in": 2 * world.REQUEUE_DELAY_S,
        "used": 2 * (10 * HOUR + lost_s),
    }


def test_only_the_reruns_of_a_broken_job_are_lost():
    cluster = blindly([order(bug="user_code", length_s=100)], [])
    assert cluster.node_s["reruns of broken jobs"] == 2 * 100 * world.BLIND_REQUEUES


def test_the_policies_meet_the_same_jobs_and_finishd_drains_only_faulty_nodes(tmp_path):
    lost_gpu = {"Class": "GPU", "Desc": "GPU lost"}
    events = [
        {"node_id": f"n{n}", "event_time": day + n / 50, "event_type": kind, "fault_type": lost_gpu}
        for kind, day in (("fault_start", 0.8), ("fault_end", 2))
        for n in range(40)
    ]
    (trace := tmp_path / "trace.json").write_text(json.dumps(events))
    release = unpack_release(tmp_path)
    found = {each: simulate(each, trace, "--days=2", release=release) for each in POLICIES}

    assert len({each["counts"]["jobs"] for each in found.values()}) == 1
    requeues = {policy: each["counts"].get("requeues", 0) for policy, each in found.items()}
    assert 0 == requeues["none"] < requeues["released"] < requeues["blind"]
    assert 0 < requeues["current"] < requeues["blind"]
    assert [policy for policy, each in found.items() if each["drains"]] == ["current"]
    aimed = [each for each in figures({it: [found[it]] for it in found}) if each.target]
    assert aimed[0].baseline == pytest.approx(sum(found["released"]["lost_gpu_hours"].values()))
    assert (aimed[1].unit, aimed[1].ours) == ("%", 100)

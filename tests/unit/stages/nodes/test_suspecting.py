import random

import pytest
from msgspec.structs import replace

from finishd.model.ending import State
from finishd.model.incident import IncidentKind
from finishd.model.node import Grounds, Service
from finishd.model.verdict import Action, Cause
from finishd.model.waiting import Trial
from finishd.policy import baseline
from finishd.store import incidents, nodes, waits
from finishd.store.database import Store
from tests.unit.stages.nodes.cluster import GPU, USERS, Cluster


def test_three_hardware_verdicts_of_two_users_are_enough_when_nothing_else_has_ended(cluster):
    cluster.end("n1", "ann", GPU)
    cluster.end("n1", "bob", GPU)
    assert cluster.suspects() == []
    cluster.end("n1", "ann", GPU)
    suspicion, incident = cluster.entry("n1")
    assert (incident.cause, incident.failures, incident.users) == (GPU, 3, ("ann", "bob"))
    assert (suspicion.grounds, suspicion.witnesses) == (Grounds.USERS, 2)
    assert cluster.events() == [("suspected", "n1")]


def test_a_replay_repeats_the_id(cluster, tmp_path):
    with Store(tmp_path / "again") as store:
        again = Cluster(store)
        for each in (cluster, again):
            each.break_gpus("n1")
        assert again.entry("n1") == cluster.entry("n1")


@pytest.mark.parametrize("size", [3, 40, 10_000])
def test_failures_that_follow_a_node_are_its_own_whatever_they_say(cluster, size):
    for number in range(max(size, 30)):
        cluster.end(f"n{number % (size - 1)}", USERS[number % 5], after_s=0.1)
    causes = [Cause.USER_CODE, Cause.UNKNOWN, Cause.ENVIRONMENT]
    jobs = [cluster.end("bad", USERS[n % 5], causes[n % 3]) for n in range(8)]
    assert cluster.suspects() == ["bad"]
    for job in jobs:
        revised = cluster.story(job).verdict
        assert (revised.action, revised.cause) == (Action.RESTART, Cause.NODE_FAILURE)
        assert revised.suspect_nodes == ("bad",)


def test_one_users_word_is_never_enough_even_beside_the_mishap_of_another(cluster):
    cluster.work("n1 n2 n3", rounds=10)
    for number in range(24):
        cluster.end("n1", *(("bob", Cause.USER_CODE) if number == 12 else ("eve", GPU)))
    assert cluster.suspects() == []


def test_users_who_find_no_gpu_anywhere_condemn_no_node(cluster):
    for user in ("ann", "bob"):
        for node in ("n1", "n2", "n3", "n4")[:: 1 if user == "ann" else -1] * 3:
            cluster.end(node, user, GPU)
    assert cluster.suspects() == []


def test_two_nodes_that_break_together_are_both_found(cluster):
    cluster.work(" ".join(f"n{number}" for number in range(20)), rounds=1)
    for user in USERS[:3]:
        cluster.end("n1", user, GPU)
        cluster.end("n2", user, GPU)
    assert sorted(cluster.suspects()) == ["n1", "n2"]


def test_nodes_that_only_failed_together_wait_until_one_shows_itself(cluster):
    cluster.work("n1 n2 n3 n4", rounds=5)
    for user in USERS * 2:
        cluster.end("a b", user, Cause.UNKNOWN)
    assert cluster.suspects() == []
    cluster.end("b c", "ann", Cause.UNKNOWN)
    assert cluster.suspects() == []
    cluster.end("b", "bob", Cause.UNKNOWN)
    assert cluster.suspects() == ["b"]


def test_a_job_on_one_node_does_not_clear_its_network(cluster):
    cluster.work("n1 n2 n3 n4", rounds=5)
    for user in USERS:
        cluster.end("a b", user, Cause.NETWORK)
        cluster.end("b", user)
    assert cluster.suspects() == []
    cluster.end("a n1", "ann")
    cluster.end("a b", "bob", Cause.NETWORK)
    cluster.end("b n2", "cy", Cause.NETWORK, suspects=["b"])
    assert cluster.suspects() == ["b"]


def test_the_reruns_of_a_job_are_one_witness(cluster):
    for number, user in enumerate(["ann", "bob", "bob", "bob"]):
        cluster.end("n1", user, GPU, job_id=user, attempt_id=f"run{number}")
    assert cluster.suspects() == []
    cluster.end("n1", "cy", GPU)
    assert cluster.suspects() == ["n1"]


def test_a_job_that_fails_the_same_way_elsewhere_is_no_witness(cluster):
    cluster.end("n2", "ann", GPU, job_id="broken", attempt_id="first")
    cluster.end("n1", "ann", GPU, job_id="broken", attempt_id="second")
    cluster.end("n1", "bob", GPU)
    cluster.end("n1", "cy", GPU)
    assert cluster.suspects() == []


@pytest.mark.parametrize(("alike", "suspects"), [(True, ["bad"]), (False, [])])
def test_errors_of_the_jobs_own_take_more_evidence_if_they_differ(cluster, alike, suspects):
    for number in range(400):
        cluster.end(f"n{number}", USERS[number % 5], Cause.DATA if number % 7 == 0 else None)
    causes = [Cause.USER_CODE, Cause.GPU_OOM, Cause.CONFIGURATION, Cause.NUMERICAL, Cause.UNKNOWN]
    for user, cause in zip(USERS, causes, strict=True):
        cluster.end("bad", user, Cause.USER_CODE if alike else cause)
    assert cluster.suspects() == suspects


@pytest.mark.parametrize(("size", "gap_s"), [(3, 20), (50, 3), (400, 10)])
def test_ordinary_errors_and_broken_arrays_make_no_suspects(cluster, size, gap_s):
    dice = random.Random(size)
    rates = {f"u{number}": dice.betavariate(1.5, 6) for number in range(20)}
    for _ in range(3000):
        user, broken = dice.choice(list(rates)), dice.random() < 0.004
        node = f"n{dice.randrange(size)}"
        for _ in range(30 if broken else 1):
            failed = broken or dice.random() < rates[user]
            cluster.end(node, user, Cause.USER_CODE if failed else None, after_s=gap_s)
    assert incidents.since(cluster.store) == []


def test_a_flood_of_failures_costs_few_passes_over_the_cluster(cluster, monkeypatch):
    dice, made, make = random.Random(1), [], baseline.Baseline.__init__
    for number in range(10_000):
        cluster.end(f"n{number % 20}", USERS[number % 5], after_s=0.01)
    monkeypatch.setattr(baseline.Baseline, "__init__", lambda *args: made.append(make(*args)))
    for _ in range(1000):
        cluster.end(f"n{dice.randrange(20)}", dice.choice(USERS), Cause.USER_CODE, after_s=0.01)
    assert 1 <= len(made) <= 30


def test_later_failures_join_but_not_those_that_were_stopped_or_name_another_node(cluster):
    cluster.break_gpus("n1")
    later = cluster.end("n1", "di", Cause.USER_CODE)
    cancelled = cluster.end("n1", "di", Cause.CANCELLED)
    elsewhere = cluster.end("n1 n2", "di", GPU, suspects=["n2"])
    joined = [bool(cluster.story(job).incident_id) for job in (later, cancelled, elsewhere)]
    assert joined == [True, False, False]


def test_a_node_is_cleared_when_it_does_well_again_or_is_long_quiet(cluster):
    cluster.break_gpus("n1")
    cluster.wait(3600)
    cluster.break_gpus("n2")
    cluster.work("n2")
    cluster.wait(1)
    assert cluster.suspects() == ["n1", "n2"]
    cluster.wait(600)
    assert cluster.suspects() == ["n1"]
    cluster.wait(5 * 3600)
    assert cluster.suspects() == []


def test_a_drained_node_is_not_cleared_by_its_silence(cluster):
    cluster.break_gpus("n1")
    nodes.save(cluster.store, replace(cluster.entry("n1").suspicion, service=Service.DRAINED))
    cluster.wait(7 * 86400)
    assert cluster.suspects() == ["n1"]


def test_after_a_person_has_closed_the_incident_only_new_evidence_counts(cluster):
    cluster.break_gpus("n1")
    incidents.close(cluster.store, cluster.entry("n1").incident.incident_id, cluster.now, "Mended.")
    cluster.break_gpus("n1", after_s=-1)
    cluster.end("n1", "di", GPU, after_s=10)
    cluster.end("n1", "ed", GPU)
    assert cluster.suspects() == []
    cluster.end("n1", "ed", GPU)
    assert (cluster.suspects(), cluster.entry("n1").incident.failures) == (["n1"], 3)


def test_a_node_that_the_scheduler_lost_has_only_those_victims(cluster):
    lost = {"state": State.NODE_FAIL, "suspects": ["n1"]}
    jobs = [cluster.end("n1 n2", user, Cause.NODE_FAILURE, **lost) for user in USERS]
    bug = cluster.end("n1", "ann", Cause.USER_CODE)
    assert cluster.suspects() == ["n1"]
    assert cluster.entry("n1").suspicion.grounds is Grounds.SCHEDULER
    assert all(cluster.story(job).incident_id for job in jobs)
    assert not cluster.story(bug).incident_id
    cluster.break_gpus("n1")
    assert (cluster.suspects(), cluster.entry("n1").suspicion.grounds) == (["n1"], Grounds.USERS)


def test_a_jobs_own_output_cannot_pose_as_the_scheduler(cluster):
    cluster.end("n1", "eve", Cause.NODE_FAILURE)
    cluster.end(
        "n2", "eve", Cause.NODE_FAILURE, state=State.NODE_FAIL, details={"seen_in": "output"}
    )
    assert cluster.suspects() == []


def lose_the_filesystem(cluster, *on):
    return [cluster.end(node, user, Cause.FILESYSTEM) for node in on for user in USERS]


def test_a_node_on_which_an_outage_showed_first_is_cleared(cluster):
    cluster.work("n1 n2 n3", rounds=4)
    first, *_ = lose_the_filesystem(cluster, "n1")
    assert cluster.suspects() == ["n1"]
    lose_the_filesystem(cluster, "n2", "n3")
    (outage,) = incidents.still_open(cluster.store)
    assert (outage.failures, outage.nodes) == (15, ("n1", "n2", "n3"))
    assert incidents.times_hit(cluster.store, outage.incident_id, first) == 1
    assert outage.incident_id in cluster.entry("n1").incident.closed_because


def test_an_outage_clears_no_node_that_failed_otherwise_or_long_before(cluster):
    cluster.work("n1 n2 n3 n4 n5", rounds=4)
    lose_the_filesystem(cluster, "n1")
    cluster.wait(400)
    cluster.break_gpus("n2")
    lose_the_filesystem(cluster, "n3", "n4", "n5")
    assert sorted(cluster.suspects()) == ["n1", "n2"]


@pytest.mark.parametrize("outage_is_back", [False, True])
def test_a_rerun_that_misses_its_file_again_after_the_outage_is_at_fault_itself(
    cluster, outage_is_back
):
    lose_the_filesystem(cluster, *(f"n{number}" for number in range(4)))
    (outage,) = incidents.still_open(cluster.store, IncidentKind.OUTAGE)
    job_id = cluster.end("n1", "ann", Cause.DATA)
    waits.set_trial(cluster.store, outage.incident_id, Trial(passed_at=cluster.now.timestamp()))
    if outage_is_back:
        cluster.end("n2", "bob", Cause.FILESYSTEM)
    cluster.end("n1", "ann", Cause.DATA, job_id=job_id)
    assert incidents.times_hit(cluster.store, outage.incident_id, job_id) == 1 + outage_is_back


def test_an_error_that_its_user_also_has_elsewhere_is_not_a_bad_nodes(cluster):
    cluster.end("n2", "ann", Cause.USER_CODE, fingerprint="typo")
    cluster.break_gpus("n1")
    jobs = [cluster.end("n1", user, Cause.USER_CODE, fingerprint="typo") for user in ("ann", "bob")]
    assert [cluster.story(each).verdict.cause for each in jobs] == [Cause.USER_CODE, GPU]

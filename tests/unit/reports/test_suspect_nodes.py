import math
import random
from datetime import UTC, timedelta

import pytest

from finishd.model.verdict import Cause, RevisedVerdict, Revision
from finishd.policy.baseline import chance
from finishd.reports.failures.nodes import suspect_nodes
from finishd.reports.failures.period import Period
from finishd.reports.failures.wording import about_node
from finishd.reports.remarks import Remarks
from tests.support.demo_cluster import BAD_NODES, START, attempt, month

USERS = ["u1", "u2", "u3", "u4"]


def suspects(attempts):
    period = Period()
    for ending, verdict in attempts:
        period.add_verdict(verdict) if verdict else period.add_ending(ending)
    return suspect_nodes(period.cases(Remarks()))


def names(attempts):
    return [each.node for each in suspects(attempts)]


def ran(nodes, count, failed=0, *, users=USERS, cause=Cause.UNKNOWN, **fields):
    """Attempts on `nodes`, of the users in turn; the first `failed` fail."""
    return [
        attempt(nodes.split(), users[n % len(users)], cause if n < failed else None, **fields)
        for n in range(count)
    ]


def shuffled(nodes, count, failed, **fields):
    """The same, with the failures anywhere among them."""
    turns = random.Random(nodes).sample(range(count), count)
    return [
        attempt([nodes], USERS[turn % 4], Cause.UNKNOWN if turn < failed else None, **fields)
        for turn in turns
    ]


def healthy(**fields):
    return [
        each
        for number in range(10)
        for each in ran(
            f"ok{number}", 40, 2, users=USERS[number % 4 :] + USERS[: number % 4], **fields
        )
    ]


def test_a_node_that_fails_for_several_users_is_named_with_the_evidence():
    (found,) = suspects(healthy() + ran("bad", 20, 8, cause=Cause.GPU_HARDWARE))
    assert (found.node, found.attempts, found.failures, found.users) == ("bad", 20, 8, USERS)
    assert (found.counted, found.causes, found.gpu_hours) == (
        "hardware",
        {Cause.GPU_HARDWARE: 8},
        32,
    )
    assert found.expected_failures < 1
    assert len({each.user for each in found.examples}) == 3
    assert "uncorrectable ECC" in found.examples[0].evidence


def test_a_small_cluster_and_a_single_hour_can_be_enough():
    others = [each for node in ("n1", "n2", "n3") for each in ran(node, 12, 1, hour=0)]
    assert names(others + ran("bad", 12, 9, hour=0)) == ["bad"]


def test_failures_without_a_known_cause_count_too():
    assert names(healthy() + ran("bad", 20, 10)) == ["bad"]


def test_a_busy_node_may_fail_often():
    assert names(healthy() + shuffled("busy", 1000, 55)) == []


def test_two_failures_out_of_two_prove_nothing():
    assert names(healthy() + ran("rare", 2, 2, cause=Cause.NODE_FAILURE)) == []


def test_one_users_failures_are_not_the_nodes_fault():
    assert (
        names(healthy() + ran("theirs", 200, 200, users=["careless"]) + ran("theirs", 20, 1)) == []
    )


def test_careless_users_do_not_make_their_favourite_node_look_bad():
    careless = {"users": ["c1", "c2"]}
    elsewhere = [each for number in range(3) for each in ran(f"ok{number}", 10, 8, **careless)]
    assert names(healthy() + elsewhere + ran("favourite", 50, 40, **careless)) == []


def test_two_broken_arrays_that_met_on_a_node_are_two_events_and_not_two_hundred():
    arrays = ran("host", 200, 200, users=["u1", "u2"], hour=5)
    assert names(healthy() + shuffled("host", 100, 5) + arrays) == []


def test_a_queue_in_which_jobs_often_fail_does_not_condemn_its_nodes():
    assert (
        names(
            healthy()
            + shuffled("d1", 60, 30, queue="debug")
            + shuffled("d2", 60, 30, queue="debug")
        )
        == []
    )


def test_cancelled_and_timed_out_jobs_say_nothing_about_a_node():
    assert (
        names(
            healthy()
            + ran("n1", 30, 30, cause=Cause.CANCELLED)
            + ran("n2", 30, 30, cause=Cause.TIME_LIMIT)
        )
        == []
    )


def pairs():
    return [
        each for number in range(10) for each in ran(f"ok{number} ok{(number + 1) % 10}", 40, 2)
    ]


def test_a_node_that_only_ran_beside_a_bad_one_is_not_named():
    beside = ran("bad friend", 24, 20) + ran("bad ok1", 12, 10) + ran("friend ok2", 12)
    assert names(pairs() + beside) == ["bad"]


def test_nodes_that_always_ran_together_are_named_together():
    (found,) = suspects(pairs() + ran("left right", 24, 20))
    assert (found.node, found.together_with) == ("left", ["right"])


def test_a_verdict_that_names_a_node_clears_the_others():
    (found,) = suspects(pairs() + ran("left right", 24, 20, suspects=["right"]))
    assert (found.node, found.together_with) == ("right", [])


def test_the_same_name_on_another_cluster_is_another_node():
    (found,) = suspects(
        healthy()
        + ran("n1", 20, 12)
        + healthy(cluster="other")
        + shuffled("n1", 400, 20, cluster="other")
    )
    assert (found.cluster, found.attempts) == ("slurm/demo", 20)


def test_where_logs_name_no_user_each_submission_stands_for_one():
    assert names(healthy() + ran("bad", 20, 12, users=[None])) == ["bad"]


def test_a_single_node_has_nothing_to_be_compared_with():
    assert names(ran("only", 50, 50)) == []


@pytest.mark.parametrize("cause", [Cause.UNKNOWN, Cause.GPU_HARDWARE])
def test_a_node_that_was_bad_for_an_hour_is_not_lost_in_a_month(cause):
    bad_hour = ran("gpu005", 10, 10, cause=cause, hour=300.5)
    (found,) = suspects([*month(bad_nodes={}), *bad_hour])
    assert (found.node, found.until) == ("gpu005", START + timedelta(hours=300.5))
    assert 10 <= found.failures <= found.attempts <= 13
    assert about_node(found, UTC).startswith("From 13 Nov 2026 ")


def outage(nodes, count):
    return [
        each
        for node in nodes
        for each in ran(node, count, count, cause=Cause.FILESYSTEM, hour=5000)
    ]


def test_an_outage_does_not_condemn_the_node_that_took_most_of_its_jobs():
    users = [f"v{number}" for number in range(12)]
    hungry = ran("ok0", 60, 60, cause=Cause.FILESYSTEM, hour=5000, users=users)
    assert names(healthy() + outage(["ok1", "ok2", "ok3"], 4) + hungry) == []


def test_an_outage_does_not_hide_a_bad_node():
    everywhere = outage([f"n{number}" for number in range(100)], 12)
    assert names(healthy() + ran("bad", 20, 10) + everywhere) == ["bad"]


def test_verdicts_that_an_incident_revised_are_no_evidence_for_it():
    attempts = healthy() + ran("n1", 3, 3, users=USERS[:2], hour=7)
    revision = Revision(revision_id="i", previous_cause=Cause.UNKNOWN, previous_summary="")
    revised = [
        (ending, RevisedVerdict.revising(old, revision, cause=Cause.GPU_HARDWARE))
        for ending, old in attempts[-3:]
    ]
    assert names(attempts + revised) == []


def test_the_tail_is_that_of_the_beta_binomial():
    # With a flat prior, each count of failures from 0 to 9 is equally likely.
    assert math.isclose(chance(trials=9, failures=7, expected=4.5, compared=0), 0.3)


def test_the_bad_nodes_of_a_generated_month_are_found_and_no_others():
    assert set(names(month())) == set(BAD_NODES)


@pytest.mark.parametrize("seed", range(5))
def test_a_healthy_cluster_with_uneven_users_and_an_outage_has_no_suspects(seed):
    assert names(month(seed, jobs=2000, bad_nodes={})) == []

"""Chains of LSF jobs, against stand-ins for its commands."""

import time

import pytest
from msgspec.structs import replace

from finishd.model.restarts import Step
from finishd.store import plans
from tests.support.verdicts import verdict
from tests.unit.stages.restart.test_stage import ending, stand  # noqa: F401


@pytest.fixture
def site(request):
    return request.getfixturevalue("stand")


def child(site, dependency, stat="PEND", user="alice", job_id="9", **fields):
    times = {"START_TIME": ""} if stat == "PEND" else {}
    later = ending(job_id, attempt=2, user=user)
    site.lsf.know([later], stat, DEPENDENCY=dependency, **times | fields)


def fail(site, *endings):
    site.lsf.know(endings, JOB_NAME="train", EXIT_CODE="1")
    site.give(*(verdict(of=each) for each in endings))
    site.settle()


@pytest.mark.parametrize(
    ("dependency", "stat"),
    [
        ("ended(7)", "PEND"),
        ("exit(7)", "RUN"),
        ("exit(7, >0)", "DONE"),
        ('done(3) || ended("train")', "RUN"),
        ("(3 && exit(tr*,1))", "PEND"),
    ],
)
def test_a_job_with_a_successor_is_declined(site, dependency, stat):
    child(site, dependency, stat)
    fail(site, ending())
    (decision,) = site.said("decision")
    assert (decision.code, site.lsf.requeued()) == ("has_successor", [])
    assert decision.reason.endswith(": 9.")


@pytest.mark.parametrize(
    ("dependency", "user"),
    [
        ("", "alice"),
        ("done(7)", "alice"),
        ("7 && started(train)", "alice"),
        ("exit(7, 2)", "alice"),
        ('ended(77) || ended("7")', "alice"),
        ("ended(train)", "bob"),
    ],
)
def test_other_jobs_are_no_successors(site, dependency, user):
    child(site, dependency, user=user, JOB_NAME="train")
    fail(site, ending())
    assert site.lsf.requeued() == ["7"]


def test_an_earlier_link_of_a_chain_by_name_is_no_successor(site):
    before = ending("5", attempt=-5)
    site.lsf.know([before], "DONE", DEPENDENCY="ended(train)", JOB_NAME="train")
    fail(site, ending())
    assert site.lsf.requeued() == ["7"]


def test_a_job_that_waits_for_a_whole_array_waits_for_the_rerun(site):
    child(site, "ended(7)")
    site.lsf.know([ending("7[1]")], "RUN")
    fail(site, ending("7[2]"))
    assert site.lsf.requeued() == ["7[2]"]


def test_elements_that_pair_off_hold_back_only_their_counterpart(site):
    child(site, "ended(7[*])", "RUN", job_id="9[11]")
    child(site, "ended(7[*])", "EXIT", job_id="9[12]", START_TIME="")
    fail(site, ending("7[1]"), ending("7[2]"))
    assert site.codes() == ["has_successor", "restartable_cause"]


def test_a_successor_that_comes_during_the_back_off_stops_the_restart(site):
    site.set(backoff_s=3600)
    fail(site, ending())
    fail(site, ending(attempt=1))
    (plan,) = plans.at_step(site.store, Step.WAITING)
    child(site, "ended(7)", "RUN")
    plans.save(site.store, replace(plan, due_at=time.time()))
    site.set()
    site.settle()
    assert (site.codes(), site.lsf.requeued()) == (["restartable_cause", "has_successor"], ["7"])


def test_a_child_that_lsf_has_killed_is_named(site):
    child(site, "done(7)", "EXIT", START_TIME="", EXIT_REASON="TERM_ORPHAN_SYSTEM: killed")
    fail(site, ending())
    (warning,) = site.said("decision")[0].warnings
    assert "stranded even if it now does: 9." in warning

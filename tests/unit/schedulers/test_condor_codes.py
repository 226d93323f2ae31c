"""HTCondor's codes for evictions and holds give what happened."""

import pytest

from finishd.model.live import LiveJob, Phase
from finishd.schedulers import fact_of
from tests.unit.schedulers.test_facts import evicted, held, log_says, verdict_of


@pytest.mark.parametrize(
    ("codes", "cause"),
    [
        ([1000, 1004, 1011, 1014, 1019, 1022], "preempted"),
        ([1002, 1007, 1999], "unknown"),
        ([1008, 1012, 1031, 1036], "node_failure"),
        ([1020, 1021], "environment"),
        ([1024], "filesystem"),
        ([1003, 1005, 1006, 1025, 1026, 1030, 1035], "requeued"),
    ],
)
def test_only_a_preemption_is_called_one(codes, cause):
    assert {verdict_of(evicted(evict_code=code)).cause for code in codes} == {cause}


def test_the_words_of_a_starter_error_go_to_the_rules():
    fact = fact_of(evicted(evict_code=1007, reason="No space left on device"))
    assert (fact.firm, fact.reason) == (False, "No space left on device")


def test_a_job_that_is_retried_with_more_memory_is_not_said_to_be_held():
    ended = evicted(evict_code=21, evict_subcode=102)
    verdict = verdict_of(ended, live=LiveJob(job_id="7.0", user="u", phase=Phase.PENDING))
    assert (verdict.cause, verdict.summary, verdict.advice) == (
        "host_oom",
        "The job was evicted for using too much memory.",
        "HTCondor runs it again.",
    )
    assert verdict_of(ended).advice.startswith("If a hold follows: raise RequestMemory")


@pytest.mark.parametrize(
    ("codes", "cause"),
    [([19, 35, 45, 48], "environment"), ([43, 44], "user_code"), ([23, 49], "permission")],
)
def test_a_hold_at_a_step_around_the_job_has_a_cause(codes, cause):
    assert {verdict_of(held(code, 0), log_says("unknown")).cause for code in codes} == {cause}


def test_an_older_log_does_not_explain_a_job_that_never_started():
    assert [fact_of(held(code, 0)).reads_log for code in (35, 43, 44)] == [False, False, True]

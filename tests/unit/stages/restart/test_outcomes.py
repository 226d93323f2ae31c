"""Every restart gets exactly one outcome, and it is the rerun's."""

import time
from datetime import timedelta

import pytest
from msgspec.structs import replace

from finishd.model.ending import State
from finishd.model.message import finished_message
from finishd.model.verdict import Cause
from finishd.stages import subscriptions
from finishd.store import messages, plans
from finishd.store.database import Store
from tests.support.verdicts import verdict
from tests.unit.stages.restart.test_stage import Stand, ending

FIRST = ending()
HOUR, SECOND = timedelta(hours=1), timedelta(seconds=1)


@pytest.fixture
def stand(tmp_path):
    """The first attempt has been restarted, and the scheduler is asked at every step."""
    with Store(tmp_path / "state", [subscriptions.RESTART]) as store:
        stand = Stand(tmp_path, store)
        stand.set(outcome_poll_s=1e-6)
        stand.fail(FIRST, checkpoint=100)
        assert stand.lsf.requeued() == ["7"]
        yield stand


def rerun(start, end, **fields):
    """Its times count from the end of the first attempt."""
    times = {"started_at": FIRST.ended_at + start, "ended_at": FIRST.ended_at + end}
    return replace(FIRST, **{"attempt_id": "rerun"} | times | fields)


def outcomes(stand):
    for _ in range(7):
        stand.loop.step()
    found = stand.said("outcome")
    assert not found or found[0].restart_of == FIRST.attempt_id
    return [(each.attempt_id == "rerun", each.result, each.state) for each in found]


@pytest.mark.parametrize(
    ("start", "end"),
    [(0 * SECOND, 0 * SECOND), (-SECOND, 0 * SECOND), (-HOUR, 60 * SECOND), (-2 * HOUR, -HOUR)],
    ids=["same second", "a second back", "set back as it waited", "set back past its end"],
)
@pytest.mark.parametrize(("checkpoint", "result"), [(100, "failed_again"), (200, "progressed")])
def test_a_rerun_has_its_outcome_whatever_the_clock_says(stand, start, end, checkpoint, result):
    stand.fail(rerun(start, end), cause=Cause.USER_CODE, checkpoint=checkpoint)
    assert outcomes(stand) == [(True, result, "failed")]


def test_a_backdated_rerun_that_is_restarted_in_turn_closes_only_the_first_restart(stand):
    stand.fail(rerun(-HOUR, 60 * SECOND), checkpoint=200)
    assert stand.lsf.requeued() == ["7", "7"]
    stand.set(outcome_poll_s=1e-6)
    assert outcomes(stand) == [(True, "progressed", "failed")]


def test_a_backdated_completion_has_recovered(stand):
    done = rerun(-2 * HOUR, -HOUR, state=State.COMPLETED)
    stand.lsf.know([done], stat="DONE")
    messages.add(stand.store, [finished_message(done)])
    assert outcomes(stand) == [(True, "recovered", "completed")]


def test_a_job_that_is_cancelled_while_it_waits_keeps_its_old_start(stand):
    cancelled = rerun(HOUR, SECOND, started_at=FIRST.started_at, state=State.CANCELLED)
    stand.fail(cancelled, cause=Cause.CANCELLED)
    assert outcomes(stand) == [(True, "failed_again", "cancelled")]


@pytest.mark.parametrize(
    "other",
    [
        rerun(-2 * HOUR, -HOUR),
        rerun(HOUR, SECOND, started_at=FIRST.started_at),
        rerun(SECOND, HOUR, cluster="beta"),
        rerun(SECOND, HOUR, user="bob"),
        rerun(2 * SECOND, HOUR, submitted_at=FIRST.ended_at + SECOND),
    ],
    ids=["old news", "a twin", "another cluster", "another owner", "a namesake"],
)
def test_an_ending_that_only_shares_the_id_is_no_outcome(stand, other):
    stand.give(verdict(Cause.USER_CODE, other))
    assert outcomes(stand) == []


def test_another_clusters_ending_does_not_keep_the_restarter_from_asking(stand):
    messages.add(stand.store, [finished_message(rerun(SECOND, HOUR, cluster="beta"))])
    stand.lsf.know([rerun(SECOND, 2 * SECOND)], stat="DONE")
    assert outcomes(stand) == [(False, "recovered", "completed")]


def test_a_completion_that_the_followed_log_misses_is_asked_for(stand):
    messages.add(stand.store, [finished_message(FIRST)])
    stand.lsf.know([rerun(SECOND, 2 * SECOND)], stat="DONE")
    assert outcomes(stand) == [(False, "recovered", "completed")]


def test_an_ending_waits_for_its_verdict_however_slow(stand):
    failed = rerun(SECOND, 2 * SECOND)
    stand.lsf.know([failed])
    messages.add(stand.store, [finished_message(failed)])
    assert outcomes(stand) == []
    stand.give(verdict(Cause.USER_CODE, failed))
    assert outcomes(stand) == [(True, "failed_again", "failed")]


def test_a_purged_job_has_an_unknown_outcome(stand):
    (stand.lsf.folder / "jobs").write_text("{}")
    assert outcomes(stand) == [(False, "unknown", None)]
    assert "unknown" in stand.command("jobs")


def test_a_namesake_that_completes_is_no_recovery(stand):
    stand.lsf.know([rerun(HOUR, HOUR, submitted_at=FIRST.ended_at + 120 * SECOND)], stat="DONE")
    assert outcomes(stand) == [(False, "unknown", None)]


def test_a_job_that_is_killed_without_a_record_has_the_schedulers_state(stand):
    stand.lsf.know([rerun(SECOND, SECOND)], EXIT_REASON="TERM_OWNER: job killed by owner")
    assert outcomes(stand) == [(False, "unknown", "cancelled")]


def test_a_restart_that_is_pruned_says_so(stand):
    plans.prune(stand.store, time.time() + 1)
    assert outcomes(stand) == [(False, "unknown", None)]

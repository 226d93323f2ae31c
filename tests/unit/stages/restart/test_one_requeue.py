"""LSF counts no restarts and tells times to the minute, and still a job is requeued only once."""

import json
from datetime import timedelta

import msgspec
import pytest

from finishd.model.message import finished_message
from finishd.model.restarts import Step
from finishd.model.verdict import Cause
from finishd.schedulers.lsf.control import LsfControl
from finishd.store import messages, plans
from tests.support import verdicts as builders
from tests.support.verdicts import verdict
from tests.unit.stages.restart.test_stage import BEGIN, stand

__all__ = ["stand"]

MINUTE = BEGIN.replace(second=0) - timedelta(minutes=1)


def attempt(start_s, end_s, **fields):
    times = {
        "submitted_at": MINUTE - timedelta(hours=1),
        "started_at": None if start_s is None else MINUTE + timedelta(seconds=start_s),
    }
    return builders.ending("7", MINUTE + timedelta(seconds=end_s), **times | fields)


FIRST, RERUN = attempt(5, 10), attempt(20, 25)


class Crash(BaseException):
    pass


def seconds(ending):
    """What bjobs gives with LSB_DISPLAY_YEAR."""
    times = {"START_TIME": ending.started_at, "FINISH_TIME": ending.ended_at}
    return {name: f"{at:%b %d %H:%M:%S %Y}" for name, at in times.items()}


def begin(stand, ending=FIRST, **known):
    stand.lsf.know([ending], **known)
    stand.give(verdict(of=ending))
    stand.loop.step()


def crash(stand, monkeypatch, method, *, when=lambda: True, after=False):
    """The daemon dies in a method of the control, and a new one starts."""
    real = getattr(LsfControl, method)

    def dying(*args):
        if not when():
            return real(*args)
        if after:
            real(*args)
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):  # noqa: PT012
        patch.setattr(LsfControl, method, dying)
        begin(stand)
    stand.set()


def first_decision(stand):
    stand.settle()
    said = next(each for each in stand.said("decision") if each.attempt_id == FIRST.attempt_id)
    return said.decision, said.code, len(stand.lsf.requeued())


@pytest.mark.parametrize("first", [FIRST, attempt(None, 10)], ids=["ran", "never started"])
def test_a_lost_answer_is_not_followed_by_a_second_command_without_proof(stand, first):
    never_started = {} if first.started_at else {"START_TIME": ""}
    stand.lsf.lose_answers()
    stand.lsf.know([FIRST], **never_started)
    stand.give(verdict(of=first))
    stand.loop.step()
    stand.lsf.know([RERUN], **never_started)
    assert first_decision(stand) == ("failed", "scheduler_unavailable", 1)
    assert "not repeated" in stand.said("decision")[0].reason


@pytest.mark.parametrize("proof", ["record", "verdict", "seconds", "exit code", "completion"])
def test_any_sign_of_the_rerun_confirms_a_restart_whose_answer_was_lost(stand, proof):
    stand.lsf.lose_answers()
    begin(stand, **seconds(FIRST) if proof == "seconds" else {})
    shown = {
        "seconds": seconds(RERUN),
        "exit code": {"EXIT_CODE": "2"},
        "completion": {"stat": "DONE"},
    }
    stand.lsf.know([RERUN], **shown.get(proof, {}))
    if proof == "record":
        messages.add(stand.store, [finished_message(RERUN)])
    elif proof == "verdict":
        stand.give(verdict(Cause.USER_CODE, RERUN))
    assert first_decision(stand) == ("restarted", "restartable_cause", 1)


@pytest.mark.parametrize(
    ("ending", "known"), [(FIRST, seconds(FIRST)), (attempt(-1, 10), {})], ids=["seconds", "longer"]
)
def test_a_command_that_provably_had_no_effect_is_repeated(stand, ending, known):
    stand.lsf.fail("brequeue", "Communication time out")
    begin(stand, ending, **known)
    stand.lsf.mend("brequeue")
    assert first_decision(stand) == ("restarted", "restartable_cause", 1)


def test_a_crash_just_after_the_command_does_not_repeat_it(stand, monkeypatch):
    crash(stand, monkeypatch, "restart", after=True)
    stand.lsf.know([RERUN])
    assert first_decision(stand) == ("failed", "unconfirmed", 1)


def test_an_answer_is_remembered_across_a_crash(stand, monkeypatch):
    crash(stand, monkeypatch, "adjust")
    stand.lsf.know([RERUN])
    assert first_decision(stand) == ("restarted", "restartable_cause", 1)


@pytest.mark.parametrize(
    ("meanwhile", "result"),
    [("EXIT", ("restarted", "restartable_cause", 1)), ("PEND", ("declined", "superseded", 0))],
)
def test_a_crash_before_the_command_is_known_as_one(stand, monkeypatch, meanwhile, result):
    crash(stand, monkeypatch, "same_attempt", when=lambda: plans.count(stand.store, Step.ACTING))
    stand.lsf.know([FIRST], stat=meanwhile)
    assert first_decision(stand) == result


def test_a_plan_that_does_not_say_whether_it_was_commanded_counts_as_commanded(stand):
    stand.lsf.lose_answers()
    begin(stand)
    (plan,) = plans.at_step(stand.store, Step.ACTING)
    body = json.loads(msgspec.json.encode(plan))
    body = {key: value for key, value in body.items() if key not in ("commanded", "unanswered")}
    body["live"]["details"] = {}
    with stand.store.transaction() as db:
        db.execute("UPDATE plans SET body = ?", (json.dumps(body).encode(),))
    stand.lsf.know([RERUN])
    assert first_decision(stand) == ("failed", "unconfirmed", 1)


@pytest.mark.parametrize("mode", ["enforce", "dry-run"])
@pytest.mark.parametrize("known", [None, seconds(RERUN), {"EXIT_CODE": "2"}])
def test_a_requeue_by_a_person_or_another_daemon_is_seen_within_the_minute(stand, known, mode):
    stand.set(mode=mode)
    stand.lsf.know([RERUN], **known or {})
    if known is None:
        messages.add(stand.store, [finished_message(RERUN)])
    stand.give(verdict(of=FIRST))
    assert first_decision(stand) == ("declined", "superseded", 0)


@pytest.mark.parametrize(
    "other", [{"cluster": "beta"}, {"user": "bob"}, {"submitted_at": MINUTE}], ids=str
)
def test_the_ending_of_another_job_with_that_id_proves_nothing(stand, other):
    messages.add(stand.store, [finished_message(attempt(20, 25, **other))])
    begin(stand)
    assert first_decision(stand) == ("restarted", "restartable_cause", 1)


def test_a_new_job_with_that_id_is_not_taken_for_the_rerun(stand):
    stand.lsf.fail("brequeue", "Communication time out")
    begin(stand)
    stand.lsf.know([attempt(70, 75, submitted_at=MINUTE + timedelta(seconds=65))], stat="PEND")
    assert first_decision(stand) == ("declined", "superseded", 0)


def test_a_plan_is_not_carried_out_on_another_cluster(stand, monkeypatch):
    crash(stand, monkeypatch, "same_attempt", when=lambda: plans.count(stand.store, Step.ACTING))
    (stand.lsf.folder / "lsid").write_text("#!/bin/sh\necho My cluster name is beta\n")
    assert first_decision(stand) == ("declined", "other_cluster", 0)

"""The table of attempts gives what reading every message would."""

import itertools
import sqlite3
import time
from datetime import timedelta

import pytest
from msgspec.structs import replace

from finishd.model.decision import Decision, DecisionKind
from finishd.model.ending import attempt_fields
from finishd.model.message import decision_message, finished_message, verdict_message
from finishd.model.verdict import Cause
from finishd.store import attempts, messages, stories
from finishd.store.database import Store
from finishd.store.query import Query
from finishd.store.retention import prune
from tests.support.endings import ending
from tests.support.verdicts import verdict

NOW = ending().ended_at


def told(number):
    """The messages of one attempt. Some lack an owner, and some came without their ending."""
    ended = ending(
        f"{number // 3}",
        scheduler=("slurm", "lsf")[number % 2],
        state=("completed", "failed", "timeout")[number % 3],
        attempt_id=f"a{number}",
        user=("ann", "bob", "cy", None, "ann")[number % 5],
        ended_at=NOW - timedelta(hours=number % 7),
    )
    if not ended.needs_verdict:
        return [finished_message(ended)]
    cause = (Cause.HANG, Cause.DATA)[number % 4 // 2]
    judged = verdict(
        cause, replace(ended, user=ended.user or "dee"), suspect_nodes=(f"n{number % 11}",)
    )
    kind = list(DecisionKind)[number % 13 % 4]
    decided = Decision(**attempt_fields(ended), decision=kind, code="c", reason="r")
    found = [finished_message(ended), verdict_message(judged, NOW), decision_message(decided, NOW)]
    return found[number % 10 == 0 :]


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        messages.add(opened, itertools.chain(*map(told, range(150))))
        for message in itertools.chain(*map(told, range(150, 300))):
            messages.add(opened, [message])
        yield opened


FILTERS = {
    "users": (("dee", "bob"), lambda story: story.ending.user in ("dee", "bob")),
    "schedulers": (("lsf",), lambda story: story.ending.scheduler == "lsf"),
    "states": (("completed", "timeout"), lambda story: story.ending.state != "failed"),
    "causes": (("hang",), lambda story: story.verdict and story.verdict.cause == "hang"),
    "decisions": (
        ("failed",),
        lambda story: story.decision and story.decision.decision == "failed",
    ),
    "failed": (True, lambda story: story.verdict),
    "since": (
        NOW - timedelta(hours=2),
        lambda story: NOW - story.ending.ended_at <= timedelta(hours=2),
    ),
    "suspects": (("n3",), lambda story: story.verdict and "n3" in story.verdict.suspect_nodes),
}


@pytest.mark.parametrize("rare", [5, 60, 1000])
def test_any_pair_of_filters_finds_the_newest_that_match(store, monkeypatch, rare):
    monkeypatch.setattr(attempts, "_RARE", rare)
    every = [story for job in range(100) for story in stories.of_job(store, str(job))]
    every.sort(key=lambda story: -int(story.ending.attempt_id[1:]))
    assert list(stories.newest_first(store, Query())) == every
    for names in itertools.combinations_with_replacement(FILTERS, 2):
        query = Query(**{name: FILTERS[name][0] for name in names})
        expected = [story for story in every if all(FILTERS[name][1](story) for name in names)]
        assert expected
        assert list(stories.newest_first(store, query, 20)) == expected[:20], names


def test_an_ending_that_comes_after_its_verdict_is_still_one_attempt(store):
    messages.add(store, [finished_message(told(10)[0].data.ending)])
    assert len(attempts.newest(store, Query())) == 300


def test_attempts_and_suspects_are_forgotten_with_their_messages(store):
    position = 0
    while position is not None:
        position = prune(store, time.time(), position)
    counts = "SELECT (SELECT count(*) FROM attempts), count(*) FROM suspects"
    assert store.db.execute(counts).fetchone() == (0, 0)


def test_an_attempt_can_have_several_messages_of_a_kind(store):
    [finished] = told(0)
    assert messages.add(store, [finished, replace(finished, id="a0.finished.2")]) == [
        replace(finished, id="a0.finished.2")
    ]


def test_a_message_about_no_job_is_kept_once(store):
    insert = "INSERT INTO messages VALUES (NULL, 'gpu07.drained', 'drained', NULL, 'k', 0, '{}')"
    store.db.execute(insert)
    with pytest.raises(sqlite3.IntegrityError):
        store.db.execute(insert)


@pytest.mark.parametrize("task", ["912_3", "912[3]", "912.3"])
def test_an_array_is_found_by_its_id_and_no_longer_id_is(store, task):
    found = [finished_message(ending(job_id)) for job_id in (task, "9120", "9123_4", "912a")]
    messages.add(store, found)
    assert stories.tasks_of(store, "912") == [task]
    assert [each.subject for each in found if Query(jobs=("912",)).matches(each)] == [task]

"""The table of attempts gives what reading every message would."""

import itertools
import sqlite3
import time
from datetime import timedelta

import pytest
from msgspec.structs import replace

from finishd.model.decision import Decision, DecisionKind
from finishd.model.ending import attempt_fields
from finishd.model.message import (
    decision_message,
    finished_message,
    revised_message,
    verdict_message,
)
from finishd.model.verdict import Cause, RevisedVerdict, Revision
from finishd.store import attempts, faults, messages, stories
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
    assert [each.ending.job_id for each in stories.newest_first(store, Query(jobs=("912",)))] == [
        task
    ]
    assert [each.subject for each in found if Query(jobs=("912",)).matches(each)] == [task]


def revised(number, **changes):
    old = told(number)[1].data
    revision = Revision(revision_id=str(changes), previous_cause=old.cause, previous_summary="")
    return revised_message(RevisedVerdict.revising(old, revision, **changes), NOW)


def found(store, **filters):
    return [each.ending.attempt_id for each in stories.newest_first(store, Query(**filters))]


@pytest.mark.parametrize("at_once", [True, False])
def test_an_attempt_is_found_by_its_newest_revision_alone(store, at_once):
    revisions = [
        revised(1, cause=Cause.NETWORK, fingerprint="first", suspect_nodes=("x",)),
        revised(1, cause=Cause.NUMERICAL, fingerprint="second", suspect_nodes=("y",)),
    ]
    for some in [revisions] if at_once else zip(revisions):
        messages.add(store, some)
    assert found(store, causes=("numerical",), fingerprints=("second",), suspects=("y",)) == ["a1"]
    for stale in ({"causes": ("network",)}, {"fingerprints": ("first",)}, {"suspects": ("x",)}):
        assert found(store, **stale) == []
    assert "a1" not in found(store, suspects=("n1",))


def test_a_failure_that_is_revised_to_a_completion_is_in_no_group(store):
    def failures():
        return sum(
            each.attempts for each in faults.groups(store, faults.Among(0, 1e12), "count", 99, 0)
        )

    assert failures() == 200
    messages.add(store, [revised(1, cause=Cause.COMPLETED)])
    assert failures() == 199


def test_names_are_searched_as_text_and_without_their_secrets(store):
    names = {"p": "Run 100% B_1", "q": "run 1000 Bx1", "r": "train --password hunter2"}
    messages.add(store, [finished_message(ending(n, attempt_id=n, name=names[n])) for n in names])
    assert found(store, name="RUN 100") == ["q", "p"]
    assert found(store, name="0% b") == found(store, name="B_1") == ["p"]
    assert found(store, name="hunter2") == found(store, name="\\") == []


def test_a_node_is_not_found_in_a_longer_name(store):
    nodes = {"p": ("xn7", "n77"), "q": ("n6", "n7"), "r": ("n7",)}
    messages.add(store, [finished_message(ending(n, attempt_id=n, nodes=nodes[n])) for n in nodes])
    assert found(store, nodes=("n7",)) == ["r", "q"]


def test_a_search_that_runs_out_of_time_goes_on_where_it_stopped(store, monkeypatch):
    monkeypatch.setattr(attempts, "_RARE", 5)
    monkeypatch.setattr(attempts, "_STRETCH", 40)
    query, start, pages = Query(users=("bob",)), None, []
    while start != 0:
        page = attempts.search(store, query, 1000, start, deadline=0)
        pages.append(page.seqs)
        start = (page.searched_to or 1) - 1
    assert len(pages) > 10
    assert list(itertools.chain(*pages)) == attempts.newest(store, query)

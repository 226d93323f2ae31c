import sqlite3
import time
from datetime import UTC, datetime

import pytest

from finishd.errors import StateError
from finishd.model.ending import Ending, Scheduler, State
from finishd.model.message import finished_message
from finishd.stages import subscriptions
from finishd.store import census, database, messages, set_aside, upgrade, work
from finishd.store.database import Queue, Store
from finishd.store.notes import StoredNotes
from finishd.store.retention import prune


def message(number, state=State.FAILED):
    return finished_message(
        Ending(
            attempt_id=f"a{number}",
            scheduler=Scheduler.LSF,
            cluster="c",
            job_id=str(number),
            name="x" * 1000,
            state=state,
            ended_at=datetime(2026, 1, 1, tzinfo=UTC),
        )
    )


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path, [subscriptions.PUBLISH, subscriptions.TRIAGE]) as store:
        yield store


def test_offset_message_and_work_are_kept_together_or_not_at_all(store):
    def crash_before_the_commit():
        with store.transaction():
            messages.add(store, [message(1)])
            StoredNotes(store, "marks")["log"] = b"100"
            raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        crash_before_the_commit()
    assert messages.about_job(store, "1") == []
    assert StoredNotes(store, "marks").get("log") is None
    assert not any(work.any_left(store, queue) for queue in Queue)


def test_a_repeat_is_stored_once_and_a_clean_completion_needs_no_triage(store):
    batch = [message(1), message(2, State.COMPLETED)]
    assert messages.add(store, batch) == batch
    assert messages.add(store, batch) == []
    assert {queue: census.waiting(store, queue)[0] for queue in Queue} == {
        Queue.PUBLISH: 2,
        Queue.ALERTS: 0,
        Queue.TRIAGE: 1,
        Queue.INCIDENTS: 0,
        Queue.RESTART: 0,
        Queue.JOB_NOTES: 0,
        Queue.NOTIFY: 0,
    }


def test_work_that_was_put_off_comes_back_even_if_the_clock_is_set_back(store):
    messages.add(store, [message(1)])
    work.put_off(store, Queue.TRIAGE, work.fresh(store, Queue.TRIAGE, 0, 9), 100_060)
    assert work.fresh(store, Queue.TRIAGE, 0, 9) == work.due(store, Queue.TRIAGE, 100_000, 9) == []
    for now in (100_060, 99_000, 1_000):
        assert [item.tries for item in work.due(store, Queue.TRIAGE, now, 9)] == [1]


def test_retention_frees_the_space_but_spares_what_is_undelivered_or_recent(store):
    messages.add(store, [message(number, State.COMPLETED) for number in range(5000)])
    set_aside.add(store, "gap", "log", 0, "lost")
    work.finish(store, Queue.PUBLISH, work.fresh(store, Queue.PUBLISH, 1, 5000))
    cutoff = time.time()
    messages.add(store, [message(9999)])
    pages = store.db.execute("PRAGMA page_count").fetchone()[0]
    position = 0
    while position is not None:
        position = prune(store, cutoff, position)
    assert [each.subject for _, each in messages.after(store, 0)] == ["0", "9999"]
    assert set_aside.counts(store)["gap"] == 0
    assert store.db.execute("PRAGMA page_count").fetchone()[0] < pages / 10


def test_what_was_stored_while_the_clock_ran_ahead_does_not_stop_retention(store):
    messages.add(store, [message(number, State.COMPLETED) for number in range(2500)])
    work.finish(store, Queue.PUBLISH, work.fresh(store, Queue.PUBLISH, 0, 2500))
    store.db.execute("UPDATE messages SET stored_at = stored_at + 1e8 WHERE seq <= 2400")
    position = 0
    while position is not None:
        position = prune(store, time.time(), position)
    assert len(messages.after(store, 0, 2500)) == 2400


def test_a_migration_keeps_the_data_and_a_failed_one_changes_nothing(tmp_path, monkeypatch):
    with Store(tmp_path) as store:
        messages.add(store, [message(1)])
    released = database.migrations()
    step = "CREATE TABLE later (x);\n"
    scripts = [*released, step + "NONSENSE;\n"]
    for module in (database, upgrade):
        monkeypatch.setattr(module, "migrations", lambda: scripts)
    with pytest.raises(StateError):
        Store(tmp_path)
    scripts[-1] = step
    with Store(tmp_path) as store:
        assert messages.about_job(store, "1") == [message(1)]
        assert store.db.execute("SELECT * FROM later").fetchall() == []


def test_a_store_from_a_newer_release_is_refused(tmp_path):
    db = sqlite3.connect(tmp_path / "finishd.db")
    db.execute("PRAGMA user_version = 99")
    db.close()
    with pytest.raises(StateError, match="upgrade finishd"):
        Store(tmp_path)


def test_a_damaged_store_names_the_way_back(tmp_path):
    (tmp_path / "finishd.db").write_bytes(b"not a database" * 100)
    with pytest.raises(StateError, match=r"is damaged .* docs/operating\.md"):
        Store(tmp_path)


def test_a_large_batch_with_repeats_queues_exactly_its_new_messages(store):
    messages.add(store, map(message, range(0, 300, 7)))
    work.finish(store, Queue.TRIAGE, work.fresh(store, Queue.TRIAGE, 0, 999))
    new = messages.add(store, map(message, [*range(300), 299]))
    expected = [f"a{number}" for number in range(300) if number % 7]
    assert [each.data.attempt_id for each in new] == expected
    assert [
        item.id.partition(".")[0] for item in work.fresh(store, Queue.TRIAGE, 0, 999)
    ] == expected

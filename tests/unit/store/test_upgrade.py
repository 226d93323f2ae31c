"""What others see of a store before and during its upgrade."""

import itertools
import os
import sqlite3
from contextlib import closing, suppress

import pytest

from finishd.errors import StateError
from finishd.store import messages, upgrade
from finishd.store.database import FILE_NAME, Store
from finishd.store.reading import ReadOnlyStore
from finishd.store.schema import migrations
from tests.support.commands import finishd, json_lines
from tests.unit.store.test_attempts import revised, told


class StoppedError(Exception):
    pass


@pytest.fixture
def old(tmp_path, monkeypatch):
    """A state folder of format 1, whose messages make four batches."""
    monkeypatch.setattr(upgrade, "_BATCH", 2)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db, db:
        db.executescript(f"PRAGMA journal_mode = WAL; {migrations()[0]}; PRAGMA user_version = 1")
        db.executemany(
            "INSERT INTO messages VALUES (?1, ?1, 'legacy', ?1, 'key', 0, ?2)",
            [(seq, b"{}") for seq in range(1, 8)],
        )
    return tmp_path


def at_first_progress(folder, look):
    """What `look` returns in the middle of an upgrade, which is then interrupted."""
    seen = []

    def on_progress(done, total):
        seen.append(look(done, total))
        raise StoppedError

    with Store(folder, may_upgrade=False) as store, suppress(StoppedError):
        store._bring_up_to_date(on_progress)
    return seen[0]


def doctor_on(folder):
    done = finishd("doctor", "--json", "--config", os.devnull, "--state-dir", folder, status=None)
    return " ".join(each["summary"] for each in json_lines(done.stdout))


def test_doctor_leaves_an_old_store_as_it_is(old):
    before = (old / FILE_NAME).read_bytes()
    assert "is of format 1, and will be upgraded at the next start" in doctor_on(old)
    assert (old / FILE_NAME).read_bytes() == before


def test_doctor_tells_a_running_upgrade_from_an_interrupted_one(old):
    assert "is being upgraded" in at_first_progress(old, lambda *_: doctor_on(old))
    assert "was interrupted" in doctor_on(old)


def test_a_command_is_told_to_wait_for_an_upgrade(old):
    done = at_first_progress(old, lambda *_: finishd("jobs", "--state-dir", old, status=1))
    assert "is being upgraded, so wait" in done.stderr


def test_progress_includes_what_an_interrupted_upgrade_moved(old):
    assert at_first_progress(old, lambda *counts: counts) == (2, 7)
    assert at_first_progress(old, lambda *counts: counts) == (4, 7)


def attempts_in(folder):
    with closing(sqlite3.connect(folder / FILE_NAME)) as db:
        return [db.execute(f"SELECT * FROM {name}").fetchall() for name in ("attempts", "suspects")]


@pytest.mark.parametrize("version", [1, 2])
def test_an_upgrade_gives_the_attempts_of_a_new_store_however_often_it_stops(
    tmp_path, monkeypatch, version
):
    """The store of format 2 is itself in the middle of its upgrade from format 1."""
    monkeypatch.setattr(upgrade, "_BATCH", 7)
    with Store(tmp_path / "new") as new:
        messages.add(new, itertools.chain(*map(told, range(40))))
        if version == 2:
            messages.add(new, [revised(1, cause="network", suspect_nodes=("x",))])
        messages.add(new, itertools.chain(*map(told, range(40, 60))))
        rows = new.db.execute("SELECT * FROM messages").fetchall()
    moved = 0 if version == 1 else len(rows) - 20
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db, db:
        db.executescript(f"PRAGMA journal_mode = WAL; {migrations()[0]}")
        db.executemany(
            "INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?)",
            [(seq, id_.partition(".")[0], *rest) for seq, id_, *rest in rows[moved:]],
        )
        if version == 2:
            db.executescript(migrations()[1])
            db.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?)", rows[:moved])
            db.execute(
                "INSERT INTO attempts VALUES (1, 'slurm', 'ann', 'completed', NULL, 0, NULL, NULL)"
            )
        db.execute(f"PRAGMA user_version = {version}")

    progress = [at_first_progress(tmp_path, lambda *counts: counts) for _ in range(12)]
    assert progress == [(7 * batch, len(rows)) for batch in range(1, 13)]
    with pytest.raises(StateError, match="older format"):
        ReadOnlyStore(tmp_path)
    Store(tmp_path, on_progress=lambda *_: None).close()
    assert attempts_in(tmp_path) == attempts_in(tmp_path / "new")

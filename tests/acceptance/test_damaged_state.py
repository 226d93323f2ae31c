"""A state file that is damaged under the running daemon stops it, and says what to do."""

import contextlib
import itertools
import os
import sqlite3

import pytest

from tests.support.commands import running
from tests.support.labs import wait_until
from tests.support.records import lsf_record


def overwrite(store):
    with store.open("r+b") as file:
        file.seek(16384)
        file.write(b"\xa5" * (store.stat().st_size - 16384))


def truncate(store):
    os.truncate(store, 0)


def delete(store):
    store.unlink()


def garble_a_message(store):
    with contextlib.closing(sqlite3.connect(store, timeout=30)) as db, db:
        db.execute(
            "INSERT INTO messages VALUES (NULL, 'a.finished', 'finished', '0', 'k', 0, zeroblob(9))"
        )
        db.execute("INSERT INTO work VALUES ('publish', 0, last_insert_rowid(), 0)")


@pytest.mark.parametrize("damage", [overwrite, truncate, delete, garble_a_message])
def test_damage_while_the_daemon_runs_gives_a_clear_message_and_status_1(tmp_path, damage):
    log, store, job_ids = tmp_path / "lsb.acct", tmp_path / "finishd.db", itertools.count(1)

    def end_a_job():
        with log.open("ab") as file:
            file.write(lsf_record(next(job_ids), exit_code=1))

    end_a_job()
    args = "run", "--lsf", log, "--state-dir", tmp_path
    with running(*args, env={"FINISHD_LSF_BIN_DIR": os.devnull}) as daemon:
        wait_until(lambda: daemon.messages("decision"))
        with contextlib.closing(sqlite3.connect(store, timeout=30)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        damage(store)
        wait_until(lambda: end_a_job() or daemon.process.poll() is not None, what="the exit")
        assert daemon.process.returncode == 1
        (said,) = [line for line in daemon.log().splitlines() if not line.startswith("{")]
        assert said.startswith(f"finishd: {store} is damaged")
        assert "docs/operating.md" in said
        assert all(message["id"] for message in daemon.messages())

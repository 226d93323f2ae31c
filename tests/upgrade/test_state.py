"""A state folder that the release left in the middle of its work opens whole, and carries on."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.acceptance.operations.harness import closed_port, logged
from tests.support import labs
from tests.support.commands import finishd, json_lines, running
from tests.support.fake_lsf import FakeLsf
from tests.support.hangs import hanging
from tests.support.records import condor_events, lsf_record

COMPLETED = range(100, 5400)
"""With their `Finish` messages, enough for three batches."""
HUNG = 26
KILL_AT_BATCH = """
import itertools, os, pathlib, sys
from finishd.store import attempts, database

calls, note = itertools.count(1), attempts.note
attempts.note = lambda *args: os.kill(os.getpid(), 9) if next(calls) == int(sys.argv[2]) else note(*args)
database.Store(pathlib.Path(sys.argv[1]))
"""


def ask(state, query):
    with closing(sqlite3.connect(state / "finishd.db")) as db, db:
        return db.execute(query).fetchall()


def append(log, data):
    with log.open("ab") as file:
        file.write(data)


class Site:
    def __init__(self, folder):
        self.folder, self.state, self.lsf = folder, folder / "state", FakeLsf(folder / "lsf")
        self.log, self.events = folder / "lsb.acct", folder / "EventLog"
        self.config = "--config", folder / "finishd.toml"
        self.config[1].write_text(
            f'state_dir = "{self.state}"\ntimezone = "UTC"\n'
            f'[lsf]\nlogs = "{self.log}"\nbin_dir = "{self.lsf.folder}"\n'
            f'[condor]\nlogs = "{self.events}"\nbin_dir = "{os.devnull}"\n'
            '[triage]\nread_timeout_s = 600\n[restart]\nmode = "enforce"\nbackoff_s = 1800\n'
        )
        self.now = int(time.time())

    def hang(self, ago_s):
        """Job 7 ends with a cause that deserves a restart."""
        times = {"submit": self.now - 9000, "start": self.now - ago_s - 90, "end": self.now - ago_s}
        submitted_at, started_at, ended_at = (
            datetime.fromtimestamp(each, UTC) for each in times.values()
        )
        self.lsf.know(
            [
                SimpleNamespace(
                    job_id="7",
                    user="alice",
                    submitted_at=submitted_at,
                    started_at=started_at,
                    ended_at=ended_at,
                )
            ]
        )
        append(self.log, lsf_record(7, exit_code=1, exit_info=HUNG, **times))

    def run_once(self):
        return finishd("run", "--once", *self.config)


@pytest.fixture(scope="module")
def left_by_the_release(release):
    with labs.open_folder() as folder, closed_port() as port:
        site, output = Site(folder), folder / "8.out"
        output.write_text("ModuleNotFoundError: No module named 'torch'\n")
        site.log.write_bytes(b"".join(map(lsf_record, COMPLETED)) + b"no record\n")
        start, event, site.rest = condor_events(9, exit_code=0).partition(b"005 (")
        site.rest = event + site.rest
        site.events.write_bytes(start)
        env = release | {
            "FINISHD_CONFIG": os.devnull,
            "FINISHD_AMQP_URL": f"amqp://127.0.0.1:{port}",
            "FINISHD_AMQP_LEGACY_FINISH": "true",
        }
        with running("run", *site.config, env=env) as daemon, hanging(output) as awaited:
            logged(daemon, "started")
            site.hang(400)
            logged(daemon, "job_restarted")
            site.hang(100)
            labs.wait_until(
                lambda: ask(site.state, "SELECT 1 FROM plans WHERE step = 'waiting'"), 60
            )
            append(site.log, lsf_record(8, exit_code=1, out_file=str(output), end=site.now))
            labs.wait_until(awaited)
            site.while_running = finishd("jobs", *site.config, status=None)
            finishd("pause", "--reason", "the upgrade", *site.config, env=release)
            daemon.kill()
        assert ask(site.state, "PRAGMA user_version") == [(1,)]
        site.stories = finishd("jobs", "-n", "0", "--json", *site.config, env=release).stdout
        shutil.copytree(folder, kept := folder.with_name(f"{folder.name}-kept"))
        yield site, kept
        shutil.rmtree(kept)


@pytest.fixture
def site(left_by_the_release):
    site, kept = left_by_the_release
    shutil.rmtree(site.state)
    shutil.copytree(kept, site.folder, dirs_exist_ok=True)
    return site


def test_a_store_that_the_release_is_using_is_left_alone(site):
    assert site.while_running.returncode == 1
    assert "restart it with this release" in site.while_running.stderr


def test_any_command_upgrades_the_store_and_finds_every_attempt(site):
    done = finishd("jobs", "-n", "0", "--json", *site.config)
    assert "upgrading the store: 5,000 of" in done.stderr
    then, now = json_lines(site.stories), json_lines(done.stdout)
    assert len(then) == len(COMPLETED) + 3
    assert all(
        old[part] is new[part] is None or old[part].items() <= new[part].items()
        for old, new in zip(then, now, strict=True)
        for part in old
    )
    [restarted] = json_lines(
        finishd("jobs", "--decision", "restarted", "--json", *site.config).stdout
    )
    assert (restarted["ending"]["job_id"], restarted["outcome"]["result"]) == ("7", "failed_again")


@pytest.mark.parametrize("killed_at_batch", [None, 1, 2])
def test_the_daemon_carries_on_where_the_release_stopped(site, killed_at_batch):
    undelivered = [
        body.decode()
        for (body,) in ask(
            site.state, "SELECT body FROM messages WHERE kind != 'legacy' ORDER BY seq"
        )
    ]
    legacy = "SELECT seq, body FROM messages WHERE kind = 'legacy'"
    unchanged = {query: ask(site.state, query) for query in (legacy, "SELECT * FROM set_aside")}
    if killed_at_batch:
        command = [sys.executable, "-c", KILL_AT_BATCH, site.state, str(killed_at_batch)]
        assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    append(site.events, site.rest)
    append(site.log, lsf_record(6))

    done = site.run_once()
    assert "migrating" in done.stderr
    printed = done.stdout.splitlines()
    assert printed[: len(undelivered)] == undelivered
    news = {
        (each["subject"], each["type"].split(".")[-1]): each["data"]
        for each in json_lines(done.stdout)[len(undelivered) :]
    }
    assert len(printed) - len(undelivered) == len(news)
    assert news.keys() == {
        ("6", "finished"),
        ("9.0", "finished"),
        ("8", "verdict"),
        ("8", "decision"),
    }
    assert news["8", "verdict"]["cause"] == "environment"
    assert news["9.0", "finished"]["started_at"]
    assert all(rows and ask(site.state, query) == rows for query, rows in unchanged.items())
    assert ask(site.state, "PRAGMA integrity_check") == [("ok",)]

    assert "backing off" in finishd("explain", "7", *site.config).stdout
    assert "the upgrade" in finishd("status", *site.config, status=1).stdout
    finishd("resume", *site.config)
    ask(site.state, "UPDATE plans SET due_at = due_at - 1800")
    assert [each["data"]["decision"] for each in json_lines(site.run_once().stdout)] == [
        "restarted"
    ]
    assert site.lsf.requeued() == ["7", "7"]


def test_an_upgraded_store_has_the_schema_of_a_new_one(site, tmp_path):
    site.run_once()
    finishd("run", "--once", "--condor", site.events, "--state-dir", tmp_path)
    schema = "SELECT name, sql FROM sqlite_master ORDER BY name"
    assert ask(site.state, schema) == ask(tmp_path, schema)

"""Following while the clock jumps, files move under a pass, and reads fail."""

import errno
import gzip
import os
import sqlite3
import time
from pathlib import Path

import pytest

from finishd.config.schedulers import SchedulerConfig
from finishd.config.settings import Config
from finishd.follow import cursor, ledger, rest
from finishd.follow.log import FollowedLog
from finishd.model.ending import Scheduler
from finishd.stages.ingest.records import LogSource
from finishd.stages.ingest.sink import StoreSink
from finishd.store import messages
from finishd.store.database import Store
from tests.support.labs import wait_until
from tests.support.records import condor_events, lsf_record
from tests.unit.follow.test_rotation import Site, age


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "_GRACE_S", -1)
    site = Site(tmp_path, running=True)
    site.follower = FollowedLog(str(site.log), {}, site, named=True)
    yield site
    site.stop()


def one_pass(site):
    list(site.follower.read())


def fail_on(monkeypatch, owner, name, concerns, error):
    real = getattr(owner, name)

    def failing(*args, **options):
        if concerns(*args):
            raise error
        return real(*args, **options)

    monkeypatch.setattr(owner, name, failing)


def test_a_record_under_way_in_an_archive_that_only_looks_old_is_not_cut(site):
    site.append(b"first ha")
    site.rename()
    age(site.archive(".1"))
    one_pass(site)
    assert site.follower.unsettled
    site.append(b"lf\n", to=site.archive(".1"))
    site.read()
    assert site.lines == [b"first half"]


def test_a_jump_of_the_clock_does_not_shorten_the_wait_for_a_record(site, monkeypatch):
    monkeypatch.setattr(rest, "_GLANCE_S", 0)
    site.append(b"first ha")
    site.rename()
    site.read()
    later_ns = time.time_ns() + 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later_ns)
    site.read()
    assert site.lines == []


def test_a_compression_under_way_is_no_gap_although_its_file_looks_old(site):
    site.write(100)
    site.rename()
    site.archive(".1.gz").write_bytes(gzip.compress(site.archive(".1").read_bytes())[:-4])
    age(site.archive(".1.gz"))
    one_pass(site)
    assert site.gaps == []


def test_archives_that_shift_during_a_pass_are_not_missed(site, monkeypatch):
    monkeypatch.setattr(cursor, "CHUNK_BYTES", 2000)
    site.write()
    site.read()
    site.stop()
    site.rename()
    site.write(50, to=site.archive(".2"))
    site.follower = FollowedLog(str(site.log), site.marks, site, named=True)
    under_way = site.follower.read()
    next(under_way)
    site.rename()
    list(under_way)
    site.assert_all_once()


def test_a_log_deleted_during_a_pass_is_read_to_its_end_whatever_the_clock(site, monkeypatch):
    monkeypatch.setattr(cursor, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(rest, "_GLANCE_S", 0)
    site.write(50, to=site.archive(".1"))
    site.write()
    under_way = site.follower.read()
    next(under_way)
    site.log.unlink()
    later_ns = time.time_ns() + 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later_ns)
    list(under_way)
    site.assert_all_once()


def test_an_archive_read_by_a_pass_that_never_ended_may_be_deleted(site, monkeypatch):
    monkeypatch.setattr(cursor, "CHUNK_BYTES", 2000)
    site.write()
    site.rename()
    site.write(50)
    killed = site.follower.read()
    next(killed)
    killed.close()
    site.stop()
    site.archive(".1").unlink()
    site.assert_all_once()


def test_an_archive_that_cannot_be_looked_at_is_a_problem_and_no_gap(site, monkeypatch):
    site.write()
    site.read()
    site.write()
    site.copytruncate()
    stale = OSError(errno.ESTALE, "Stale file handle")
    with monkeypatch.context() as patch:
        fail_on(patch, os, "stat", lambda path: str(path).endswith(".1"), stale)
        one_pass(site)
    assert "Stale" in site.follower.problem
    site.assert_all_once()


def test_a_read_error_in_a_compressed_archive_is_not_taken_for_damage(site, monkeypatch):
    monkeypatch.setattr(rest, "_GLANCE_S", 0)
    site.write()
    site.rename_and_gzip()
    age(site.archive(".1.gz"))
    with monkeypatch.context() as patch:
        fail_on(patch, gzip.GzipFile, "read1", lambda *_: True, OSError(errno.EIO, "I/O error"))
        with pytest.raises(OSError, match="I/O error"):
            one_pass(site)
    site.assert_all_once()


class Stage:
    """The stage itself, following `*/lsb.acct` in folders a, b and c, with jobs 1, 2 and 3."""

    def __init__(self, folder, store):
        for job_id, name in enumerate("abc", 1):
            (folder / name).mkdir()
            (folder / name / "lsb.acct").write_bytes(lsf_record(job_id))
        lsf = SchedulerConfig(logs=(f"{folder}/*/lsb.acct",))
        self.store, self.source = store, LogSource(store, Config(lsf=lsf), Scheduler.LSF)

    def jobs_when_idle(self):
        wait_until(lambda: self.source.step() is not None and self.source.idle())
        return sorted(message.subject for _, message in messages.after(self.store, 0))


@pytest.fixture
def stage(tmp_path):
    with Store(tmp_path / "state") as store:
        stage = Stage(tmp_path, store)
        yield stage
        stage.source.close()


def test_a_symlink_loop_that_a_glob_matches_holds_up_no_log(stage, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert stage.jobs_when_idle() == ["1", "2", "3"]
    assert stage.source.health().sources[0].problem is None


def test_a_folder_that_cannot_be_listed_is_reported_and_holds_up_no_other(stage, monkeypatch):
    stale = OSError(errno.ESTALE, "Stale file handle")
    fail_on(monkeypatch, os, "scandir", lambda folder: Path(str(folder)).name == "b", stale)
    assert stage.jobs_when_idle() == ["1", "3"]
    assert "Stale" in stage.source.health().sources[0].problem


def test_a_log_that_upsets_its_reader_is_reported_and_holds_up_no_other(stage, monkeypatch):
    fail_on(monkeypatch, StoreSink, "take", lambda _, file, *__: "/a/" in file, KeyError("bug"))
    assert stage.jobs_when_idle() == ["2", "3"]
    assert "KeyError" in stage.source.health().sources[0].problem


def test_a_log_that_met_a_full_disk_does_not_count_as_read(stage, monkeypatch):
    full = sqlite3.OperationalError("database or disk is full")
    with monkeypatch.context() as patch:
        fail_on(patch, StoreSink, "take", lambda *_: True, full)
        with pytest.raises(sqlite3.OperationalError):
            stage.source.step()
    assert stage.jobs_when_idle() == ["1", "2", "3"]


def test_a_users_log_that_cannot_be_stored_is_reported_and_holds_up_no_other(tmp_path, monkeypatch):
    for job_id, name in enumerate("abc", 1):
        (tmp_path / f"{name}.log").write_bytes(condor_events(job_id))
    fail_on(monkeypatch, StoreSink, "keep", lambda _, chunk: "b.log" in chunk.file, KeyError("bug"))
    config = Config(condor=SchedulerConfig(logs=(f"{tmp_path}/*.log",)))
    with Store(tmp_path / "state") as store:
        source = LogSource(store, config, Scheduler.CONDOR)
        wait_until(lambda: source.step() is not None and source.idle())
        source.close()
        assert sorted(message.subject for _, message in messages.after(store, 0)) == ["1.0", "3.0"]
    assert source.health().sources[0].partial
    assert "KeyError" in source.health().sources[0].problem

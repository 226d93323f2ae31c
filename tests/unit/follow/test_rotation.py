"""Every way in which a log is rotated, with the follower running and with it stopped."""

import bz2
import contextlib
import gzip
import lzma
import os
import shutil
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finishd.follow import ledger, rest
from finishd.follow.log import FollowedLog
from tests.support.labs import open_folder


class Site:
    """A log of numbered lines, and a sink that keeps whole lines."""

    def __init__(self, folder, *, running):
        self.log = folder / "jobs.log"
        self.running = running
        self.written, self.lines, self.gaps, self.marks = [], [], [], {}
        self.follower = None

    def archive(self, suffix):
        return self.log.with_name(self.log.name + suffix)

    def write(self, count=10, to=None):
        new = [b"record %06d %s" % (len(self.written) + n, b"x" * 150) for n in range(count)]
        self.written += new
        self.append(b"".join(line + b"\n" for line in new), to)

    def append(self, data, to=None):
        with (to or self.log).open("ab") as file:
            file.write(data)

    def shift(self):
        for number in range(30, 0, -1):
            for ending in ("", ".gz"):
                if self.archive(f".{number}{ending}").exists():
                    self.archive(f".{number}{ending}").rename(
                        self.archive(f".{number + 1}{ending}")
                    )

    def rename(self):
        self.shift()
        self.log.rename(self.archive(".1"))
        self.log.touch()

    def copy_and_unlink(self):
        self.shift()
        shutil.copy(self.log, self.archive(".1"))
        self.log.unlink()
        self.log.touch()

    def copytruncate(self):
        self.shift()
        shutil.copy(self.log, self.archive(".1"))
        os.truncate(self.log, 0)

    def rename_and_gzip(self):
        self.rename()
        self.archive(".1.gz").write_bytes(gzip.compress(self.archive(".1").read_bytes()))
        self.archive(".1").unlink()

    def read(self):
        self.follower = self.follower or FollowedLog(str(self.log), self.marks, self, named=True)
        list(self.follower.read())
        while self.follower.unsettled:
            list(self.follower.read())
        if not self.running:
            self.stop()

    def stop(self):
        if self.follower:
            self.follower.close()
        self.follower = None

    def assert_all_once(self):
        self.read()
        self.read()
        assert self.lines == self.written
        assert self.gaps == []

    transaction = staticmethod(contextlib.nullcontext)

    def take(self, file, offset, data, status, final):
        taken = len(data) if final else data.rfind(b"\n") + 1
        self.lines += data[:taken].removesuffix(b"\n").split(b"\n") if taken else []
        return taken

    def save_mark(self, key, mark):
        self.marks[key] = mark
        if mark is None:
            del self.marks[key]

    def report_gap(self, file, offset, reason):
        self.gaps.append((file, offset, reason))


@pytest.fixture(autouse=True)
def _no_grace(monkeypatch):
    monkeypatch.setattr(ledger, "_GRACE_S", 0)
    monkeypatch.setattr(rest, "_GLANCE_S", 0)


@pytest.fixture(params=["running", "stopped"])
def site(request, tmp_path):
    site = Site(tmp_path, running=request.param == "running")
    yield site
    site.stop()


def age(path):
    os.utime(path, (time.time() - 3600,) * 2)


ROTATIONS = ["rename", "copy_and_unlink", "copytruncate", "rename_and_gzip"]


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize("times", [1, 2, 5])
@pytest.mark.parametrize("regrowth", [1, 40])
def test_rotations_between_two_reads_lose_nothing(site, rotation, times, regrowth):
    site.write()
    site.read()
    for _ in range(times):
        site.write()
        getattr(site, rotation)()
    site.write(regrowth)
    site.assert_all_once()


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        (".old", bytes),
        (".0", bytes),
        ("-20261225", bytes),
        (".2026-12-25_03", bytes),
        ("-20261225.gz", gzip.compress),
        (".gz", gzip.compress),
        (".1.bz2", bz2.compress),
        (".1.xz", lzma.compress),
    ],
)
def test_archives_are_found_under_every_usual_name(site, suffix, pack):
    site.write()
    site.read()
    site.write()
    site.archive(suffix).write_bytes(pack(site.log.read_bytes()))
    os.truncate(site.log, 0)
    site.write()
    site.assert_all_once()


def test_a_half_written_record_waits_for_its_rest(site):
    site.append(b"first ha")
    site.read()
    assert site.lines == []
    site.append(b"lf\rand a lone CR \xff\n")
    site.read()
    assert site.lines == [b"first half\rand a lone CR \xff"]


def test_a_record_cut_by_a_rotation_does_not_hold_up_the_new_file(site):
    site.write()
    site.append(b"cut sh")
    site.read()
    site.rename()
    site.write()
    site.assert_all_once()
    site.append(b"ort\n", to=site.archive(".1"))
    site.read()
    assert site.lines[-1] == b"cut short"


def test_the_unfinished_end_of_an_old_archive_is_handed_over(site):
    site.append(b"never finished")
    site.rename()
    age(site.archive(".1"))
    site.read()
    site.read()
    assert site.lines == [b"never finished"]


def test_late_writes_to_a_renamed_file_are_read(site):
    site.write()
    site.rename()
    age(site.archive(".1"))
    site.read()
    site.write(to=site.archive(".1"))
    site.assert_all_once()


def test_a_copy_under_way_is_not_read_again(site):
    site.write(100)
    site.read()
    whole = site.log.read_bytes()
    site.archive(".0").write_bytes(whole[:5000])
    site.archive(".1.gz").write_bytes(gzip.compress(whole, 0)[:9000])
    site.read()
    site.archive(".1.gz").unlink()
    site.archive(".0").write_bytes(whole)
    site.log.unlink()
    site.write()
    site.assert_all_once()


@pytest.mark.parametrize("regrowth", [3, 30])
def test_a_file_truncated_without_a_copy_is_read_anew_and_reported(site, regrowth):
    site.write()
    site.read()
    offset = site.log.stat().st_size
    os.truncate(site.log, 0)
    site.write(regrowth)
    site.read()
    site.read()
    assert site.lines == site.written
    assert [gap[:2] for gap in site.gaps] == [(str(site.log), offset)]


@pytest.mark.parametrize("removal", ["deleted", "moved away"])
def test_a_removed_file_is_read_to_its_end_or_else_reported(site, removal, tmp_path_factory):
    site.write()
    site.read()
    site.write()
    if removal == "deleted":
        site.log.unlink()
    else:
        site.log.rename(tmp_path_factory.mktemp("old") / "jobs")
    site.write(30)
    if site.running:
        site.assert_all_once()
    else:
        site.read()
        assert site.lines == site.written[:10] + site.written[20:]
        assert len(site.gaps) == 1


@pytest.mark.parametrize("site", ["stopped"], indirect=True)
@pytest.mark.parametrize("dropped", [".1", ".2", ".3"])
def test_an_archive_deleted_unread_is_reported_once(site, dropped):
    site.write()
    site.read()
    for _ in range(3):
        site.write()
        site.rename()
    site.archive(dropped).unlink()
    site.read()
    site.read()
    assert len(site.lines) == 30
    assert len(site.gaps) == 1


@pytest.mark.parametrize("site", ["stopped"], indirect=True)
def test_archives_lost_while_the_log_was_last_seen_empty_are_reported(site):
    site.write()
    site.rename()
    site.read()
    for _ in range(2):
        site.write()
        site.log.rename(site.archive(".1"))
    site.read()
    assert len(site.gaps) == 1


def test_deleting_an_archive_that_was_read_is_no_gap(site):
    site.write()
    site.read()
    site.rename()
    site.write()
    site.read()
    site.archive(".1").unlink()
    site.assert_all_once()


@pytest.mark.parametrize("content", [os.urandom(5000), b"x" * 2**27], ids=["cut", "bomb"])
def test_an_archive_that_cannot_be_unpacked_is_reported_once(site, content):
    packed = gzip.compress(content)
    site.archive(".1.gz").write_bytes(packed[:-20])
    age(site.archive(".1.gz"))
    site.take = lambda file, offset, data, status, final: len(data)
    site.read()
    site.read()
    assert len(site.gaps) == 1
    assert "cannot decompress" in site.gaps[0][2]


def test_a_log_and_its_folder_may_appear_later(site):
    site.log = site.log.parent / "later" / "jobs.log"
    site.read()
    site.log.parent.mkdir()
    site.write()
    site.assert_all_once()


def test_a_filesystem_that_goes_away_and_returns_repeats_nothing(site, tmp_path):
    site.log = tmp_path / "mounted" / "jobs.log"
    site.log.parent.mkdir()
    site.write()
    site.read()
    site.log.parent.rename(tmp_path / "unmounted")
    site.read()
    (tmp_path / "unmounted").rename(site.log.parent)
    site.write()
    site.assert_all_once()


@pytest.mark.parametrize("count", [1, 50])
def test_htcondor_rewriting_its_header_does_not_make_a_new_file(site, count):
    header = b"008 (-01.-01.-01) 12/24 22:33:%d Global JobLog: ctime=17 id=0.1.2 sequence=3 size=%d"
    site.append((header % (10, 0)).ljust(280) + b"\n")
    site.read()
    site.lines.clear()
    site.write(count)
    site.read()
    site.write()
    with site.log.open("r+b") as file:
        file.write(header % (47, 30343))
    site.log.rename(site.archive(".old"))
    site.assert_all_once()


def test_a_fifo_in_the_place_of_a_log_is_a_problem_and_no_hang(tmp_path):
    site = Site(tmp_path, running=True)
    os.mkfifo(site.log)
    site.read()
    assert "not a regular file" in site.follower.problem


@settings(max_examples=60)
@given(st.lists(st.sampled_from([*ROTATIONS, "write", "write", "read", "stop"]), max_size=25))
def test_any_history_of_rotations_and_restarts_gives_each_record_once_in_order(history):
    with open_folder() as folder:
        site = Site(folder, running=True)
        site.write(1)
        for event in history:
            getattr(site, event)()
        site.assert_all_once()
        site.stop()

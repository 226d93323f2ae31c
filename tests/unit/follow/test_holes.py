"""Wherever a hole lies, and whatever happens before it fills, each job's ending is stored once."""

import gzip
import os
import shutil
from datetime import UTC

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finishd.follow import cursor, holes, ledger
from finishd.follow.log import FollowedLog
from finishd.model.ending import Scheduler
from finishd.schedulers import make_reader
from finishd.stages.ingest.sink import StoreSink
from finishd.store import messages, set_aside
from finishd.store.database import Store
from tests.support.labs import open_folder
from tests.support.records import condor_events, lsf_record, slurm_record

RECORD = {Scheduler.LSF: lsf_record, Scheduler.SLURM: slurm_record, Scheduler.CONDOR: condor_events}


class Site:
    """Each pass is that of a daemon that has just started. Job N exits with status N."""

    def __init__(self, folder, scheduler):
        self.log, self.store, self.scheduler = folder / "log", Store(folder / "state"), scheduler
        self.store.db.execute("PRAGMA synchronous = OFF")

    def records(self, first, last):
        return b"".join(RECORD[self.scheduler](n, exit_code=n) for n in range(first, last + 1))

    def read(self):
        reader = make_reader(self.scheduler, cluster=None, zone=UTC)
        sink = StoreSink(self.store, str(self.log), self.scheduler, reader)
        follower = FollowedLog(str(self.log), sink.marks(), sink, named=True)
        list(follower.read())
        follower.close()
        endings = [message.data for _, message in messages.after(self.store, 0)]
        assert all(float(each.job_id) == each.exit_code for each in endings)
        return sorted(each.exit_code for each in endings)

    def gaps(self):
        return set_aside.counts(self.store)["gap"]


@pytest.fixture(autouse=True)
def _no_wait(monkeypatch):
    monkeypatch.setattr(holes, "WAIT_S", 0)
    monkeypatch.setattr(ledger, "_GRACE_S", -1)


@pytest.fixture(params=Scheduler)
def site(request, tmp_path):
    site = Site(tmp_path, request.param)
    yield site
    site.store.close()


def blank(data, *spans):
    for start, end in spans:
        data = data[:start] + bytes(len(data[start:end])) + data[end:]
    return data


def overwrite(path, data):
    with path.open("r+b") as file:
        file.write(data)


@pytest.mark.parametrize("scheduler", Scheduler)
@settings(max_examples=40)
@given(
    spans=st.lists(st.tuples(st.floats(0, 0.99), st.integers(8, 5000)), min_size=1, max_size=3),
    rotation=st.sampled_from([None, "rename", "gzip"]),
    chunk_bytes=st.sampled_from([3000, 2**19]),
)
def test_holes_that_fill_one_by_one_lose_nothing(scheduler, spans, rotation, chunk_bytes):
    with open_folder() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(cursor, "CHUNK_BYTES", chunk_bytes)
        site = Site(folder, scheduler)
        whole, file = site.records(1, 20), site.log
        spans = [(at := int(share * len(whole)), at + size) for share, size in spans]
        file.write_bytes(blank(whole, *spans))
        site.read()
        if rotation:
            file = file.rename(folder / "log.1")
        with site.log.open("ab") as current:
            current.write(site.records(21, 22))
        assert 22 in site.read()
        while spans:
            spans.pop(len(spans) // 2)
            overwrite(file, blank(whole, *spans))
            if rotation == "gzip" and not spans:
                (folder / "log.1.gz").write_bytes(gzip.compress(file.read_bytes()))
                file.unlink()
            site.read()
        assert site.read() == list(range(1, 23))
        site.store.close()


@pytest.mark.parametrize("first", [0, 3])
def test_a_gap_is_taken_back_when_its_hole_fills(site, first):
    whole = site.records(1, 12)
    span = len(site.records(1, first)) + 70, len(site.records(1, first + 5)) - 70
    site.log.write_bytes(blank(whole, span))
    assert site.read() == [*range(1, first + 1), *range(first + 6, 13)]
    assert site.gaps() == 1
    overwrite(site.log, whole)
    assert site.read() == list(range(1, 13))
    assert set_aside.newest(site.store, 9) == []


def test_copytruncate_under_a_writer_that_keeps_its_offset_is_no_gap(site, monkeypatch):
    monkeypatch.setattr(holes, "WAIT_S", 3600)
    with site.log.open("wb", buffering=0) as writer:
        for turn in range(3):
            writer.write(site.records(turn * 4 + 1, turn * 4 + 4))
            assert site.read() == list(range(1, turn * 4 + 5))
            shutil.copy(site.log, f"{site.log}-2026010{turn + 1}")
            os.truncate(site.log, 0)
    assert site.gaps() == 0


def test_a_log_that_is_full_of_holes_is_read_to_its_end(site):
    site.log.write_bytes(b"".join(site.records(n, n) + bytes(50) for n in range(1, 101)))
    assert site.read() == list(range(1, 101))

"""Records that read as NULs, as on NFS, are published when their bytes appear, or are a gap."""

import pytest

from tests.support.commands import finishd, json_lines, running
from tests.support.labs import wait_until
from tests.support.records import condor_events, lsf_record, slurm_record

RECORD = {"lsf": lsf_record, "slurm": slurm_record, "condor": condor_events}


def jobs(messages):
    return [int(float(each["subject"])) for each in messages if each["type"].endswith("finished")]


def write_with_hole(path, record):
    """Jobs 1 to 9, of which 3 to 7 read as NULs. Returns what fills them."""
    before, hidden, after = (b"".join(map(record, ids)) for ids in ((1, 2), range(3, 8), (8, 9)))
    path.write_bytes(before + bytes(len(hidden)) + after)

    def fill():
        with path.open("r+b") as file:
            file.write(before + hidden)

    return fill


def sources(folder):
    return "--lsf", folder / "lsf", "--slurm", folder / "slurm", "--condor", folder / "cond*"


def test_records_whose_bytes_appear_soon_are_published_in_order_and_are_no_gap(tmp_path):
    fill = write_with_hole(tmp_path / "lsf", lsf_record)
    with running("run", "--lsf", tmp_path / "lsf") as daemon:
        wait_until(lambda: 2 in jobs(daemon.messages()))
        fill()
        wait_until(lambda: 9 in jobs(daemon.messages()))
        assert jobs(daemon.messages()) == list(range(1, 10))
        assert "gap_in_source" not in daemon.log()


def test_a_hole_that_lasts_is_a_gap_and_its_records_are_published_when_it_fills(tmp_path):
    fills = [write_with_hole(tmp_path / name, record) for name, record in RECORD.items()]
    first = finishd("run", "--once", *sources(tmp_path))
    assert sorted(jobs(json_lines(first.stdout))) == sorted([1, 2, 8, 9] * 3)
    assert first.stderr.count("gap_in_source") == 3
    for fill in fills:
        fill()
    second = finishd("run", "--once", *sources(tmp_path))
    assert sorted(jobs(json_lines(second.stdout))) == sorted([3, 4, 5, 6, 7] * 3)
    assert second.stderr.count("gap_filled") == 3
    assert finishd("status", "--set-aside").stdout == ""


@pytest.mark.parametrize("record", [slurm_record, condor_events])
def test_parse_does_not_join_the_records_on_the_two_sides_of_a_hole(tmp_path, record):
    one, two = record(1, exit_code=1), record(2, exit_code=2)
    edge = b"Account=" if record is slurm_record else b"(return value"
    torn = one[: one.rindex(edge) + len(edge)] + bytes(600) + two[two.rindex(edge) :]
    (tmp_path / "log").write_bytes(torn + record(3))
    assert jobs(json_lines(finishd("parse", tmp_path / "log", status=None).stdout)) == [3]

"""An ending means the same, whichever version of Slurm recorded it."""

from datetime import UTC
from types import SimpleNamespace

import pytest

from finishd.schedulers.slurm.accounting import row_ending
from finishd.schedulers.slurm.placement import nodes_open_to
from tests.support.records import EPOCH, slurm_record
from tests.support.verdicts import live
from tests.unit.schedulers.reading import only, read
from tests.unit.stages.ingest.test_sacct import row

HOUR = 3600


@pytest.mark.parametrize(
    "record",
    [{"state": "NODE_FAIL"}, {"state": "BOOT_FAIL"}, {"state": "FAILED", "nodes": "(null)"}],
)
def test_slurms_bare_1_is_no_signal(record):
    ending = only("slurm", slurm_record(1, signal=1, **record))
    assert (ending.exit_code, ending.signal) == (None, None)


def test_a_real_hangup_is_a_signal():
    assert only("slurm", slurm_record(1, signal=1)).signal == 1


@pytest.mark.parametrize(("nodes", "queue"), [("gpu01", "urgent"), ("(null)", "urgent,batch")])
def test_of_several_partitions_the_queue_is_the_one_used(nodes, queue):
    assert only("slurm", slurm_record(1, partition="urgent,batch", nodes=nodes)).queue == queue


@pytest.mark.parametrize(
    ("said", "state"),
    [
        ({"ExitCode": "0:15"}, "requeued"),
        ({"ExitCode": "0:9"}, "requeued"),
        ({"ExitCode": "0:11"}, "failed"),
        ({"ExitCode": "1:0"}, "failed"),
        ({"ExitCode": "1:0", "FailedNode": "gpu01"}, "node_fail"),
    ],
)
def test_a_row_that_a_requeue_overwrote_is_a_failure_only_if_it_shows_one(said, state):
    overwritten = row(1, ago_s=5, State="REQUEUED", **said)
    assert row_ending(overwritten, {}, cluster="alpha", zone=UTC).state == state


def test_a_blocked_node_is_a_spare():
    sinfo = SimpleNamespace(output=lambda *_: b"p|a|blocked|8|64|(null)|x\np|b|down|8|64|(null)|x")
    nodes = nodes_open_to(sinfo, live(queue="p", details={"reservation": ""}))
    assert (nodes["a"].usable, nodes["b"].usable) == (True, False)


def stretch(start_h, end_h, cpus, state="RESIZING", submit=EPOCH - 60):
    start, end = (EPOCH + round(each * HOUR) for each in (start_h, end_h))
    return slurm_record(1, state=state, cpus=cpus, gpus=8, submit=submit, start=start, end=end)


def test_a_resized_job_keeps_its_earlier_hours_and_its_id():
    first, last = stretch(0, 10, 32), stretch(10, 10.1, 24, "FAILED")
    ending = only("slurm", first + last, cuts=[len(first)])
    assert (ending.started_at.timestamp(), ending.elapsed_s) == (EPOCH, 36_360)
    assert (ending.details["cpu_s"] / HOUR, ending.details["gpu_s"] / HOUR) == (322.4, 80.8)
    assert ending.attempt_id == only("slurm", last).attempt_id


def test_the_start_of_a_resized_job_is_unknown_if_slurm_wrote_the_resize_in_its_place():
    data = stretch(1, 1, 32) + stretch(3, 3, 24) + stretch(3, 4, 8, "FAILED")
    ending = only("slurm", data)
    assert (ending.started_at, ending.elapsed_s) == (None, None)
    assert ending.details["cpu_s"] / HOUR == 2 * 24 + 8


def test_a_resize_counts_for_no_other_attempt():
    data = stretch(0, 10, 32) + stretch(12, 13, 8, "FAILED", submit=EPOCH + 11 * HOUR)
    assert [each.elapsed_s for each in read("slurm", data).endings] == [HOUR]

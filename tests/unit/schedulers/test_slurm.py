from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from finishd.schedulers.slurm.identity import slurm_attempt_id
from tests.support.records import EPOCH, slurm_record
from tests.unit.schedulers.reading import job_ids, only, read

BERLIN = ZoneInfo("Europe/Berlin")
CLOCKS_GO_BACK = int(datetime(2026, 10, 25, 1, tzinfo=UTC).timestamp())
OTHERS = slurm_record(99, user="bob").decode()


def test_a_record_gives_the_attempts_resources():
    ending = only("slurm", slurm_record(12, exit_code=3, nodes="gpu[09-10]", gpus=8, array=(10, 2)))
    assert (ending.job_id, ending.cluster, ending.state, ending.exit_code) == (
        "10_2",
        "alpha",
        "failed",
        3,
    )
    assert (ending.nodes, ending.gpus, ending.elapsed_s) == (("gpu09", "gpu10"), 8, 600)
    assert (ending.memory_requested_bytes, ending.details["time_limit_s"]) == (32 * 2**30, 14400)
    assert ending.attempt_id == slurm_attempt_id("alpha", "10_2", ending.submitted_at)


def test_a_job_that_never_started_has_no_start():
    ending = only("slurm", slurm_record(1, state="CANCELLED", nodes="(null)"))
    assert (ending.started_at, ending.elapsed_s, ending.nodes) == (None, None, ())


def test_a_cluster_without_accounting_gets_the_default_name():
    assert only("slurm", slurm_record(1, cluster="unknown")).cluster == "default"


def test_shrinking_a_job_is_no_ending():
    assert job_ids(read("slurm", slurm_record(1, state="RESIZING") + slurm_record(1))) == ["1"]


def test_the_second_record_of_a_requeue_has_the_id_of_the_first():
    times = {"submit": EPOCH, "start": EPOCH + 1}
    data = slurm_record(1, exit_code=1, end=EPOCH + 5, **times)
    data += slurm_record(1, state="PENDING", exit_code=1, end=EPOCH + 9, **times)
    data += slurm_record(1, submit=EPOCH + 9, start=EPOCH + 20, end=EPOCH + 30)
    first, second, third = (each.attempt_id for each in read("slurm", data).endings)
    assert first == second != third


@pytest.mark.parametrize(
    ("before", "derived", "step_failed"),
    [
        (None, "3:0", True),
        (None, "0:15", True),
        ({"state": "PREEMPTED"}, "0:15", False),
        ({"state": "PREEMPTED"}, "3:0", True),
        ({"exit_code": 1, "derived": "1:0"}, "1:0", False),
        ({"derived": "1:0"}, "1:0", False),
    ],
)
def test_a_failed_step_counts_unless_an_earlier_attempt_left_its_status(
    before, derived, step_failed
):
    data = slurm_record(1, submit=EPOCH - 900, **before) if before else b""
    batch = read("slurm", data + slurm_record(1, derived=derived), cuts=[len(data)])
    assert batch.endings[-1].details["step_failed"] is step_failed


@pytest.mark.parametrize(
    "name",
    [
        "",
        "two\nlines",
        "lr=0.1 JobState=COMPLETED Partition=x",
        "x\nJobId=99 UserId=bob(2) GroupId=bob(2) Name=y",
        "x DerivedExitCode=0:0 ExitCode=0:0 \n",
        "x" + OTHERS[OTHERS.index(" JobState=") :],
        "x\n" + OTHERS,
        "x\n" + OTHERS + "y",
        OTHERS.strip(),
    ],
    ids=[
        "empty",
        "newline",
        "keys",
        "head",
        "end",
        "second-half",
        "record-on-its-line",
        "record-inside",
        "record",
    ],
)
def test_a_name_that_imitates_a_record_hides_and_changes_nothing(name):
    batch = read(
        "slurm", slurm_record(1) + slurm_record(2, name=name, exit_code=4) + slurm_record(3)
    )
    assert (job_ids(batch), batch.malformed) == (["1", "2", "3"], [])
    ending = batch.endings[1]
    assert (ending.name or "", ending.user, ending.state, ending.exit_code) == (
        name,
        "alice",
        "failed",
        4,
    )


def test_a_folder_may_hold_keys_and_newlines():
    workdir = "/a b/Account=x Cluster=y ReservationName=z\n/c"
    ending = only("slurm", slurm_record(1, workdir=workdir))
    assert (ending.workdir, ending.cluster, ending.details["account"]) == (
        workdir,
        "alpha",
        "vision",
    )


def test_a_record_that_slurm_cut_says_what_it_can_and_nothing_wrong():
    for length in range(560, 1000):
        record = slurm_record(2, name="n" * length, exit_code=137, gpus=16)
        whole = only("slurm", record)
        batch = read("slurm", slurm_record(1) + record[:1023] + slurm_record(3))
        if record.index(b" NodeList") >= 1023:
            assert (job_ids(batch), len(batch.malformed)) == (["1", "3"], 1)
            continue
        assert job_ids(batch) == ["1", "2", "3"]
        ending = batch.endings[1]
        assert (ending.state, ending.cluster, ending.ended_at) == (
            "failed",
            "alpha",
            whole.ended_at,
        )
        for field in ("exit_code", "workdir", "gpus", "cpus", "submitted_at"):
            assert getattr(ending, field) in (None, getattr(whole, field))
        assert (ending.attempt_id == whole.attempt_id) == (ending.submitted_at is not None)


@pytest.mark.parametrize("newline", [b"", b"\n"])
def test_a_record_torn_after_its_name_costs_only_itself(newline):
    first = slurm_record(1)
    for length in range(first.index(b"batch"), first.index(b" ExitCode=")):
        batch = read("slurm", first[:length] + newline + slurm_record(2))
        assert (job_ids(batch), [each.offset for each in batch.malformed]) == (["2"], [0])


def test_a_record_that_lost_its_head_does_not_change_the_one_before():
    first, second = slurm_record(1), slurm_record(2, exit_code=1)
    for lost in range(1, second.index(b" JobState=")):
        batch = read("slurm", first + second[lost:] + slurm_record(3))
        assert (job_ids(batch), batch.endings[0]) == (["1", "3"], only("slurm", first))
        assert [each.offset for each in batch.malformed] == [len(first)]


def test_an_absurd_host_list_or_time_stops_nothing():
    bad_time = slurm_record(2).replace(b"EndTime=2026", b"EndTime=9999")
    batch = read("slurm", slurm_record(1, nodes="n[1-999999999]") + bad_time + slurm_record(3))
    assert (job_ids(batch), batch.endings[0].nodes) == (["1", "3"], ())
    assert [each.raw for each in batch.malformed] == [bad_time]


def test_times_stay_right_when_the_clocks_go_back():
    ends = [CLOCKS_GO_BACK + step for step in range(-3000, 4800, 700)]
    data = b"".join(
        slurm_record(number, end=end, zone=BERLIN) for number, end in enumerate(ends, 1)
    )
    endings = read("slurm", data, zone=BERLIN, cuts=range(0, len(data), 300)).endings
    assert [each.ended_at.timestamp() for each in endings] == ends
    assert {each.elapsed_s for each in endings} == {600}


def test_the_id_is_the_same_whichever_pass_of_the_repeated_hour_a_source_names():
    submit = CLOCKS_GO_BACK + 600
    ending = only(
        "slurm",
        slurm_record(1, submit=submit, start=submit, end=submit + 9, zone=BERLIN),
        zone=BERLIN,
    )
    assert ending.attempt_id == slurm_attempt_id(
        "alpha", "1", datetime.fromtimestamp(submit, BERLIN)
    )

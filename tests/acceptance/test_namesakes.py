"""Two jobs with one id and one end time are two endings. One job in two logs is one."""

import os

import pytest

from tests.support import labs
from tests.support.commands import finishd, json_lines
from tests.support.records import EPOCH, LEGACY_DATE, condor_events, lsf_record, slurm_record

ALICE = {"Owner": "alice", "GlobalJobId": "one#1.0#17"}
PAIRS = {
    "exit": ("condor", condor_events(1), condor_events(1, exit_code=3)),
    "submit": ("condor", condor_events(1), condor_events(1, submit=EPOCH - 5000)),
    "schedd": (
        "condor",
        condor_events(1, ad=ALICE),
        condor_events(1, ad=ALICE | {"GlobalJobId": "two#1.0#17"}),
    ),
    "lsf": ("lsf", lsf_record(1), lsf_record(1, user="bob")),
    "slurm": ("slurm", slurm_record(1), slurm_record(1, exit_code=2)),
}


def ids(done):
    return [each["id"] for each in json_lines(done.stdout) if each["type"].endswith("finished")]


def write(folder, **logs):
    for name, content in logs.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in logs]


def run(scheduler, *logs):
    return finishd("run", "--once", *(part for log in logs for part in (f"--{scheduler}", log)))


@pytest.mark.parametrize("pair", PAIRS)
def test_namesakes_are_both_published_under_ids_that_a_replay_repeats(tmp_path, pair):
    scheduler, one, two = PAIRS[pair]
    a, b, *copies = write(tmp_path, a=one, b=two, copy_of_b=two, copy_of_a=one)
    done = run(scheduler, a, b, *copies)
    assert len(set(ids(done))) == len(ids(done)) == 2
    assert done.stderr.count(f"{scheduler}.cluster") == 1
    assert ids(finishd("parse", a, b, *copies)) == ids(done)


def test_an_event_in_a_user_log_and_in_the_global_log_is_one_ending(tmp_path):
    logs = write(tmp_path, user=condor_events(1), all=condor_events(1, ad=ALICE, date=LEGACY_DATE))
    done = run("condor", *logs)
    assert len(ids(done)) == 1
    assert "job_id_ambiguous" not in done.stderr


def test_forged_logs_cannot_take_the_place_of_another_users_ending(tmp_path):
    labs.need_root("the forged log is another user's")
    forgeries = b"".join(condor_events(1, submit=EPOCH - 659 - n, ad=ALICE) for n in range(20))
    forged, true = write(tmp_path, forged=forgeries, true=condor_events(1, ad=ALICE))
    os.chown(forged, 54321, 54321)
    run("condor", forged)
    assert [each["data"]["user"] for each in json_lines(run("condor", true).stdout)] == ["alice"]

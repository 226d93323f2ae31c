import json

import pytest

from finishd.model.message import decode, encode, finished_message
from finishd.stages.triage.pipeline import group_of
from tests.support.endings import ending
from tests.support.records import condor_events, lsf_record, slurm_record
from tests.unit.schedulers.reading import only


@pytest.mark.parametrize(
    ("scheduler", "record", "ids"),
    [
        ("slurm", slurm_record(12, array=(10, 2)), ("10_2", "10")),
        ("lsf", lsf_record(7, idx=3), ("7[3]", "7")),
        ("condor", condor_events(23), ("23.0", "23")),
    ],
)
def test_a_task_names_its_array(scheduler, record, ids):
    task = decode(encode(finished_message(only(scheduler, record)))).data
    assert (task.job_id, task.array_id) == ids


@pytest.mark.parametrize(("scheduler", "record"), [("slurm", slurm_record), ("lsf", lsf_record)])
def test_the_message_of_any_other_job_does_not_grow(scheduler, record):
    body = encode(finished_message(only(scheduler, record(7))))
    assert "array_id" not in json.loads(body)["data"]
    assert not decode(body).data.array_id


def test_a_users_lone_htcondor_jobs_share_one_turn_and_each_large_cluster_has_its_own():
    def group(job_id):
        array_id = job_id.partition(".")[0]
        return group_of(ending(job_id, "condor", user="ann", array_id=array_id))

    assert group("23.0") == group("24.0")
    assert group("25.1") == group("25.2")
    assert len({group("23.0"), group("25.1"), group("26.1")}) == 3

import json

import pytest

from finishd.model.message import decode, encode, finished_message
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
    ending = decode(encode(finished_message(only(scheduler, record)))).data
    assert (ending.job_id, ending.array_id) == ids


@pytest.mark.parametrize(("scheduler", "record"), [("slurm", slurm_record), ("lsf", lsf_record)])
def test_the_message_of_any_other_job_does_not_grow(scheduler, record):
    body = encode(finished_message(only(scheduler, record(7))))
    assert "array_id" not in json.loads(body)["data"]
    assert not decode(body).data.array_id

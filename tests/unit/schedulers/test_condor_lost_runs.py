"""Each run of an HTCondor job has one ending, also a run that a 007 or a 024 stopped."""

import json
from datetime import UTC

import pytest

from finishd.config.restart import RestartConfig
from finishd.model.verdict import JobVerdict
from finishd.policy.screen import screen
from finishd.schedulers import fact_of
from finishd.schedulers.condor.reader import CondorReader
from finishd.triage.combine import Reading, combine
from tests.support.records import EPOCH, condor_event, condor_events, condor_status
from tests.unit.schedulers.reading import only, read
from tests.unit.schedulers.test_condor import TERMINATED, as_json

TEXTS = {
    0: "Job submitted from host: <192.0.2.1:9618>",
    1: "Job executing on host: <192.0.2.5:9618?alias=node5>",
    4: "Job was evicted.\n\t(0) CPU times",
    5: f"Job terminated.\n{condor_status(0)}",
    7: "Shadow exception!\n\tCan no longer talk to condor_starter <192.0.2.5:9618>",
    9: "Job was aborted.\n\tvia condor_rm",
    12: "Job was held.\n\tError from slot1@node5\n\tCode 6 Subcode 2",
    22: "Job disconnected, attempting to reconnect\n    Socket closed",
    23: "Job reconnected to slot1@node5",
    24: "Job reconnection failed\n    Job disconnected too long\n    Can not reconnect",
}
HOUR = 3600


def log(*events):
    """A job that starts at 0, then these events, each a code and a time."""
    every = [(0, -10), (1, 0), *events]
    return b"".join(condor_event(code, 7, EPOCH + at, TEXTS[code]) for code, at in every)


def runs(endings):
    return [(each.details["event"], each.elapsed_s) for each in endings]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([(22, 50), (24, HOUR), (1, HOUR + 5), (5, HOUR + 9)], [(24, HOUR), (5, 4)]),
        ([(7, 9), (7, 12), (1, 20), (24, 50), (1, 900), (5, 901)], [(7, 9), (24, 30), (5, 1)]),
        ([(24, 50), (4, 54), (1, 900), (5, 901)], [(4, 54), (5, 1)]),
        ([(4, 50), (7, 51), (1, 900), (5, 901)], [(4, 50), (5, 1)]),
        ([(7, 50), (12, 51), (7, 52), (1, 900), (5, 901)], [(12, 51), (5, 1)]),
        ([(24, 50), (9, 51)], [(9, 51)]),
        ([(24, 50), (9, HOUR)], [(24, 50), (9, None)]),
        ([(22, 50), (23, 55), (5, HOUR)], [(5, HOUR)]),
        ([(24, 50), (0, 55), (1, 56), (5, 57)], [(24, 50), (5, 1)]),
    ],
)
def test_a_run_ends_once_wherever_the_data_is_split(events, expected):
    data = log(*events)
    endings = read("condor", data).endings
    assert runs(endings) == expected
    assert read("condor", data, cuts=range(len(data)), final=False).endings == endings


def test_an_eviction_in_the_next_file_still_reports_the_run():
    notes = {}
    assert read("condor", log((24, 50)), notes=notes).endings == []
    following = condor_event(4, 7, EPOCH + 54, TEXTS[4]) + condor_events(8, submit=EPOCH + 900)
    assert [code for code, _ in runs(read("condor", following, notes=notes).endings)] == [4, 5]


def test_another_jobs_event_reports_a_lost_run_under_the_same_id():
    other = condor_event(0, 8, EPOCH + 200, TEXTS[0])
    again = condor_event(1, 7, EPOCH + HOUR, TEXTS[1])
    lost = log((24, 50))
    endings = [only("condor", lost + rest) for rest in (other, other + again, again)]
    assert endings[0] == endings[1] == endings[2]


def test_the_end_of_all_input_reports_a_lost_run():
    notes, reader = {}, CondorReader("default", UTC)
    read("condor", log((24, 50)), notes=notes)
    assert (runs(reader.finish(notes)), reader.finish(notes)) == ([(24, 50)], [])


def test_a_lost_run_is_read_from_attributes_too():
    events = [(1, "20:00:00", {}), (7, "20:00:30", {"Message": "it broke"}), (1, "20:01:00", {})]
    data = b"".join(
        json.dumps(
            {"EventTypeNumber": code, "EventTime": f"2026-05-28T{at}", "Cluster": 7, "Proc": 0}
            | more
        ).encode()
        + b"\n"
        for code, at, more in events
    )
    ending = only("condor", data)
    assert (ending.elapsed_s, ending.details["reason"]) == (30, "it broke")


@pytest.mark.parametrize("events", [[(24, 50), (1, 60)], [(7, 50), (1, 60)], [(24, 50), (4, 50)]])
def test_a_lost_machine_is_blamed_and_the_rerun_is_left_to_htcondor(events):
    ending = only("condor", log(*events))
    verdict = JobVerdict.of(ending, combine(ending, fact_of(ending), Reading()))
    assert (verdict.cause, verdict.suspect_nodes) == ("node_failure", ("node5",))
    assert screen(verdict, RestartConfig(), ending.ended_at).code == "scheduler_restarts"


@pytest.mark.parametrize("label", ["Gpus (Average)", "GPUs (Average)", "gpus", "GPUs"])
@pytest.mark.parametrize("usage", ["0.91", ""])
@pytest.mark.parametrize("assigned", ['"CUDA0,CUDA1"', "GPU-1a,GPU-2b"])
def test_gpus_are_read_under_every_label(label, usage, assigned):
    table = (
        "\tPartitionable Resources :    Usage  Request Allocated Assigned\n"
        f"\t   {label:20} : {usage:>8}        2         2 {assigned}\n"
        "\t   GpusMemory (MB)      :  9000                       \n"
    )
    assert only("condor", condor_event(5, 7, EPOCH, TEXTS[5] + table)).gpus == 2


@pytest.mark.parametrize("name", ["RequestGpus", "gpus"])
def test_gpus_are_read_under_every_spelling_of_the_attribute(name):
    assert only("condor", as_json(TERMINATED | {name: 2})).gpus == 2

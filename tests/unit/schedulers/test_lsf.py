import json
import re

import pytest

from finishd_parsers.records import MAX_RECORD_BYTES
from tests.support.records import EPOCH, lsf_record
from tests.unit.schedulers.reading import job_ids, only, read


def legacy(record):
    (body,) = read("lsf", record, legacy=True).legacy.values()
    return json.loads(body)


def test_every_exit_code_is_decoded():
    batch = read(
        "lsf", b"".join(lsf_record(code, exit_code=code) for code in range(1, 256)), legacy=True
    )
    assert [each.exit_code for each in batch.endings] == list(range(1, 256))
    assert [json.loads(each)["exitStatus"] for each in batch.legacy.values()] == list(range(1, 256))
    assert {each.state for each in batch.endings} == {"failed"}


@pytest.mark.parametrize(
    ("signal", "core", "sent"), [(2, False, 130), (9, False, 137), (11, True, 139), (30, True, 158)]
)
def test_a_signal_is_not_an_exit_code(signal, core, sent):
    record = lsf_record(7, signal=signal, core=core)
    ending = only("lsf", record)
    assert (ending.exit_code, ending.signal, ending.details["core_dumped"]) == (None, signal, core)
    assert legacy(record)["exitStatus"] == sent


@pytest.mark.parametrize(
    ("exit_info", "state", "reason"),
    [
        (1, "preempted", "TERM_PREEMPT"),
        (5, "timeout", "TERM_RUNLIMIT"),
        (10, "requeued", "TERM_REQUEUE_OWNER"),
        (14, "cancelled", "TERM_OWNER"),
        (16, "out_of_memory", "TERM_MEMLIMIT"),
        (19, "node_fail", "TERM_ZOMBIE"),
        (25, "failed", "TERM_CWD_NOTEXIST"),
        (34, "preempted", "TERM_RC"),
        (99, "failed", None),
    ],
)
def test_the_reason_gives_the_state(exit_info, state, reason):
    ending = only("lsf", lsf_record(7, exit_code=130, exit_info=exit_info))
    assert (ending.state, ending.details["exit_reason"]) == (state, reason)


def test_a_job_killed_while_pending_is_no_success():
    record = lsf_record(7, exit_info=14, start=0, hosts=())
    ending = only("lsf", record)
    assert (ending.state, ending.exit_code, ending.started_at, ending.elapsed_s) == (
        "cancelled",
        None,
        None,
        None,
    )
    message = legacy(record)
    assert (message["job"], message["exitStatus"], message["Exhosts"]) == ("Failed", 0, "")


def test_array_elements_are_named_as_lsf_commands_take_them():
    many = lsf_record(
        7,
        idx=-1,
        index_ranges=[(2, 9, 1), (11, 11, 1), (20, 30, 5)],
        exit_info=15,
        start=0,
        hosts=(),
    )
    assert job_ids(read("lsf", lsf_record(7, idx=1) + many)) == ["7[1]", "7[2-9,11,20-30:5]"]


def test_each_run_of_a_requeued_job_has_its_own_id():
    runs = [lsf_record(7, submit=EPOCH, start=EPOCH + at, end=EPOCH + at + 5) for at in (1, 60)]
    assert len({each.attempt_id for each in read("lsf", b"".join(runs)).endings}) == 2


def test_the_legacy_message_keeps_its_keys_order_and_types():
    message = legacy(lsf_record(7, idx=3, exit_code=2, exit_info=16, hosts=("2*a", "b")))
    assert list(message.items()) == [
        *{"job": "Failed", "jobId": 7, "idx": 3, "queue": "normal", "avgMem": 921600}.items(),
        *{"options": 0x2000012, "resReq": "rusage[mem=4096] span[ptile=2]", "jStatus": 32}.items(),
        *{"maxRMem": 1843200, "jobName": "align_7", "endTime": EPOCH + 7, "runTime": 600}.items(),
        *{"cpuTime": 2242.386884, "runLimit": 43200, "userName": "alice"}.items(),
        *{
            "exitInfo": "job ended with TERM_MEMLIMIT",
            "termTime": 0,
            "startTime": EPOCH - 593,
        }.items(),
        *{
            "exitStatus": 2,
            "exceptMask": 0,
            "numProcessors": 2,
            "GMendTime": "2026-05-28 20:26:47",
        }.items(),
        ("Exhosts", "a a b "),
    ]
    assert "idx" not in legacy(lsf_record(7))
    assert legacy(lsf_record(7, exit_info=27))["exitInfo"] == 27


def test_openlava_has_one_field_less_and_ends_early():
    record = lsf_record(7, idx=4, exit_code=3).replace(b'"10.108"', b'"40"')
    record = re.sub(rb'"" "" 4 1843200 0 .*', b'"" 4 1843200 0 "" ""', record)
    ending = only("lsf", record)
    assert (ending.job_id, ending.exit_code, ending.memory_used_bytes) == (
        "7[4]",
        3,
        1843200 * 1024,
    )
    assert {key: legacy(record)[key] for key in ("avgMem", "runLimit", "exitInfo", "runTime")} == {
        "avgMem": 0,
        "runLimit": -1,
        "exitInfo": 0,
        "runTime": 600,
    }


@pytest.mark.parametrize(
    "name",
    [
        'say "hi" \\',
        "two\nlines\n",
        "JOB_FINISH",
        "x\n" + lsf_record(99).decode(),
        "données",
        "a\rb",
    ],
    ids=["quotes", "newlines", "type", "record", "utf-8", "return"],
)
def test_any_name_is_kept_and_hides_no_record(name):
    batch = read("lsf", lsf_record(1, name=name, command="10.1") + lsf_record(2))
    assert (job_ids(batch), batch.endings[0].name, batch.malformed) == (["1", "2"], name, [])


def test_bytes_that_are_not_utf_8_are_read_as_latin_1():
    assert only("lsf", lsf_record(1, name="cafe").replace(b"cafe", b"caf\xe9")).name == "café"


def test_a_script_of_a_megabyte_is_no_obstacle():
    assert only("lsf", lsf_record(1, command="echo hi;" * 2**17)).job_id == "1"


def test_other_record_types_are_passed_over():
    batch = read("lsf", b'"JOB_RESIZE" "10.1" 1780000000 7 0 "a\nb"\n' + lsf_record(2))
    assert (job_ids(batch), batch.malformed) == (["2"], [])


@pytest.mark.parametrize("newline", [b"", b"\n"])
def test_a_record_cut_anywhere_costs_only_itself(newline):
    first = lsf_record(1)
    for length in range(1, first.index(b" 0 1843200 ") if newline else len(first) - 1):
        batch = read("lsf", first[:length] + newline + lsf_record(2))
        assert job_ids(batch) == ["2"]
        assert [each.offset for each in batch.malformed] == [0]


def test_a_last_line_without_its_newline_waits_and_counts_only_if_whole():
    record = lsf_record(1, exit_code=1, exit_info=16)
    assert read("lsf", record[:-1], final=False).consumed == 0
    assert only("lsf", record[:-1]) == only("lsf", record)
    assert read("lsf", record[: record.index(b' 16 "" -1') + 2]).endings == []


@pytest.mark.parametrize("end", [0, -5, 10**12, 10**40])
def test_an_absurd_end_time_is_malformed(end):
    batch = read("lsf", lsf_record(1, end=end) + lsf_record(2))
    assert (job_ids(batch), len(batch.malformed)) == (["2"], 1)


def test_a_record_over_the_limit_is_set_aside():
    batch = read("lsf", lsf_record(1, command="x" * MAX_RECORD_BYTES) + lsf_record(2))
    assert (job_ids(batch), batch.malformed[0].reason) == (["2"], "longer than 4 MiB")

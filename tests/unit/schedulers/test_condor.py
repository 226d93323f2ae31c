import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.records import (
    EPOCH,
    LEGACY_DATE,
    condor_ad,
    condor_event,
    condor_events,
    condor_status,
    condor_table,
)
from tests.unit.schedulers.reading import job_ids, only, read

CHICAGO = ZoneInfo("America/Chicago")
AD = {"Owner": "hana", "Iwd": "/home/hana", "Out": "job.out", "Err": "job.err"}
MB = 2**20
TERMINATED = {
    "EventTypeNumber": 5,
    "EventTime": "2026-05-28T20:26:47.125",
    "Cluster": 7,
    "Proc": 0,
    "TerminatedNormally": True,
    "ReturnValue": 3,
    "MemoryUsage": 900,
    "RequestMemory": 2048,
}


def as_json(attributes):
    return json.dumps(attributes, indent=2).encode() + b"\n"


def as_xml(attributes):
    def value(each):
        if isinstance(each, bool):
            return f'<b v="{"ft"[each]}"/>'
        return f"<i>{each}</i>" if isinstance(each, int) else f"<s>{each}</s>"

    lines = [f'    <a n="{name}">{value(each)}</a>\n' for name, each in attributes.items()]
    return f"<c>\n{''.join(lines)}</c>\n".encode()


def running(job_id=7, **options):
    """The events before a job's ending."""
    data = condor_events(job_id, **options)
    return data[: data.index(b"005 (")]


def evicted(at, lines="\t(0) CPU times\n"):
    return condor_event(4, 7, at, f"Job was evicted.\n{lines}{condor_table(150, 128)}")


def test_an_ending_has_what_earlier_events_said_even_after_a_restart():
    data = condor_events(7, hold=(26, 102, "memory usage exceeded"))
    ending = only("condor", data, cuts=range(len(data)))
    assert (ending.job_id, ending.state, ending.nodes, ending.elapsed_s) == (
        "7.0",
        "held",
        ("node042",),
        600,
    )
    assert (ending.submitted_at.timestamp(), ending.memory_used_bytes) == (EPOCH - 653, 900 * MB)
    assert [ending.details[key] for key in ("hold_code", "hold_subcode", "hold_reason")] == [
        26,
        102,
        "memory usage exceeded",
    ]


@pytest.mark.parametrize(
    "options", [{}, {"removed": True}, {"ad": AD}, {"ad": AD, "removed": True}]
)
def test_a_job_that_left_the_queue_leaves_no_note(options):
    data, notes = condor_events(7, **options), {}
    only("condor", data, cuts=range(0, len(data), 50), notes=notes)
    assert set(notes) <= {"log", "terminated"}


def test_every_form_of_an_event_gives_the_same_id_and_time():
    local = {**TERMINATED, "EventTime": "2026-05-28T15:26:47.125"}
    logs = [
        condor_events(7, exit_code=3, zone=CHICAGO),
        condor_events(7, exit_code=3, zone=CHICAGO, date=LEGACY_DATE),
        condor_events(7, exit_code=3, date="%m/%d %H:%M:%S.861Z"),
        condor_events(7, exit_code=3, date="%Y-%m-%dT%H:%M:%SZ"),
        as_json(local),
        as_json(local).replace(b"\n", b"  \r\n"),
        json.dumps(local).encode() + b"\n",
        b'<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'
        + as_xml(local),
    ]
    endings = [only("condor", data, zone=CHICAGO) for data in logs]
    facts = {
        (
            e.attempt_id,
            e.ended_at.timestamp(),
            e.exit_code,
            e.memory_used_bytes,
            e.memory_requested_bytes,
        )
        for e in endings
    }
    assert [each[1:] for each in facts] == [(EPOCH + 7, 3, 900 * MB, 2048 * MB)]


def test_formats_may_alternate_in_one_file():
    data = (
        condor_events(1)
        + as_xml(TERMINATED)
        + as_json({**TERMINATED, "Cluster": 8})
        + condor_events(9)
    )
    batch = read("condor", data)
    assert (job_ids(batch), batch.malformed) == (["1.0", "7.0", "8.0", "9.0"], [])


@pytest.mark.parametrize(
    ("end", "written_at"),
    [
        ("2027-01-01T00:05Z", "2027-01-01T00:05Z"),
        ("2026-12-31T23:59Z", "2027-01-03T08:00Z"),
        ("2028-02-29T10:00Z", "2029-03-05T00:00Z"),
    ],
)
def test_a_date_without_a_year_is_the_latest_that_the_file_can_hold(end, written_at):
    end = datetime.fromisoformat(end)
    data = condor_events(7, end=int(end.timestamp()), date=LEGACY_DATE)
    ending = only("condor", data, written_at=datetime.fromisoformat(written_at))
    assert (ending.ended_at, ending.elapsed_s) == (end, 600)


def test_a_run_across_the_end_of_daylight_time_keeps_its_length_and_id():
    end = int(datetime(2026, 11, 1, 7, 5, tzinfo=UTC).timestamp())
    local = only("condor", condor_events(7, end=end, zone=CHICAGO), zone=CHICAGO)
    assert local == only(
        "condor", condor_events(7, end=end, date="%Y-%m-%d %H:%M:%SZ"), zone=CHICAGO
    )
    assert local.elapsed_s == 600


def test_a_second_005_without_a_new_run_is_no_ending():
    again = condor_event(5, 7, EPOCH + 90, f"Job terminated.\n{condor_status(1)}")
    data = condor_events(7, exit_code=1) + condor_events(8) + again
    assert job_ids(read("condor", data, cuts=range(0, len(data), 200))) == ["7.0", "8.0"]


def test_a_log_used_again_by_a_new_pool_has_new_endings():
    batch = read("condor", condor_events(7) + condor_events(7, end=EPOCH + 9000))
    assert len({each.attempt_id for each in batch.endings}) == 2


def test_a_retry_is_an_eviction_with_its_exit_status():
    lines = f"\t(0) Job terminated and was requeued\n{condor_status(signal=11)}\tOnExitRemove was FALSE\n"
    ending = only("condor", running() + evicted(EPOCH, lines))
    assert (ending.state, ending.signal, ending.details["requeued"]) == ("evicted", 11, True)
    assert ending.details["reason"] == "OnExitRemove was FALSE"


@pytest.mark.parametrize(("after_s", "same_run"), [(0, True), (3600, False)])
def test_a_hold_shares_the_run_of_the_eviction_that_it_caused(after_s, same_run):
    hold = condor_event(
        12, 7, EPOCH + after_s, "Job was held.\n\ttoo much memory\n\tCode 34 Subcode 102"
    )
    eviction, held = read("condor", running() + evicted(EPOCH) + hold).endings
    assert (eviction.details["follows_eviction"], held.details["follows_eviction"]) == (
        False,
        same_run,
    )
    assert (held.memory_used_bytes, held.nodes) == (
        (150 * MB, ("node042",)) if same_run else (None, ())
    )
    assert held.memory_requested_bytes == 128 * MB


@pytest.mark.parametrize(
    ("row", "used", "requested"),
    [
        ("               128       256 ", None, 128),
        ("     7         128       256 ", 7, 128),
        ("  1048576   2097152   2097152", 1048576, 2097152),
        ("        7                    ", 7, None),
    ],
)
def test_blank_and_shifted_cells_stay_in_their_columns(row, used, requested):
    table = f"\tPartitionable Resources :    Usage  Request Allocated \n\t   Memory (MB)          :{row}\n"
    ending = only("condor", condor_event(5, 7, EPOCH, f"Job terminated.\n{condor_status()}{table}"))
    assert (ending.memory_used_bytes, ending.memory_requested_bytes) == (
        used and used * MB,
        requested and requested * MB,
    )


@pytest.mark.parametrize(
    "reason",
    ["Code 34 Subcode 0", "...", "005 (009.000.000) 05/28 10:00:00 Job terminated.", "<c>"],
)
def test_a_users_hold_reason_stays_a_reason(reason):
    ending = only("condor", condor_events(7, hold=(1, 0, reason)))
    assert (ending.details["hold_code"], ending.details["hold_reason"]) == (1, reason)


@pytest.mark.parametrize(
    "notes", ["DAG Node: fit", '[ DAGNodeName = "fit"; JobBatchName = "flow.dag+3" ]']
)
def test_a_dag_node_is_named(notes):
    data = condor_events(7).replace(b">\n...", f">\n    {notes}\n...".encode(), 1)
    assert only("condor", data).details["dag_node"] == "fit"


def test_an_ending_does_not_wait_for_a_028_that_would_say_nothing_new():
    data = condor_events(7, ad=AD)
    ending = only("condor", data[: data.rindex(b"028 (")], final=False)
    assert (ending.user, ending.workdir, ending.details["out"]) == ("hana", "/home/hana", "job.out")


@pytest.mark.parametrize(("policy", "exit_code"), [("OnExitHold", 3), ("PeriodicHold", None)])
def test_a_hold_on_exit_gets_its_status_from_the_028_that_follows(policy, exit_code):
    ad = {**AD, "ExitCode": 3, "ExitBySignal": False}
    data = condor_events(
        7, ad=ad, hold=(3, 0, f"The job attribute {policy} expression 'x' evaluated to TRUE")
    )
    assert only("condor", data, cuts=range(len(data)), final=False).exit_code == exit_code


def test_a_job_older_than_the_log_gets_its_owner_from_the_028_that_follows():
    data = running(1, ad=AD) + condor_event(5, 7, EPOCH, f"Job terminated.\n{condor_status(1)}")
    data += condor_event(28, 7, EPOCH, condor_ad(5, {"Owner": "ivo"}))
    assert only("condor", data, cuts=range(len(data)), final=False).user == "ivo"


@pytest.mark.parametrize(
    "form",
    [lambda _: condor_events(7)[len(running()) :], as_json, as_xml],
    ids=["text", "json", "xml"],
)
@pytest.mark.parametrize("newline", [b"", b"\n"])
def test_an_event_cut_anywhere_costs_only_itself(form, newline):
    event = form(TERMINATED)
    following = (
        event.replace(b"007.000", b"008.000").replace(b">7<", b">8<").replace(b": 7,", b": 8,")
    )
    for length in range(1, len(event) - 2):
        batch = read("condor", event[:length] + newline + following)
        assert job_ids(batch) == ["8.0"], length
        assert batch.malformed


@pytest.mark.parametrize(
    "bad",
    [
        b'{\n  "a": ' + b"[" * 100_000 + b"\n}\n",
        b"<c>" * 100_000 + b"</c>\n",
        as_json({**TERMINATED, "EventTime": "0000-00-00T00:00:00"}),
        as_json({**TERMINATED, "ReturnValue": 10**400}),
        condor_event(5, 7, EPOCH, "Job terminated."),
        condor_event(9, 7, EPOCH, "Job was aborted.", date="13/45 99:99:99"),
    ],
    ids=["deep-json", "deep-xml", "no-time", "huge-number", "no-status", "no-date"],
)
def test_a_bad_event_is_set_aside_and_reading_goes_on(bad):
    batch = read("condor", bad + condor_events(8))
    assert (job_ids(batch), batch.malformed[0].offset) == (["8.0"], 0)


def test_xml_entities_are_never_defined_or_expanded():
    held = {**TERMINATED, "EventTypeNumber": 12, "HoldReason": "&bomb; &lt;\x01&gt;"}
    batch = read("condor", b'<!DOCTYPE c [<!ENTITY bomb "boom">]>\n' + as_xml(held))
    assert batch.endings[0].details["hold_reason"] == "&bomb; <\x01>"

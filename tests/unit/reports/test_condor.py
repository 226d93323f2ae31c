"""`finishd report condor`: the lines of condor_checklogs.py, and none of its mistakes."""

import csv
import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

from finishd.cli.report.condor import condor
from tests.support import labs
from tests.support.records import (
    EPOCH,
    LEGACY_DATE,
    condor_event,
    condor_events,
    condor_status,
    condor_table,
)
from tests.unit.schedulers.test_condor import TERMINATED, as_json, as_xml, evicted, running

DATE = "2026-05-28 20:26:47"
END = EPOCH + 7


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(*args, status=0, stdin=None, **logs):
    for name, data in logs.items():
        Path(name).write_bytes(data)
    names = [] if stdin else logs
    result = CliRunner().invoke(
        condor, [*map(str, args), *names], input=stdin, catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


def lines(*args, **logs):
    return report(*args, **logs).stdout.splitlines()


def terminated(table=""):
    return condor_event(5, 7, END, f"Job terminated.\n{condor_status()}{table}")


def test_the_lines_and_the_summary_are_the_scripts():
    logs = {
        "ok": condor_events(7),
        "code": condor_events(7, exit_code=1),
        "sig": condor_events(7, signal=11),
        "runs": running(),
    }
    ok, code, signal, runs, summary = (
        f"OK ({DATE}): ok",
        f"NO: error at {DATE}: return value  1 : code",
        f"NO: error at {DATE}: signal 11 : sig",
        "Not terminated (Image size updated at 2026-05-28 20:21:47): runs",
        "2 failed, 1 not terminated (total: 4) ",
    )
    assert lines(**logs) == [code, signal, runs, summary]
    assert lines("-a", **logs) == [ok, code, signal, runs, summary]
    assert lines("-t", **logs) == [ok, code, signal, summary]
    assert lines("-s", **logs) == [runs, code, signal, summary]
    report("-a", "-t", status=2, **logs)


def test_the_memory_lines_are_the_scripts():
    removal = condor_event(9, 7, END, "Job was aborted.")
    assert lines(
        "-m",
        fits=condor_events(7),
        over=condor_events(7, memory_used_mb=3000),
        runs=running(),
        gone=running(memory_used_mb=9) + evicted(END) + removal,
        peak=condor_events(7, removed=True),
        idle=removal,
    ) == [
        "OK memory used 900 <= 2048 memory allocated (MB): fits",
        "NO: exceeded allocated memory! 3000 > 2048 (MB): over",
        "Running (max_memory   900 (MB)): runs",
        "Condor termination: NO: exceeded allocated memory! 150 > 128 (MB): gone",
        "Condor termination (max memory = 900 (MB)): peak",
        "Condor termination: idle",
        "2 exceeded, 1 not terminated (max: 3000 MB, total: 6)",
    ]


def test_names_come_from_standard_input():
    result = report(
        stdin="\ufeffa b\r\n\r\nc\n", **{"a b": condor_events(7, exit_code=2), "c": b"hello\n"}
    )
    assert result.stdout.splitlines() == [
        f"NO: error at {DATE}: return value  2 : a b",
        "1 failed, 0 not terminated (total: 2) ",
    ]
    assert result.stderr == "WARNING:Invalid log file: c\n"


def test_every_job_in_a_log_is_judged():
    assert lines(log=condor_events(7, exit_code=3) + condor_events(8)) == [
        f"NO: error at {DATE}: return value  3 : log (job 7.0)",
        "1 failed, 0 not terminated (total: 2) ",
    ]


def test_a_memory_row_needs_no_006():
    assert (
        lines("-m", log=terminated(condor_table(5, 128)))[0]
        == "OK memory used 5 <= 128 memory allocated (MB): log"
    )


def test_utc_dates_fractions_and_bytes_that_are_not_utf_8_are_read():
    log = condor_events(7, hold=(3, 0, "cafe"), date="%Y-%m-%d %H:%M:%S.157Z").replace(
        b"cafe", b"caf\xe9\x1b"
    )
    assert lines(log=log)[0] == f"NO: held at {DATE}.157Z: café\\x1b : log"


@pytest.mark.parametrize(("flags", "status"), [([], 1), (["-i"], 0)])
def test_a_missing_file_is_named_and_the_others_are_judged(flags, status):
    result = report(*flags, "absent", status=status, log=condor_events(7, exit_code=1))
    assert result.stderr == "ERROR:cannot read absent: No such file or directory\n"
    assert result.stdout.endswith("1 failed, 0 not terminated (total: 2) \n")


def test_a_half_written_005_leaves_the_job_unfinished():
    result = report(log=condor_events(7)[:-200])
    assert result.stdout.endswith("0 failed, 1 not terminated (total: 1) \n")
    assert "the event is cut short" in result.stderr


def test_a_005_without_a_memory_row_is_no_obstacle():
    result = report("-m", log=terminated())
    assert result.stdout.startswith("OK (no memory record): log\n")
    assert result.stderr == "WARNING:Could not match the memory amounts: log\n"


def test_json_and_xml_logs_are_judged():
    assert (
        lines(a=as_json(TERMINATED), b=as_xml(TERMINATED))[-1]
        == "2 failed, 0 not terminated (total: 2) "
    )


def test_a_held_job_has_failed_unless_a_person_held_it():
    assert lines(
        input=condor_events(7, hold=(13, 2, "no input")),
        person=condor_events(7, hold=(1, 0, "wait")),
    ) == [
        f"NO: held at {DATE}: no input : input",
        f"Not terminated (hold at {DATE}): person",
        "1 failed, 1 not terminated (total: 2) ",
    ]


def test_a_job_held_for_memory_has_exceeded_it():
    assert lines(
        "-m",
        seen=condor_events(7, hold=(26, 0, "memory usage too high"), memory_used_mb=2100),
        spike=condor_events(7, hold=(34, 102, "over the limit")),
        disk=condor_events(7, hold=(34, 104, "over the limit")),
    ) == [
        "NO: exceeded allocated memory! 2100 > 2048 (MB): seen",
        f"NO: exceeded allocated memory! held at {DATE}: spike",
        f"NO: held at {DATE}: over the limit : disk",
        "2 exceeded, 0 not terminated (max: 2100 MB, total: 3)",
    ]


def test_a_removed_job_is_over_and_an_evicted_or_disconnected_one_is_not():
    removal = condor_event(9, 7, END, "Job was aborted.")
    assert lines(
        removed=running() + removal,
        evicted=running() + evicted(END),
        away=running() + condor_event(22, 7, END, "Job disconnected, attempting to reconnect"),
        tidied=condor_events(7) + removal,
    ) == [
        f"Condor termination (aborted at {DATE}): removed",
        f"Not terminated (evicted at {DATE}): evicted",
        f"Not terminated (disconnected at {DATE}): away",
        "1 failed, 2 not terminated (total: 4) ",
    ]


def test_a_failed_job_is_not_ok_because_its_memory_fitted():
    assert (
        lines("-m", log=condor_events(7, exit_code=1))[0]
        == f"NO: error at {DATE}: return value  1 : log"
    )


def test_a_log_used_again_keeps_no_earlier_memory_figure():
    log = condor_events(7, memory_used_mb=3000) + running(memory_used_mb=10)
    assert lines("-m", log=log)[1] == "Running (max_memory    10 (MB)): log"


def test_a_peak_above_the_final_figure_counts():
    result = report("-m", log=running(memory_used_mb=200) + terminated(condor_table(100, 128)))
    assert result.stdout.startswith("NO: exceeded allocated memory! 200 > 128 (MB): log")
    assert result.stderr == "WARNING:Max Image size 200 > final memory record: 100 MB\n"


def test_dates_without_a_year_sort_across_new_year_and_a_leap_day():
    days = {"leap": (2028, 2, 29), "old": (2027, 12, 31), "new": (2028, 1, 1)}
    for name, day in days.items():
        end = datetime(*day, 12, tzinfo=UTC).timestamp()
        Path(name).write_bytes(condor_events(7, end=int(end), date=LEGACY_DATE))
        os.utime(name, (end, end))
    assert [line.split()[-1] for line in lines("-a", "-s", *days)[:-1]] == ["old", "new", "leap"]


def test_the_exit_status_tells_of_failures_only_when_asked():
    report("--exit-code", status=1, log=condor_events(7, exit_code=1))
    report("--exit-code", log=condor_events(7, memory_used_mb=3000))
    report("--exit-code", "-m", status=1, log=condor_events(7, memory_used_mb=3000))


def test_json_and_csv_hold_every_job_and_keep_text_as_text():
    log = condor_events(7) + condor_events(8, hold=(3, 0, "=cmd()"))
    document = json.loads(report("--json", "--out", "jobs.csv", log=log).stdout)
    assert [(job["job_id"], job["result"]) for job in document["jobs"]] == [
        ("7.0", "succeeded"),
        ("8.0", "held"),
    ]
    assert document["summary"]["failed"] == 1
    assert [row["reason"] for row in csv.DictReader(Path("jobs.csv").read_text().splitlines())] == [
        "",
        "'=cmd()",
    ]


def test_a_terminal_gets_colour_and_polars_is_not_needed():
    Path("log").write_bytes(condor_events(7))
    program = "import sys; sys.modules['polars'] = None; from finishd.cli.main import main; main()"
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb") as terminal:
        command = [sys.executable, "-c", program, "report", "condor", "-a", "log"]
        subprocess.run(command, stdout=terminal, env=os.environ | {"NO_COLOR": ""}, check=True)
        assert screen.read(200).startswith(b"\x1b[0;32mOK\x1b[0m (")


def test_no_real_log_gives_a_warning_and_failures_in_a_shared_one_are_found():
    folder = labs.corpus("condor")
    assert report("-s", *folder.glob("*/*")).stderr == ""
    assert not lines(folder / "user-23.9/shared.log")[-1].startswith("0 failed")

import csv
import gzip
import io
import json
import re
from datetime import UTC
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finishd.errors import InputError
from finishd.reports import blocks as blocks
from finishd.reports.export import read_export
from finishd.reports.remarks import Remarks
from finishd_parsers.slurm import sacct
from tests.support import labs
from tests.support.exports import EXAMPLE, HEADER, export, job, report_json, write

NEEDS = ("Partition", "State", "Elapsed", "AllocTRES")


def read(content):
    remarks = Remarks()
    return read_export(Path(write("jobs.txt", content)), remarks, needs=NEEDS, zone=UTC), remarks


def through_a_spreadsheet(text, **dialect):
    saved = io.StringIO()
    csv.writer(saved, **dialect).writerows(line.split("|") for line in text.splitlines())
    return saved.getvalue()


FORMS = {
    "tabs": EXAMPLE.replace("|", "\t"),
    "semicolons": EXAMPLE.replace("|", ";"),
    "bare commas": EXAMPLE.replace("|", ","),
    "a long delimiter": EXAMPLE.replace("|", "<~>"),
    "a trailing pipe": EXAMPLE.replace("\n", "|\n"),
    "no header": EXAMPLE.partition("\n")[2],
    "no last newline": EXAMPLE.rstrip(),
    "columns reversed": "".join(
        "|".join(line.split("|")[::-1]) + "\n" for line in EXAMPLE.splitlines()
    ),
    "spaces": EXAMPLE.replace("|", " | "),
    "a lower-case header": EXAMPLE.replace(HEADER, HEADER.lower()),
    "the command above": f"$ sacct -P --format={HEADER.replace('|', ',')}\n\n{EXAMPLE}\n\n",
    "gzip": gzip.compress(EXAMPLE.encode()),
    "BOM and CRLF": "\ufeff" + EXAMPLE.replace("\n", "\r\n"),
    "CR": EXAMPLE.replace("\n", "\r"),
    "UTF-16": through_a_spreadsheet(EXAMPLE, delimiter="\t").encode("utf-16"),
    "CSV": through_a_spreadsheet(EXAMPLE),
    "CSV, all quoted": through_a_spreadsheet(EXAMPLE, delimiter=";", quoting=csv.QUOTE_ALL),
    "lines as cells": "".join(f'"{line}"\n' for line in EXAMPLE.splitlines()),
    "lines padded with commas": EXAMPLE.replace("\n", ",,,\n"),
    "step 1.0 as a number": EXAMPLE.replace("1.batch", "1"),
    "short hours": EXAMPLE.replace("|02:00:00", "|2:00:00").replace("|01:00:00", "|1:00:00 AM"),
    "German dates": re.sub(r"2026-03-(\d\d)T(\d\d:\d\d):00", r"\1.03.2026 \2", EXAMPLE),
    "named months": re.sub(
        r"2026-03-0(\d)T", r"Mar \1, 2026 ", EXAMPLE.replace("2026-03-02T", "2-Mar-26 ")
    ),
    "serial dates": EXAMPLE.replace("2026-03-01T01:00:00", "46082.0416666667"),
    "dates with a space": re.sub(r"(\d)T(\d)", r"\1 \2", EXAMPLE),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_export_gives_the_same_jobs(form):
    jobs, remarks = read(FORMS[form])
    # A step that lost its name is no longer known to have had one task.
    lost = ["peak_mem_limit_bytes"] if form == "step 1.0 as a number" else []
    assert jobs.drop(lost).to_dicts() == read(EXAMPLE)[0].drop(lost).to_dicts()
    assert remarks.unread == []


@pytest.mark.parametrize(
    "name",
    ['"open', '"both"', 'shut"', "a|b|c", "one\ntwo", "a|b\n\nc|d", "x|" * 12 + "y", "données"],
)
def test_a_name_is_whatever_sacct_printed(name):
    jobs, remarks = read(export(job(1, JobName=name), job(2, JobName='last"'), job(3)))
    assert jobs["job_name"].to_list() == [name, 'last"', "train"]
    assert remarks.unread == []


@settings(max_examples=300)
@given(st.lists(st.text(alphabet='|\n"ab ,=', max_size=12), min_size=1, max_size=4))
def test_no_name_disturbs_the_rows_around_it(names):
    lines = export(*(job(number, JobName=name) for number, name in enumerate(names))).split("\n")
    layout, above = sacct.find_layout(lines)
    rows = list(sacct.read_rows(layout, list(enumerate(lines, 1))[above:]))
    assert [(row.cells[0], *row.cells[2:]) for row in rows] == [
        (str(number), *job(0).split("|")[2:]) for number in range(len(names))
    ]


def test_names_in_a_spreadsheet_lose_the_quotes_that_it_added():
    text = through_a_spreadsheet(export(job(1, JobName='say "hi", NEW bye'))).replace("NEW ", "\n")
    assert read(text)[0]["job_name"].to_list() == ['say "hi", \nbye']


def test_a_name_in_latin_1_is_kept():
    assert read(export(job(1, JobName="données")).encode("latin-1"))[0]["job_name"][0] == "données"


def test_a_name_with_a_newline_survives_the_end_of_a_block(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    name = "a\n" * 30 + "b" * 300
    jobs, remarks = read(export(*(job(number, JobName=name) for number in range(1300)), "broken"))
    assert jobs["job_name"].to_list() == [name] * 1300
    assert [each.place for each in remarks.unread] == [f"line {1300 * 31 + 2}"]


def test_steps_are_no_jobs_and_arrays_and_components_are():
    ids = ["12", "12.batch", "12.0", "13_3", "13_3.extern", "13_[4-9%1]", "14+1", "14+1.0"]
    assert read(export(*map(job, ids)))[0]["job_id"].to_list() == [
        "12",
        "13_3",
        "13_[4-9%1]",
        "14+1",
    ]


@pytest.mark.parametrize(
    ("text", "seconds"), [("365-00:00:01", 31536001), ("100:00:00", 360000), ("05:30", 330)]
)
def test_elapsed_may_have_days_or_lack_hours(text, seconds):
    assert read(export(job(1, Elapsed=text)))[0]["elapsed_s"][0] == seconds


def test_placeholders_are_unknown_values():
    jobs, remarks = read(
        export(job(1, Start="None", End="Unknown", AllocTRES="", NodeList="None assigned"))
    )
    assert jobs.select("start_s", "end_s", "max_rss_bytes").row(0) == (None, None, None)
    assert remarks.unread == []


@pytest.mark.parametrize(
    "damaged",
    [
        job(2)[:30],
        job(2, Elapsed="0.0416"),
        job(2, Elapsed=""),
        job("total"),
        job(2, State="7"),
    ],
)
def test_a_damaged_row_is_named_and_harms_no_other(damaged):
    jobs, remarks = read(export(job(1), damaged, job(3, JobName="a\nb"), job(4)))
    assert jobs["job_id"].to_list() == ["1", "3", "4"]
    assert [(each.file, each.place) for each in remarks.unread] == [("jobs.txt", "line 3")]


def test_two_rows_that_lack_a_cell_are_not_taken_for_one_with_a_long_name():
    jobs, remarks = read(export(job(1).replace("train|", ""), job(2).replace("train|", ""), job(3)))
    assert (jobs["job_id"].to_list(), remarks.unread_count) == (["3"], 2)


def test_a_damaged_cell_that_a_job_can_do_without_is_unknown_and_named():
    jobs, remarks = read(export(job(1, ReqMem="lots")))
    assert jobs["req_mem_bytes"].to_list() == [None]
    assert str(remarks.unread[0]) == "jobs.txt, line 2: ReqMem is 'lots'; taken as unknown"


def test_joined_exports_count_an_attempt_once_and_keep_earlier_attempts():
    first = export(job(1, State="NODE_FAIL"), job(2, State="RUNNING"))
    jobs, remarks = read(first + export(job(2), job(1, Submit="11:00", Start="12:00", End="13:00")))
    assert jobs.select("job_id", "state").rows() == [
        ("1", "NODE_FAIL"),
        ("2", "COMPLETED"),
        ("1", "COMPLETED"),
    ]
    assert remarks.unread == []


def test_day_and_month_are_told_apart_by_the_other_dates_or_not_at_all():
    row = job(1, Submit="3/4/2026 9:00", Start="3/4/2026 1:00 PM", End="Unknown")
    with pytest.raises(InputError, match="line 2: cannot tell the day from the month"):
        read(export(row))
    jobs, _ = read(export(row.replace("Unknown", "3/14/2026 10:00")))
    assert jobs["end_s"][0] - jobs["start_s"][0] == 10 * 86400 - 3 * 3600


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (EXAMPLE.replace("AllocTRES", "ReqTRES"), "lacks the column AllocTRES"),
        (
            EXAMPLE.replace("JobID", "User").replace("Elapsed", "Timelimit"),
            "lacks the columns JobID, Elapsed",
        ),
        (
            "JobID    JobName  State\n-------- -------- -----\n1        a        OUT_+\n",
            "fixed width",
        ),
        ('{"jobs": []}', "JSON"),
        ("", "is empty"),
        ("hello\n", "no header"),
        (export(job(1, Elapsed="soon")), "line 2: Elapsed is 'soon'"),
        (export(job("1.0", Partition="")), "steps but no jobs"),
        (EXAMPLE + "JobID|State\n5|FAILED\n", "second header"),
    ],
)
def test_an_export_that_lacks_the_data_is_refused_with_the_command_to_run(content, complaint):
    with pytest.raises(InputError, match=f"(?s){complaint}.*sacct .*--parsable2.*--format=JobID"):
        read(content)


@pytest.mark.parametrize(
    ("content", "complaint"), [(b"PK\x03\x04", "workbook"), (FORMS["gzip"][:-20], "damaged gzip")]
)
def test_what_is_not_text_is_refused(content, complaint):
    with pytest.raises(InputError, match=complaint):
        read(content)


@pytest.mark.parametrize(
    "name", ["parsable2", "parsable", "noheader", "units-g", "allocations", "delimiter"]
)
def test_real_exports_agree_with_each_other(name):
    document = report_json("sacct", "--input", labs.corpus("slurm") / "sacct" / f"{name}.txt")
    assert [
        (row["partition"], row["jobs"], row["gpu_nodes"]) for row in document["partitions"]
    ] == [
        ("batch", 64, 3),
        ("low", 2, 1),
        ("scavenge", 1, 1),
        ("urgent", 3, 1),
    ]
    assert document["unread_count"] == 0


@pytest.mark.parametrize("name", ["duplicates", "times"])
def test_real_exports_with_duplicates_hold_every_attempt(name):
    folder = labs.corpus("slurm")
    truth = [json.loads(line) for line in (folder / "truth.jsonl").read_text().splitlines()]
    jobs, remarks = read((folder / "sacct" / f"{name}.txt").read_bytes())
    # The export also has one running and one pending job.
    assert len(jobs) == sum(each["sacct"] is not None for each in truth) + 2
    assert remarks.unread == []


@pytest.mark.parametrize("name", ["fixed-default.txt", "fixed-format.txt", "jobs.json"])
def test_real_exports_that_cannot_be_trusted_are_refused(name):
    with pytest.raises(InputError, match="sacct --allusers"):
        read((labs.corpus("slurm") / "sacct" / name).read_bytes())

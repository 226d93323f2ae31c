"""Joined, resized, re-saved and oddly spelled exports and samples give the right figures."""

import itertools
import shutil
from pathlib import Path

import pytest

from finishd import reports
from finishd.reports import blocks as blocks
from tests.support.exports import at, export, job, report, report_json, samples, write

INPUTS = Path(__file__).with_name("inputs")


def summed(text):
    (row,) = report_json("sacct", "--input", write("jobs.txt", text))["partitions"]
    return row["jobs"], row["total_wall_h"], row["completed_pct"], row["total_gpu_hours"]


def names(content):
    return [row.job_name for row in reports.read_sacct_tsv(write("jobs.txt", content))]


def sample_times(*times):
    text = "timestamp_s;node;gpu_index;utilization_pct\n" + "".join(f"{t};n;0;1\n" for t in times)
    document = report_json("timeline", "--job", 1, "--snapshots", write("gpus.csv", text))
    return [each["timestamp_s"] for each in document["samples"]]


def test_an_older_row_further_down_does_not_replace_the_final_one():
    assert summed((INPUTS / "joined-exports-stale-row/jobs.txt").read_text()) == (1, 48, 1, 96)


WAITING = {"State": "PENDING", "Elapsed": "00:00:00", "AllocTRES": "", "End": "Unknown"}


@pytest.mark.parametrize(
    "stale",
    [
        job("7_1", State="RUNNING", Elapsed="00:10:00", End="Unknown"),
        job("7_1", State="RUNNING", Elapsed="00:10:00", Start="01.03.2026 10:00", End="Unknown"),
        job("7_1", **WAITING, Start="Unknown"),
        job("7_1", **WAITING, Start="23:00"),
        job("7_[1-2%1]", **WAITING, Start="Unknown"),
    ],
)
def test_the_order_of_joined_exports_does_not_matter(stale):
    for parts in itertools.permutations([export(stale), export(job("7_1"), job("7_2"))]):
        assert summed("".join(parts)) == (2, 2, 1, 2)


def test_a_requeued_job_that_waits_is_no_stale_copy():
    again = job(1, **WAITING, Submit="11:00", Start="Unknown")
    assert summed(export(job(1, State="NODE_FAIL"), again)) == (2, 1, 0, 1)


def test_the_steps_of_a_stale_row_go_with_it():
    final = export(job(1), job("1.batch", MaxRSS="2G"))
    stale = export(job(1, State="RUNNING"), job("1.batch", State="RUNNING"))
    (row,) = reports.read_sacct_tsv(write("jobs.txt", final + stale))
    assert (row.state, row.mem_efficiency) == ("COMPLETED", 0.25)


@pytest.mark.parametrize("order", [1, -1])
def test_a_resized_job_is_one_job_with_one_wait_and_the_hours_of_each_size(order):
    rows = [
        job(1, State="RESIZING", AllocTRES="gres/gpu=8,node=4"),
        job(1, AllocTRES="gres/gpu=6,node=3", Submit="11:00", Start="11:00", End="12:00"),
    ]
    assert summed(export(*rows[::order])) == (1, 2, 1, 14)
    document = report_json("queue-wait", "--input", "jobs.txt")
    (row,) = document["partitions"]
    assert (document["gpu_jobs"], row["jobs"], row["avg_wait_min"]) == (1, 1, 60)
    assert not any("further attempt" in note for note in document["notes"])
    (row,) = reports.summarize_by_partition(reports.read_sacct_tsv("jobs.txt"))
    assert (row["jobs"], row["avg_wall_min"]) == (1, 120)


def test_a_licence_does_not_cost_its_row():
    assert summed((INPUTS / "tres-licence/jobs.txt").read_text()) == (2, 4, 1, 8)


@pytest.mark.parametrize(
    "cells",
    [
        {"AllocTRES": "gres/gpu=1,license/c++ tools#2=1"},
        {"AllocTRES": "gres/gpu:1g.5gb+me=1"},
        {"JobName": "a|b", "AllocTRES": "gres/gpu=1,license/x@db=1"},
        {"JobName": "a|b", "Partition": "gpu:long"},
        {"JobName": "a|b", "Start": "Ystday 08:00"},
    ],
)
def test_no_odd_cell_costs_its_row(cells):
    assert summed(export(job(1, **cells))) == (1, 1, 1, 1)


def test_relative_times_are_blamed_on_their_cause_and_counted_by_the_row():
    path = INPUTS / "sacct-relative-times/jobs.txt"
    said = report("queue-wait", "--all-jobs", "--input", path).stderr
    assert "SLURM_TIME_FORMAT=standard sacct" in said
    assert "2 rows could not be read" in said
    assert "has no Submit" not in said
    with pytest.warns(UserWarning, match="^2 could not be read.*SLURM_TIME_FORMAT"):
        reports.read_sacct_tsv(path)


def test_the_summary_takes_a_zone():
    running = job(1, State="RUNNING", Submit=str(at("08:00")), Start=str(at("09:00")))
    write("jobs.txt", export(job(1), running))
    assert report_json("sacct", "--input", "jobs.txt", "--timezone", "Europe/Berlin")["jobs"] == 1


def test_the_suggested_columns_are_read_without_a_header():
    rows = [job(1).replace("|n01", "||n01"), job("1.0", Partition="", MaxRSS="2G|3")]
    assert reports.read_sacct_tsv(write("jobs.txt", "\n".join(rows)))[0].mem_efficiency == 0.75


def test_a_spreadsheets_serial_dates_in_samples_are_dates():
    shutil.copytree(INPUTS / "gpu-serial-dates", ".", dirs_exist_ok=True)
    document = report_json("gpu-waste", "--input", "jobs.txt", "--gpu-log", "gpus.csv")
    assert [row["verdict"] for row in document["jobs"]] == ["IDLE_WASTE", "UNKNOWN"]


@pytest.mark.parametrize(
    ("times", "seconds"),
    [
        (["46082", "46082,5"], [at("00:00"), at("12:00")]),
        (["0", "46082.5"], [0, 46082]),
        (["46082.5", "46112.5"], [46082, 46112]),
        (["Sun Mar  1 09:00:00 2026", "Sun Mar  1 10:00:00 UTC 2026"], [at("09:00"), at("10:00")]),
    ],
)
def test_dates_and_seconds_are_told_apart(times, seconds):
    assert sample_times(*times) == seconds


def test_a_name_that_windows_saved_is_kept():
    assert names((INPUTS / "sacct-cp1252-name/jobs.txt").read_bytes()) == ["Œuvre – l’essai €"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1", "cp1252"])
@pytest.mark.parametrize("before", [0, 5000])
def test_odd_letters_are_read_in_a_short_file_and_late_in_a_long_one(monkeypatch, encoding, before):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1)
    odd = ["Müller", "é", "ÀÉÎ ½", "\x1b[0mñ"]
    for name in odd if not before else odd[:1]:
        text = export(*map(job, range(before)), job(before, JobName=name))
        assert names(text.encode(encoding))[-1] == name


@pytest.mark.parametrize("form", [["--json"], ["--out", "-"], []])
def test_a_token_in_a_jobs_name_is_masked_in_every_form(form):
    write("jobs.txt", export(job(1, JobName="tune hf_abcdefghijklmnopqrstuvwxyz0123")))
    write("gpus.csv", samples(("10:00", "n01", 0, 1), ("10:30", "n01", 0, 1)))
    said = report("gpu-waste", "--input", "jobs.txt", "--gpu-log", "gpus.csv", *form).stdout
    assert "tune [masked]" in said


def test_an_export_may_mix_the_encodings_of_its_rows():
    text = export(job(1, JobName="données"), job(2, JobName="Größe"), job(3, JobName="模型"))
    mixed = text.encode().replace("Größe".encode(), "Größe".encode("latin-1"))
    assert names(mixed) == ["données", "Größe", "模型"]

"""A figure that the input cannot support is unknown, with a note, and is never called waste."""

import json
from pathlib import Path

import pytest

from finishd import reports
from finishd.model.decision import Result
from finishd.model.ending import Scheduler
from finishd.model.verdict import Cause
from tests.support.commands import finishd
from tests.support.demo_cluster import attempt, restarted, save, told
from tests.support.exports import (
    HEADER,
    at,
    csv_rows,
    export,
    job,
    report,
    report_json,
    samples,
    write,
)

INPUTS = Path(__file__).with_name("inputs")


def judged(case, command="gpu-waste"):
    folder = INPUTS / case
    return report_json(command, "--input", folder / "jobs.txt", "--gpu-log", folder / "gpus.csv")


def waste(text, gpu_log):
    write("jobs.txt", text)
    return report_json("gpu-waste", "--input", "jobs.txt", "--gpu-log", write("gpus.csv", gpu_log))


def every_30_s(first_min, last_min, used):
    seconds = range(first_min * 60, last_min * 60, 30)
    return [(at("10:00") + second, "n01", 0, used) for second in seconds]


def test_40_seconds_of_samples_do_not_condemn_two_days():
    document = judged("gpu-waste-thin-coverage")
    (row,) = document["jobs"]
    assert (row["verdict"], row["idle_gpus"], document["idle_gpu_hours"]) == ("UNKNOWN", None, None)
    assert "cover too little of 1 job (job 1: <1% of its time" in document["notes"][-1]
    assert (
        judged("gpu-waste-thin-coverage", "queue-wait")["partitions"][0]["idle_gpu_hours"] is None
    )
    folder = INPUTS / "gpu-waste-thin-coverage"
    (row,) = reports.gpu_waste_report(
        reports.read_sacct_tsv(folder / "jobs.txt"), reports.read_gpu_snapshots(folder / "gpus.csv")
    )
    assert (row.verdict, row.idle_gpu_hours) == ("UNKNOWN", None)


@pytest.mark.parametrize(
    ("rows", "verdict", "idle_hours"),
    [
        (every_30_s(0, 240, 0), "IDLE_WASTE", 4),
        (every_30_s(0, 180, 0), "IDLE_WASTE", 3),
        (every_30_s(0, 60, 0), "UNKNOWN", None),
        (every_30_s(0, 5, 0) + every_30_s(235, 240, 0), "UNKNOWN", None),
        (every_30_s(-60, 1, 0), "UNKNOWN", None),
        (every_30_s(0, 5, 50), "UNKNOWN", 0),
        (every_30_s(0, 5, 95), "EFFICIENT", 0),
    ],
)
def test_only_the_time_that_samples_cover_counts_as_idle(rows, verdict, idle_hours):
    document = waste(export(job(1, Elapsed="04:00:00", End="14:00")), samples(*rows))
    (row,) = document["jobs"]
    assert (row["verdict"], row["idle_gpu_hours"]) == (verdict, idle_hours)
    assert any("samples cover" in note for note in document["notes"]) == (idle_hours != 4)


def test_one_idle_gpu_does_not_condemn_64():
    text = export(job(1, AllocTRES="gres/gpu=64,node=8", NodeList="n[01-08]"))
    document = waste(text, samples(*every_30_s(0, 60, 0)))
    assert document["jobs"][0]["verdict"] == "UNKNOWN"
    assert "1 of 64 GPUs" in document["notes"][-1]


def test_a_tasks_peak_is_set_against_the_memory_of_one_node():
    (row,) = judged("mem-multi-node")["jobs"]
    assert (row["mem_efficiency"], row["verdict"]) == (0.9, "EFFICIENT")
    assert judged("mem-multi-node", "queue-wait")["partitions"][0]["wasted_gpu_hours_estimate"] == 0
    assert reports.read_sacct_tsv(INPUTS / "mem-multi-node" / "jobs.txt")[0].mem_efficiency == 0.9
    made = reports.SacctRow("1", "t", "gpu", "COMPLETED", 7200, 32, 4, 400, 90, "g[1-4]")
    assert made.mem_efficiency == 0.9
    assert reports.queue_wait_summary([made])["partitions"]["gpu"]["mem_overalloc_jobs"] == 0


@pytest.mark.parametrize(
    ("state", "steps", "efficiency", "wasted"),
    [
        ("COMPLETED", [("0", "10G", "16")], 0.8, 0),
        ("COMPLETED", [("0", "10G", "2")], 0.1, 14.4),
        ("COMPLETED", [("0", "10G", "")], None, None),
        ("COMPLETED", [("0", "1G", "")], 0.01, 14.72),
        ("COMPLETED", [("0", "60G", "")], 0.6, 0),
        ("COMPLETED", [("batch", "90G", "")], 0.9, 0),
        ("COMPLETED", [("batch", "10G", ""), ("extern", "0", "")], 0.1, 14.4),
        ("NODE_FAIL", [("batch", "1G", "1"), ("0", "", "2")], None, None),
        ("RUNNING", [("0", "1G", "2")], None, None),
        ("OUT_OF_MEMORY", [("0", "1G", "2")], None, None),
    ],
)
def test_memory_is_wasted_only_if_the_steps_show_it(state, steps, efficiency, wasted):
    given = {"AllocTRES": "gres/gpu=16,mem=200G,node=2", "NodeList": "n[01-02]"}
    rows = [f"{HEADER}|NTasks", job(1, State=state, **given) + "|"]
    rows += [f"{job(f'1.{name}', MaxRSS=rss, **given)}|{tasks}" for name, rss, tasks in steps]
    write("jobs.txt", "\n".join(rows))
    document = report_json("queue-wait", "--input", "jobs.txt")
    assert document["partitions"][0]["wasted_gpu_hours_estimate"] == wasted
    assert any("Memory use is unknown" in each for each in document["notes"]) == (wasted is None)
    (row,) = report_json("gpu-waste", "--input", "jobs.txt")["jobs"]
    rows = reports.read_sacct_tsv("jobs.txt")
    assert row["mem_efficiency"] == rows[0].mem_efficiency == efficiency
    summary = reports.queue_wait_summary(rows)["partitions"]["gpu"]
    assert summary["wasted_gpu_hours_estimate"] == wasted


@pytest.mark.parametrize("tres", ["", "billing=2+", "gres/gpu=many", "gres/gpu:a100=many"])
def test_a_job_whose_gpus_are_unknown_still_counts_and_has_not_none(tres):
    write("jobs.txt", export(job(1, AllocTRES=tres)))
    document = report_json("sacct", "--input", "jobs.txt")
    (row,) = document["partitions"]
    assert (row["jobs"], row["total_wall_h"], row["total_gpu_hours"]) == (1, 1, None)
    assert "does not tell the GPUs of 1 job" in document["notes"][0]
    assert "N/A GPU-hours" in report("queue-wait", "--input", "jobs.txt", "--all-jobs").stdout
    assert "Total GPU-hours: N/A" in report("gpu-waste", "--input", "jobs.txt").stdout


def reruns(good, bad):
    first = [attempt(["n1"], "u1", Cause.NETWORK, hours=100) for _ in range(2)]
    failed = attempt(["n2"], "u1", Cause.NETWORK, **bad)
    messages = [
        *told(first),
        *restarted(first[0][1], attempt(["n2"], "u1", **good), Result.RECOVERED),
        *restarted(first[1][1], failed, Result.FAILED_AGAIN),
    ]
    printed = report("failures", "--state-dir", save("state", messages), "--html", "p.html").stdout
    return printed, Path("p.html").read_text()


def test_failed_reruns_without_a_gpu_wasted_their_cpu_hours():
    for text in reruns({"hours": 0.25}, {"hours": 10, "gpus": None}):
        assert "did 1.0 GPU-hours of work and wasted 320 CPU-hours" in text
        assert "Restarts did not pay off" in text


def test_reruns_of_a_moment_do_not_show_that_restarts_failed_to_pay():
    brief = {"cpus": 1, "gpus": None}
    for text in reruns({"elapsed_s": 0, **brief}, {"elapsed_s": 1, **brief}):
        assert "too short to tell whether restarts paid off" in text
        assert "did <0.01 CPU-hours of work and wasted <0.01 CPU" in text.replace("&lt;", "<")


def test_reruns_of_unknown_length_do_not_show_that_restarts_failed_to_pay():
    for text in reruns({"elapsed_s": None}, {}):
        assert "Too few hours are known" in text
        assert "did an unknown number of hours of work" in text


def test_a_cluster_that_lists_no_gpus_has_unknown_gpu_hours_beside_one_that_does():
    lsf = attempt(["n1"], "u2", Cause.HANG, gpus=None, scheduler=Scheduler.LSF)
    save("state", told([attempt(["n1"], "u1", Cause.HANG), lsf]))
    document = report_json("failures", "--state-dir", "state", "--html", "p.html")
    assert [each["lost"]["gpu_hours"] for each in document["by_user"]] == [4, None]
    assert "lack lsf/demo" in document["notes"][0]
    assert '<td class="number">0</td>' not in Path("p.html").read_text()


def test_a_resized_job_lost_the_hours_of_each_size():
    log = INPUTS / "jobcomp-resized" / "x.log"
    lost = json.loads(finishd("report", "failures", "--timezone", "UTC", str(log), "--json").stdout)
    assert lost["lost"]["cpu_hours"] == 322.4
    assert 80 <= lost["lost"]["gpu_hours"] <= 80.8


@pytest.mark.parametrize(
    ("case", "column", "hours"),
    [("condor-gpus-average", "gpu_hours", 20), ("condor-lost-node-024", "cpu_hours", 40)],
)
def test_htcondors_lost_hours_are_counted(case, column, hours):
    report("failures", "--timezone", "UTC", INPUTS / case / "x.log", "--out", "lost.csv")
    assert float(csv_rows("lost.csv")[0][column]) == hours

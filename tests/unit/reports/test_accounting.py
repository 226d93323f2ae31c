import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finishd.errors import FinishdError, InputError
from finishd.reports import GpuSnapshot, SacctRow, gpu_waste_report
from tests.support.exports import (
    EXAMPLE,
    EXAMPLE_SAMPLES,
    at,
    csv_rows,
    export,
    job,
    report,
    report_json,
    samples,
    write,
)


def waste(text, gpu_log=None, *options):
    options += ("--gpu-log", write("gpus.csv", gpu_log)) if gpu_log else ()
    return report_json("gpu-waste", "--input", write("jobs.txt", text), *options)


def column(document, name):
    return [row[name] for row in document["jobs"]]


def waits(text, *options):
    return report_json("queue-wait", "--input", write("jobs.txt", text), *options)


def without_times(text):
    return "".join(line.rsplit("|", 3)[0] + "\n" for line in text.splitlines())


def test_the_example_sums_up_by_partition():
    printed = report("sacct", "--input", write("jobs.txt", EXAMPLE)).stdout
    assert Path("results/summary.csv").read_text() == (
        "partition,jobs,total_wall_h,avg_wall_min,completed_pct,total_gpu_hours,gpu_nodes\n"
        "gpu,4,29.0,435.0,0.25,425.0,4\n"
    )
    assert printed.splitlines()[3].split() == [
        "gpu",
        "4",
        "29.0000",
        "435.0000",
        "0.2500",
        "425.0000",
        "4",
    ]


def test_the_example_is_judged_by_node_and_time():
    printed = report(
        "gpu-waste",
        "--input",
        write("jobs.txt", EXAMPLE),
        "--gpu-log",
        write("gpus.csv", EXAMPLE_SAMPLES),
    ).stdout
    assert Path("results/gpu_waste.csv").read_text() == (
        "job_id,job_name,alloc_gpus,elapsed_h,gpu_hours,avg_util_pct,peak_util_pct,idle_gpus,mem_efficiency,verdict,"
        "idle_gpu_hours,samples,shared_samples,matched_by\n"
        "1,pretrain,16,26.0,416.0,95.0,95.0,0,0.2,MEM_OVERALLOC,0.0,2,0,node_and_time\n"
        "2,tune,4,2.0,8.0,1.0,1.0,1,N/A,IDLE_WASTE,2.0,2,0,node_and_time\n"
        "3,eval,1,1.0,1.0,N/A,N/A,N/A,N/A,UNKNOWN,N/A,0,0,N/A\n"
    )
    assert "Total GPU-hours: 425.00, of which 2.00 measured idle" in printed
    assert ["UNKNOWN", "1"] in [line.split() for line in printed.splitlines()]


def test_the_example_has_real_waits_and_counts_every_kind_of_failure():
    options = "--gpu-log", write("gpus.csv", EXAMPLE_SAMPLES), "--out", "deep/waits.csv"
    report("queue-wait", "--input", write("jobs.txt", EXAMPLE), *options)
    assert Path("deep/waits.csv").read_text() == (
        "partition,jobs,gpu_hours,avg_gpus_per_job,failed_jobs,mem_overalloc_jobs,wasted_gpu_hours_estimate,"
        "avg_wait_min,median_wait_min,p95_wait_min,max_wait_min,started_jobs,idle_gpu_hours\n"
        "gpu,3,425.0,7.0,2,1,332.8,30.0,30.0,57.0,60.0,3,2.0\n"
    )


@pytest.mark.parametrize(
    ("tres", "gpus"),
    [
        ("gres/gpu:a100=4,gres/gpu=4", 4),
        ("gres/gpu:a100=2,gres/gpu:h100=3", 5),
        ("gres/gpumem=80G,gres/gpuutil=90,gres/gpu=2", 2),
        ("cpu=1,gres/gpumem=80", 0),
    ],
)
def test_gpus_are_counted_once(tres, gpus):
    assert waste(export(job(1, AllocTRES=tres)))["total_gpu_hours"] == gpus


@pytest.mark.parametrize(
    "state",
    [
        "FAILED",
        "TIMEOUT",
        "CANCELLED by 0",
        "CANCELLED+",
        "OUT_OF_MEMORY",
        "NODE_FAIL",
        "BOOT_FAIL",
        "DEADLINE",
    ],
)
def test_a_failure_is_known_by_its_first_word(state):
    text = export(job(1, State=state), job(2, State="PREEMPTED"), job(3, State="RUNNING"))
    assert waits(text)["partitions"][0]["failed_jobs"] == 1


def test_partitions_are_sorted_and_a_blank_one_is_unknown():
    text = export(
        job(1, Partition="zeta"), job(2, Partition=""), job(3, Partition="cpu", AllocTRES="cpu=1")
    )
    rows = report_json("sacct", "--input", write("jobs.txt", text))["partitions"]
    assert [(row["partition"], row["gpu_nodes"]) for row in rows] == [
        ("cpu", 0),
        ("unknown", 1),
        ("zeta", 1),
    ]


def test_a_job_without_samples_is_unknown_and_never_waste():
    document = waste(EXAMPLE)
    assert column(document, "verdict") == ["UNKNOWN"] * 3
    assert column(document, "avg_util_pct") == column(document, "idle_gpus") == [None] * 3
    assert document["idle_gpu_hours"] is None


@pytest.mark.parametrize(
    ("used", "rss", "options", "verdict"),
    [
        (80, "4G", (), "EFFICIENT"),
        (80, "", (), "EFFICIENT"),
        (80, "3G", (), "MEM_OVERALLOC"),
        (79.99, "3G", (), "UNDERUTILIZED"),
        (20, "3G", (), "UNDERUTILIZED"),
        (19.99, "3G", (), "IDLE_WASTE"),
        (10, "3G", ("--idle-threshold", 5), "UNDERUTILIZED"),
    ],
)
def test_the_verdict_follows_the_mean_utilization(used, rss, options, verdict):
    text = export(job(1), job("1.0", MaxRSS=rss))
    assert column(waste(text, samples(("10:30", "n01", 0, used)), *options), "verdict") == [verdict]


@pytest.mark.parametrize(
    ("cells", "efficiency"),
    [
        ({"ReqMem": "4Gc"}, 0.5),
        ({"ReqMem": "64Gn", "AllocTRES": "gres/gpu=1,node=2"}, 0.125),
        ({"ReqMem": "32Gn", "AllocTRES": "gres/gpu=1", "NodeList": "n[01-04]"}, 0.25),
        ({"ReqMem": "4Gc", "AllocTRES": "gres/gpu=1,mem=80G"}, 0.1),
        ({"ReqMem": "1G"}, 1),
        ({"ReqMem": "0?"}, None),
        ({"ReqMem": "0n"}, None),
    ],
)
def test_memory_is_the_largest_step_over_the_request(cells, efficiency):
    steps = job("1.batch", MaxRSS="512K"), job("1.0", MaxRSS="8388608K"), job("1.1", MaxRSS="1.50G")
    assert column(waste(export(job(1, **cells), *steps)), "mem_efficiency") == [efficiency]


def test_each_attempt_gets_its_own_steps_and_sorted_steps_find_their_job():
    text = export(
        job("2.0", MaxRSS="6G"),
        job(1, State="NODE_FAIL"),
        job("1.0", MaxRSS="2G"),
        job(2),
        job(1, Submit="11:00", Start="12:00", End="13:00"),
        job("1.0", MaxRSS="4G"),
    )
    assert column(waste(text), "mem_efficiency") == [0.25, 0.75, 0.5]


def test_jobs_that_follow_each_other_on_a_node_get_their_own_samples():
    text = export(job(1), job(2, Start="11:00", End="Unknown", State="RUNNING"))
    used = {"09:59": 50, "10:00": 90, "10:59": 100, "11:00": 2, "11:59": 4, "12:30": 50}
    document = waste(
        text, samples(*((time, "n01.example.org", 0, each) for time, each in used.items()))
    )
    assert column(document, "avg_util_pct") == [95, 3]
    assert column(document, "peak_util_pct") == [100, 4]


def test_idle_gpus_are_those_whose_own_mean_is_low():
    text = export(job(1, AllocTRES="gres/gpu=3"))
    used = [(0, 100), (0, 0), (1, 0), (1, 10), (2, 100), (2, 100)]
    row = waste(text, samples(*(("10:30", "n01", gpu, each) for gpu, each in used)))["jobs"][0]
    assert (row["idle_gpus"], row["idle_gpu_hours"]) == (1, 1.5)


def test_samples_of_a_shared_node_are_given_to_nobody():
    text = export(job(1, Start="08:00"), job(2), job(3, AllocTRES="cpu=1", Start="08:00"))
    document = waste(
        text, samples(("08:30", "n01", 0, 90), ("09:30", "n01", 0, 90), ("10:30", "n01", 0, 0))
    )
    assert column(document, "verdict") == ["EFFICIENT", "UNKNOWN"]
    assert column(document, "shared_samples") == [1, 1]
    assert "2 jobs shared a node" in document["notes"][-1]


def test_a_moment_alone_on_a_shared_node_does_not_condemn_a_job():
    text = export(job(1, Start="09:59"), job(2))
    document = waste(
        text, samples(("09:59", "n01", 0, 0), ("10:20", "n01", 0, 99), ("10:40", "n01", 0, 99))
    )
    assert column(document, "verdict") == ["UNKNOWN", "UNKNOWN"]


def test_gpus_that_a_job_did_not_hold_do_not_count_against_it():
    document = waste(
        export(job(1)), samples(*(("10:30", "n01", gpu, 97 * (gpu == 5)) for gpu in range(8)))
    )
    assert column(document, "verdict") == ["EFFICIENT"]
    assert "held fewer GPUs than were sampled" in document["notes"][-1]


def test_without_times_samples_go_by_node_and_the_report_says_so():
    document = waste(without_times(EXAMPLE), EXAMPLE_SAMPLES + samples(("04:00", "n02", 0, 50)))
    assert column(document, "avg_util_pct") == [95, 1, None]
    assert column(document, "matched_by") == ["node", "node", None]
    assert "by node alone" in document["notes"][0]


def test_seconds_since_a_job_began_need_the_job_named_if_others_used_the_node():
    text, log = (
        export(job(1), job(2, Start="11:00", End="12:00")),
        samples((0, "n01", 0, 90), (60, "n01", 0, 80)),
    )
    assert column(waste(text, log), "verdict") == ["UNKNOWN", "UNKNOWN"]
    assert column(waste(text, log, "--job", 2), "avg_util_pct") == [85]


def test_local_times_are_read_in_the_named_zone():
    log = samples(("09:30", "n01", 0, 90))
    assert "--timezone" in waste(export(job(1)), log)["notes"][-1]
    assert column(waste(export(job(1)), log, "--timezone", "Europe/Berlin"), "avg_util_pct") == [90]


@pytest.mark.parametrize(
    ("submit", "start", "minutes"),
    [
        ("2026-03-29T01:30:00", "2026-03-29T03:30:00", 60),
        ("2026-10-25T02:50:00", "2026-10-25T02:10:00", 20),
    ],
)
def test_a_wait_across_a_change_of_the_clocks_has_its_real_length(submit, start, minutes):
    document = waits(
        export(job(1, Submit=submit, Start=start, End="Unknown")), "--timezone", "Europe/Berlin"
    )
    assert document["partitions"][0]["avg_wait_min"] == minutes


def test_waits_are_unknown_without_their_columns_and_the_report_says_so():
    document = waits(without_times(EXAMPLE))
    assert document["partitions"][0]["median_wait_min"] is None
    assert "no Submit and Start" in document["notes"][0]
    assert "sacct --" in document["notes"][0]


def test_jobs_without_gpus_are_counted_on_request_and_unstarted_ones_never_wait():
    text = export(
        job(1),
        job(2, AllocTRES="cpu=1", Submit="07:00"),
        job(3, AllocTRES="", NodeList="None assigned"),
    )
    assert waits(text)["partitions"][0]["avg_wait_min"] == 60
    assert waits(text, "--all-jobs")["partitions"][0]["avg_wait_min"] == 120


@pytest.mark.parametrize("name", ["=1+1", "+SUM(A1)", "-2+3", "@cmd"])
def test_a_name_like_a_formula_stays_text_in_csv_and_whole_in_json(name):
    assert column(waste(export(job(1, JobName=name))), "job_name") == [name]
    assert csv_rows("results/gpu_waste.csv")[0]["job_name"] == f"'{name}"


def test_a_name_cannot_drive_the_terminal():
    write("jobs.txt", export(job(1, JobName="\x1b[2J[red]a\x9b\nb")))
    assert r"\x1b[2J[red]a\x9b\nb" in report("gpu-waste", "--input", "jobs.txt").stdout
    assert "\x9b" not in report("gpu-waste", "--input", "jobs.txt", "--json").stdout


def test_of_many_jobs_the_most_wasteful_are_printed_and_all_are_written():
    write("jobs.txt", EXAMPLE)
    printed = report(
        "gpu-waste",
        "--input",
        "jobs.txt",
        "--gpu-log",
        write("gpus.csv", EXAMPLE_SAMPLES),
        "--top",
        1,
        "--out",
        "all.json",
    ).stdout
    assert "tune" in printed
    assert "pretrain" not in printed
    assert len(json.loads(Path("all.json").read_text())["jobs"]) == 3


@pytest.mark.parametrize("command", ["sacct", "gpu-waste", "queue-wait"])
def test_an_export_without_jobs_gives_an_empty_report(command):
    assert (
        "(none)"
        in report(command, "--input", write("jobs.txt", export()), "--out", "out.csv").stdout
    )
    assert csv_rows("out.csv") == []


def test_an_input_is_never_overwritten():
    assert (
        "is an input"
        in report(
            "sacct", "--input", write("jobs.txt", EXAMPLE), "--out", "jobs.txt", status=2
        ).stderr
    )
    assert Path("jobs.txt").read_text() == EXAMPLE


def test_a_missing_input_and_an_unwritable_output_are_named():
    with pytest.raises(InputError, match=r"cannot read absent\.txt"):
        report("sacct", "--input", "absent.txt")
    with pytest.raises(FinishdError, match=r"cannot write jobs\.txt/out"):
        report("sacct", "--input", write("jobs.txt", EXAMPLE), "--out", "jobs.txt/out")


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(["n1", "n2", "n[1-2]"]), st.integers(0, 9), st.integers(0, 5)),
        min_size=1,
        max_size=5,
    ),
    st.lists(st.tuples(st.sampled_from(["n1", "n2", "n3"]), st.integers(0, 15)), max_size=12),
)
def test_matching_agrees_with_trying_every_job_on_every_sample(spans, points):
    noon = at("12:00")
    rows = [
        SacctRow(
            str(n),
            "",
            "gpu",
            "COMPLETED",
            long,
            1,
            8,
            None,
            None,
            nodes,
            noon,
            noon + start,
            noon + start + long,
        )
        for n, (nodes, start, long) in enumerate(spans)
    ]
    snapshots = [
        GpuSnapshot(noon + time, node, 0, 50, None, None, None, None) for node, time in points
    ]
    claims = [
        [
            n
            for n, (nodes, start, long) in enumerate(spans)
            if node[1] in nodes and start <= time < start + long
        ]
        for node, time in points
    ]
    assert [(each.samples, each.shared_samples) for each in gpu_waste_report(rows, snapshots)] == [
        (claims.count([n]), sum(n in jobs and len(jobs) > 1 for jobs in claims))
        for n in range(len(spans))
    ]

import pytest

from finishd import reports
from tests.support.exports import EXAMPLE, EXAMPLE_SAMPLES, at, job, report_json, write


def test_the_functions_give_the_examples_values():
    rows = reports.read_sacct_tsv(write("jobs.tsv", EXAMPLE.replace("|", "\t")))
    snapshots = reports.read_gpu_snapshots(write("gpus.csv", EXAMPLE_SAMPLES))
    assert rows[0] == reports.SacctRow(
        "1",
        "pretrain",
        "gpu",
        "COMPLETED",
        93600,
        64,
        16,
        100,
        10,
        "n[01-02]",
        at("00:00"),
        at("01:00"),
        at("03:00") + 86400,
    )
    assert [(row.gpu_hours, row.mem_efficiency) for row in rows] == [
        (416, 0.2),
        (8, None),
        (1, None),
        (0, None),
    ]
    assert snapshots[0] == reports.GpuSnapshot(at("02:00"), "n01", 0, 95, 61, 250.5, 40960, 81559)
    judged = reports.gpu_waste_report(rows, snapshots, idle_threshold_pct=20.0)
    assert [
        (each.gpu_hours_allocated, each.avg_util_pct, each.idle_gpu_count, each.verdict)
        for each in judged
    ] == [
        (416, 95, 0, "MEM_OVERALLOC"),
        (8, 1, 1, "IDLE_WASTE"),
        (1, None, None, "UNKNOWN"),
    ]
    assert (
        reports.summarize_by_partition(rows)
        == report_json("sacct", "--input", "jobs.tsv")["partitions"]
    )
    summary = reports.queue_wait_summary(rows)
    assert (summary["gpu_jobs"], summary["total_gpu_hours"]) == (3, 425)
    assert summary["partitions"]["gpu"].items() >= {"failed_jobs": 2, "median_wait_min": 30}.items()


def test_records_that_a_caller_makes_work_too():
    row = reports.SacctRow("1", "a", "gpu", "COMPLETED", 3600.0, 8, 2, 64.0, 0.0, "n1")
    snapshots = [
        reports.GpuSnapshot(0, "n1", 0, 90, 60, 300, 1, 2),
        reports.GpuSnapshot(10, "n1", 0, 80.5, 60, 300, 1, 2),
    ]
    (judged,) = reports.gpu_waste_report([row], snapshots)
    assert (judged.avg_util_pct, judged.mem_efficiency, judged.verdict) == (85.2, None, "EFFICIENT")


def test_no_rows_give_empty_results():
    assert reports.summarize_by_partition([]) == reports.gpu_waste_report([], []) == []
    assert reports.queue_wait_summary([]) == {
        "gpu_jobs": 0,
        "total_gpu_hours": 0.0,
        "partitions": {},
    }


def test_without_alloctres_gpus_are_unknown_and_not_zero():
    rows = reports.read_sacct_tsv(
        write("jobs.tsv", "JobID\tPartition\tState\tElapsed\n1\tgpu\tCOMPLETED\t01:00\n")
    )
    assert rows[0].alloc_gpus is None
    assert (
        reports.summarize_by_partition(rows)[0].items()
        >= {"total_gpu_hours": None, "gpu_nodes": None}.items()
    )


def test_unread_rows_cause_a_warning_that_names_them():
    with pytest.warns(UserWarning, match="line 7: Elapsed is 'soon'") as caught:
        assert len(reports.read_sacct_tsv(write("jobs.txt", EXAMPLE + job(5, Elapsed="soon")))) == 4
    assert caught[0].filename == __file__


def test_a_missing_file_raises_what_callers_catch():
    with pytest.raises(FileNotFoundError):
        reports.read_sacct_tsv("absent.tsv")

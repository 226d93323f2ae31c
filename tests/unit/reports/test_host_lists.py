import pytest

from finishd.errors import InputError
from finishd.reports import nodes
from tests.support.exports import csv_rows, export, job, report, report_json, samples, write


@pytest.mark.parametrize("batch_rows", [1, 5, nodes.BATCH_ROWS])
def test_the_figures_do_not_depend_on_how_host_lists_are_batched(monkeypatch, batch_rows):
    monkeypatch.setattr(nodes, "BATCH_ROWS", batch_rows)
    wide = {"AllocTRES": "gres/gpu=4", "ReqMem": "4Gn", "MaxRSS": "1G"}
    lists = ["n[01-04]", "n[03-06]", "N[07-08]"]
    write("jobs.txt", export(*(job(i, NodeList=each, **wide) for i, each in enumerate(lists, 1))))
    used = [("n01", 90), ("n06.example.org", 50), ("n08", 5)]
    write("gpus.csv", samples(*(("10:30", node, 0, pct) for node, pct in used)))

    report("sacct", "--input", "jobs.txt")
    report("gpu-waste", "--input", "jobs.txt", "--gpu-log", "gpus.csv")

    assert csv_rows("results/summary.csv")[0]["gpu_nodes"] == "8"
    assert [
        (row["avg_util_pct"], row["mem_efficiency"]) for row in csv_rows("results/gpu_waste.csv")
    ] == [("90.0", "0.25"), ("50.0", "0.25"), ("5.0", "0.25")]


def test_an_endless_host_list_is_named_and_its_job_still_counts():
    write("jobs.txt", export(job(1), job(2, NodeList="n[1-999999999]")))
    assert (
        "more than 100,000 names"
        in report_json("sacct", "--input", "jobs.txt")["unread"][0]["reason"]
    )
    [row] = csv_rows("results/summary.csv")
    assert (row["jobs"], row["gpu_nodes"]) == ("2", "1")


def test_an_export_with_more_nodes_than_any_cluster_is_refused(monkeypatch):
    monkeypatch.setattr(nodes, "MAX_NODES", 1000)
    write("jobs.txt", export(*(job(i, NodeList=f"r{i}n[1-400]") for i in (1, 2, 3))))
    with pytest.raises(InputError, match="more than 1,000 different nodes"):
        report("sacct", "--input", "jobs.txt")

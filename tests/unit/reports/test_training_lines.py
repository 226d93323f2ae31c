"""Throughput, timers and checkpoints are read in each form that the frameworks print."""

import json
from pathlib import Path

import pytest

from tests.support.commands import finishd
from tests.support.exports import report_json, write

INPUTS = Path(__file__).with_name("inputs")


def line(number):
    return f" iteration {number}/ 100 | elapsed time per iteration (ms): 1000.0 | lm loss: 2.5 |\n"


def step(tflops):
    return f"Step Time : 1.00s GPU utilization: {tflops}MODEL_TFLOP/s/GPU\n"


def effective(tflops):
    return f"Effective Tera Flops per GPU: {tflops} and total parameters 52.005 B\n"


def summary(text, *options):
    document = report_json("megatron", write("x.log", text), *(options or ("--skip", 0)))
    return document["runs"][0] | {"notes": document["notes"]}


def analyzed(case):
    done = finishd("analyze", "--no-llm", "--json", str(INPUTS / case / "x.log"))
    return json.loads(done.stdout)["verdict"]


def test_a_killed_bridge_run_keeps_its_throughput():
    text = (INPUTS / "bridge-unequal-lines/x.log").read_text()
    assert summary(text)["tflops_per_gpu"]["avg"] == 600
    assert analyzed("bridge-unequal-lines")["progress"]["tflops_per_gpu"] == 600


@pytest.mark.parametrize("rule", [("--skip", 1), ("--last", 2)])
@pytest.mark.parametrize(
    "record",
    [
        lambda number, tflops: step(tflops) + line(number),
        lambda number, tflops: line(number) + step(tflops),
        lambda number, tflops: line(number) + effective(tflops),
    ],
)
def test_throughput_on_lines_of_its_own_loses_each_warm_up(record, rule):
    attempt = record(1, 5) + record(2, 600) + record(3, 600)
    found = summary(attempt + attempt + line(4), *rule)
    assert (found["tflops_per_gpu"]["avg"], found["restarts"]) == (600, 1)


def test_throughput_that_few_records_have_says_so():
    found = summary(line(1) + effective(41.83) + line(2) + line(3))
    assert found["tflops_per_gpu"]["avg"] == 41.83
    assert "TFLOP/s for only 1 of the 3 records" in found["notes"][0]


def test_a_timer_with_only_its_maximum_has_no_minimum():
    found = summary((INPUTS / "megatron-timer-max/x.log").read_text())
    assert found["checkpoints"] == [{"kind": "save", "min_ms": None, "max_ms": 1300.75}]
    assert Path("report.csv").read_text().splitlines()[1] == "save,,1300.75"


def test_timers_of_every_rank_and_of_old_versions_are_read():
    ranks = "".join(f"3:      rank {rank:2}: {ms}\n" for rank, ms in enumerate([20.5, 10.5, 30.5]))
    text = f"time (ms) | load-checkpoint: 7.25\n{line(1)}3:   save-checkpoint:\n{ranks}"
    found = summary(text + "3:   optimizer:\n3:      rank  0: 999.00\n")
    assert [tuple(each.values()) for each in found["checkpoints"]] == [
        ("save", 10.5, 30.5),
        ("load", None, 7.25),
    ]


def test_torchtitans_checkpoint_is_of_the_step_above_it():
    verdict = analyzed("torchtitan-checkpoint")
    assert (verdict["resumable"], verdict["progress"]["last_checkpoint"]) == (True, 10)

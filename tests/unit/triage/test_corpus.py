"""The score on public failure logs, and on the output of real Slurm jobs."""

import json

import pytest

from benchmarks.score_verdicts import misses, read_labels, score, totals
from tests.support import labs
from tests.support.joblogs import BUG, ECC, OOM, analysis_of, iterations, saved, text


@pytest.mark.parametrize("name", ["failures", "runs"])
def test_rules_alone_settle_the_labelled_logs(name):
    judged = score(labs.corpus(name))
    assert [each.label.file for each in judged if each.wrong_restart or each.wrong_rank] == []
    assert sum(each.right_action for each in judged) >= 0.98 * len(judged)
    assert sum(each.fair_cause for each in judged) >= 0.95 * len(judged)


def test_the_score_counts_an_unknown_as_a_miss_and_names_each_miss(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    labels = []
    for name, (line, more) in {
        "right": (BUG, {}),
        "fair": (OOM, {"also_ok": ["gpu_oom"]}),
        "restarted": (f"[rank3]: {ECC}", {"rank": None}),
        "silent": ("hello", {"rank": 2}),
        "left_out": ("hello", {"decidable": False}),
    }.items():
        (logs / name).write_bytes(text(line))
        labels.append(json.dumps({"file": name, "action": "stop", "category": "user_code"} | more))
    (tmp_path / "labels.jsonl").write_bytes(text(labels))
    judged = score(tmp_path / "labels.jsonl", logs)
    assert [*misses(judged), *totals(judged)] == [
        "restarted: restart gpu_hardware by cuda.ecc_uncorrectable, labelled stop user_code",
        "restarted: rank 3, labelled None",
        "silent: unknown unknown by no rule, labelled stop user_code",
        "silent: rank None, labelled 2",
        "Right actions   2 of 4 (50.0%)",
        "Exact causes    1 of 4 (25.0%)",
        "Fair causes     2 of 4 (50.0%)",
        "Wrong restarts  1 of 4 (25.0%)",
        "Ranks found     0 of 1 (0.0%)",
        "Innocent ranks  1 of 2 (50.0%)",
    ]


def test_each_keeps_its_verdict_after_5_mb_of_healthy_output():
    healthy = text(iterations(1, 24_000), saved(24_000))
    assert len(healthy) > 5e6
    folder = labs.corpus("failures")
    for label in read_labels(folder):
        log = (folder / label.file).read_bytes()
        alone, after = analysis_of(log).verdict, analysis_of(healthy + log).verdict
        assert (after.cause, after.rule) == (alone.cause, alone.rule), label.file
        assert after.evidence[0].line == alone.evidence[0].line + 24_001


def test_real_slurm_output_is_understood():
    expected = {
        "time_limit": ["4101.0.out"],
        "environment": ["4104.0.out"],
        "user_code": ["4112.0.out", "4114.0.out", "4115.0.out", "4116.0.err"],
        "host_oom": ["4119.0.out", "4120.0.out"],
        "requeued": ["4133.0.out", "4142.0.out"],
        "cancelled": ["4135.0.out", "4136.0.out", "4141.0.out"],
        "step_cancelled": ["4139.0.out"],
        "preempted": ["4160.0.out", "4167.0.out"],
        "node_failure": ["4161.0.out", "4170.0.out"],
        "unknown": ["4155.0.out", "4160.1.out", "4170.1.out"],
    }
    folder = labs.corpus("slurm/out")
    for cause, names in expected.items():
        for name in names:
            assert analysis_of((folder / name).read_bytes()).verdict.cause == cause, name

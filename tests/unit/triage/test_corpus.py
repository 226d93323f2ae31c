"""The score on public failure logs, and on the output of real Slurm jobs."""

import json

from benchmarks.score_verdicts import read_labels, report, score
from tests.support import labs
from tests.support.joblogs import BUG, ECC, analysis_of, iterations, saved, text


def test_rules_alone_settle_the_public_failures():
    result = score(labs.corpus("failures"))
    assert result.wrong_restarts == []
    assert result.right_actions >= 0.97 * len(result.judged)
    assert result.right_causes >= 0.93 * len(result.judged)


def test_the_score_counts_an_unknown_as_a_miss_and_names_each_miss(tmp_path):
    labels = []
    for name, line in {"right": BUG, "restarted": ECC, "silent": "hello"}.items():
        (tmp_path / name).write_bytes(text(line))
        labels.append(json.dumps({"file": name, "action": "stop", "category": "user_code"}))
    (tmp_path / "labels.jsonl").write_bytes(text(labels))
    assert list(report(score(tmp_path))) == [
        "restarted: restart gpu_hardware by cuda.ecc_uncorrectable, labelled stop user_code",
        "silent: unknown unknown by no rule, labelled stop user_code",
        "Right actions   1 of 3 (33%)",
        "Right causes    1 of 3 (33%)",
        "Wrong restarts  1 of 3 (33%)",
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

"""`benchmarks.changed_verdicts` shows what a change does to verdicts, and nothing else."""

import shutil
import subprocess
import sys

import pytest

from benchmarks.changed_verdicts import ROOT, changes
from benchmarks.sample_logs import sample_logs

RULE = """
[[rule]]
id = "chiller.tripped"
pattern = 'the chiller tripped'
cause = "{cause}"
matches = ["the chiller tripped"]
"""


def write_rule(project, cause):
    (library,) = {path.parent for path in project.glob("daemon/**/library/*.toml")}
    (library / "chiller.toml").write_text(RULE.format(cause=cause))


def compare(project, *args):
    command = [sys.executable, "-m", "benchmarks.changed_verdicts", *args]
    return subprocess.run(command, cwd=project, capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    """A repository of finishd with one more rule, and one log."""
    project = tmp_path / "project"
    for name in ("daemon", "parsers", "benchmarks"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", project)
    write_rule(project, "node_failure")
    (project / "tests/verdicts").mkdir(parents=True)
    (project / "tests/verdicts/bug.log").write_text("KeyError: 'label'\n")
    git = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.org"]
    for args in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Start"]):
        subprocess.run([*git, *args], cwd=project, check=True, capture_output=True)
    return project


def test_only_the_logs_that_a_change_touches_are_listed(project):
    write_rule(project, "environment")
    untouched = compare(project)
    assert (untouched.returncode, untouched.stdout) == (0, "0 of 1 logs differ from HEAD.\n")

    (project / "more").mkdir()
    (project / "more/job.out").write_text("the chiller tripped\n")
    touched = compare(project, "more")
    assert touched.returncode == 1
    assert 'job.out\n  cycles[0].verdict.action: "restart" -> "stop"\n' in touched.stdout
    assert touched.stdout.endswith("1 of 2 logs differ from HEAD.\n")


def test_a_rule_that_no_log_shows_is_compared_on_its_samples(project):
    write_rule(project, "environment")
    result = compare(project, "--samples", "--mixes", "20")
    assert result.returncode == 1
    assert "| the chiller tripped\n" in result.stdout


@pytest.mark.parametrize("args", [["no-such-revision"], ["HEAD", "no-such-folder"]])
def test_a_comparison_that_cannot_be_made_does_not_pass(project, args):
    result = compare(project, *args)
    assert (result.returncode, result.stdout) == (2, "")
    assert args[-1] in result.stderr


def test_earlier_cycles_and_the_fields_of_nvrx_are_compared_too():
    def result(first_rank=1, action="STOP"):
        cycles = [{"verdict": {"rank": first_rank}}, {"verdict": {"rank": 3}}]
        return {"cycles": cycles, "recommendation": {"action": action}}

    assert changes(result(), result(first_rank=None)) == ["cycles[0].verdict.rank: 1 -> null"]
    assert changes(result(), result(action="X")) == ['recommendation.action: "STOP" -> "X"']


def test_a_seed_gives_the_same_logs_in_whatever_order_the_rules_come():
    rules = [{"role": "cause", "matches": ["b", "a"]}, {"role": "symptom", "matches": ["c"]}]
    logs = list(sample_logs(rules, 50, seed=1))
    assert logs[:3] == ["a\n", "b\n", "c\n"]
    assert logs == list(sample_logs(rules[::-1], 50, seed=1))
    assert logs != list(sample_logs(rules, 50, seed=2))

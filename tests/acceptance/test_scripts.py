"""`analyze --exit-code`, and the Python API."""

import pytest

import finishd as api
from finishd.errors import ConfigError, InputError
from tests.acceptance.restart.harness import BUG as RAISES
from tests.acceptance.restart.harness import submit
from tests.support.commands import finishd
from tests.support.endings import BUG, ECC, RIDDLE

LOGS = {
    "done": "[after training is done] datetime: 2026-03-01 10:00:00",
    "ecc": ECC,
    "bug": BUG,
    "odd": RIDDLE,
}


@pytest.fixture
def logs(tmp_path, monkeypatch):
    for name, text in LOGS.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("names", "status"),
    [
        ("done", 0),
        ("ecc", 10),
        ("bug", 11),
        ("odd", 12),
        ("odd ecc", 10),
        ("ecc bug", 11),
        ("ecc gone", 1),
    ],
)
def test_each_action_has_its_exit_status(logs, names, status):
    assert finishd("analyze", "--exit-code", *names.split(), status=None).returncode == status


def test_analyze_gives_a_verdict_and_notices_a_new_rule(logs):
    verdict = api.analyze("ecc")
    assert isinstance(verdict, api.Verdict)
    assert (verdict.action, verdict.cause) == (api.Action.RESTART, "gpu_hardware")
    (rules := logs / "rules").mkdir()
    assert api.analyze(logs / "odd", rules_dir=rules).cause is api.Cause.UNKNOWN
    (rules / "a.toml").write_text('[[rule]]\nid = "a.b"\npattern = "inside out"\ncause = "data"\n')
    assert api.analyze(logs / "odd", rules_dir=rules).cause is api.Cause.DATA
    with pytest.raises(InputError, match="gone"):
        api.analyze("gone")


def test_why_gives_an_answer(slurm, monkeypatch):
    for name, value in slurm.env.items():
        monkeypatch.setenv(name, value)
    job = submit(slurm, RAISES, "--array=1-2")
    job.wait_for("FAILED")
    answer = api.why(int(job.id), scheduler="slurm")
    assert (answer.status, answer.verdict.cause, len(answer.tasks)) == ("array", "user_code", 2)
    with pytest.raises(InputError, match="no job"):
        api.why(4000000, scheduler="slurm")
    with pytest.raises(ConfigError):
        api.why(1, scheduler="pbs")

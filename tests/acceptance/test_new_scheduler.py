"""A copy of finishd gets the folder `toy/` and one line, and every command knows the scheduler."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.commands import finishd, json_lines
from tests.support.labs import ROOT, USER

LAST_MEMBER = '    CONDOR = "condor"\n'
TOY = """#!/bin/sh
cd "${0%/*}/.."
case $1 in
    log) echo "$PWD/toy.log" ;;
    jobs) /bin/cat toy.log ;;
    again) echo "$2 $3" >>restarted ;;
esac
"""


@pytest.fixture(scope="module")
def patched(tmp_path_factory):
    package = tmp_path_factory.mktemp("patched") / "finishd"
    shutil.copytree(ROOT / "daemon/finishd", package)
    shutil.copytree(Path(__file__).with_name("toy"), package / "schedulers/toy")
    registry = package / "model/ending.py"
    registry.write_text(
        registry.read_text().replace(LAST_MEMBER, f'{LAST_MEMBER}    TOY = "toy"\n')
    )
    return package.parent


@pytest.fixture
def log(patched, tmp_path, monkeypatch):
    command = tmp_path / "bin/toy"
    command.parent.mkdir()
    command.write_text(TOY)
    command.chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", str(patched), prepend=":")
    monkeypatch.setenv("PATH", str(command.parent))
    log, now = tmp_path / "toy.log", int(time.time())
    log.write_text(f"toy 1 {USER} {now} done\ntoy 2 {USER} {now} melted\n")
    return log


def of_kind(kind, output):
    return [each["data"] for each in json_lines(output) if each["type"] == f"finishd.job.{kind}"]


def test_run_has_its_flag_and_publishes_its_endings_with_verdicts_from_its_facts(log):
    assert "The toy's log." in finishd("run", "--help").stdout
    output = finishd("run", "--toy", log, "--once").stdout
    endings = [(each["scheduler"], each["job_id"]) for each in of_kind("finished", output)]
    assert endings == [("toy", "1"), ("toy", "2")]
    [verdict] = of_kind("verdict", output)
    assert (verdict["cause"], verdict["summary"]) == ("node_failure", "The toy melted.")
    assert len(json_lines(finishd("jobs", "--scheduler", "toy", "--json").stdout)) >= 1


def test_its_section_and_variables_are_read_and_its_job_is_restarted(log, tmp_path):
    config = tmp_path / "finishd.toml"
    config.write_text('[toy]\nshelf = "low"\n[restart]\nmode = "enforce"\nbackoff_s = 0\n')
    output = finishd("run", "--config", config, "--once", env={"FINISHD_TOY": str(log)}).stdout
    assert [each["decision"] for each in of_kind("decision", output)] == ["restarted"]
    assert (tmp_path / "restarted").read_text() == "2 low\n"


def test_init_finds_it_and_doctor_checks_it(log, tmp_path):
    config = tmp_path / "finishd.toml"
    assert f"Found toy: {log}" in finishd("init", "--config", config).stderr
    findings = json_lines(finishd("doctor", "--config", config, "--json", status=None).stdout)
    passed = {each["summary"] for each in findings if each["level"] == "ok"}
    assert {"the toy answers", f"{log} can be read"} <= passed

    log.unlink()
    assert "wind it up" in finishd("doctor", "--config", config, status=1).stdout


def test_parse_recognises_its_log(log):
    assert finishd("parse", log).stdout.count('"toy"') == 2


def test_the_settings_load_no_more_of_a_scheduler_than_its_plugin():
    code = "import sys, finishd.config.settings; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    inside = [name for name in loaded if name.startswith("finishd.schedulers.")]
    parts = {name.rpartition(".")[2] for name in inside if name.count(".") == 3}
    assert parts == {"plugin", "settings"}

"""The wheel, the installer, the example configs, the alerts and the schemas."""

import json
import os
import re
import runpy
import subprocess
import sys
import sysconfig
from datetime import UTC, datetime
from pathlib import Path

import jsonschema
import pytest

from finishd.broker.topology import BINDINGS
from finishd.config.load import load_config
from finishd.model.decision import Outcome, Result
from finishd.model.message import encode, outcome_message
from tests.support import labs
from tests.support.commands import json_lines
from tests.support.labs import ROOT

SCHEMAS = ROOT / "docs/schemas"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_installer_runs_twice_and_its_wheel_works_outside_the_checkout(tmp_path):
    labs.need_programs("systemd-sysusers", remedy="apt install systemd")
    run(
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "-t",
        "wheel",
        "-d",
        tmp_path / "wheels",
        cwd=ROOT,
    )
    # The dependencies are lent from this environment, so that nothing is downloaded.
    (lent := tmp_path / "lent").mkdir()
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if "finishd" not in each.name and not each.name.startswith(("pip", "setuptools")):
            (lent / each.name).symlink_to(each)
    root = tmp_path / "a root"
    env = os.environ | {"PYTHONPATH": str(lent)}
    install = ROOT / "deploy/install.sh", "--root", root, "--wheels", tmp_path / "wheels"
    run(*install, "--python", sys.executable, "--no-init", env=env)
    (config := root / "etc/finishd/finishd.toml").write_text("# mine\n")
    assert "Keeping" in run(*install, "--web", "--reports", env=env)
    assert config.read_text() == "# mine\n"
    assert len(list((root / "etc/systemd/system").glob("finishd*.service"))) == 4
    if os.geteuid() == 0:
        assert (root / "etc/passwd").read_text().count("\nfinishd-worker:") == 1
        assert (root / "var/lib/finishd").stat().st_uid != 0

    python = root / "opt/finishd/bin/python"
    here = {"env": env, "cwd": tmp_path}
    package = Path(run(python, "-c", "import finishd; print(finishd.__path__[0])", **here).strip())
    assert package.is_relative_to(root)
    source = ROOT / "daemon/finishd"
    data = [each for each in source.rglob("*.*") if each.suffix not in (".py", ".pyc")]
    assert [each for each in data if not (package / each.relative_to(source)).exists()] == []
    assert "finishd" in run(root / "usr/local/bin/finishd", "--version", **here)
    printed = json_lines(run(python, ROOT / "samples/run.py", "--format=json", **here))
    assert "rule" in {each["data"].get("decided_by") for each in printed}


@pytest.mark.parametrize(
    "path", sorted((ROOT / "deploy/examples").glob("*.toml")), ids=lambda p: p.stem
)
def test_an_example_config_loads_also_with_its_optional_lines(path, tmp_path):
    assert load_config(path).monitoring.port
    (tmp_path / "all.toml").write_text(re.sub(r"(?m)^# (\w+ = )", r"\1", path.read_text()))
    assert load_config(tmp_path / "all.toml").amqp.enabled


def test_the_brokers_definitions_bind_what_finishd_binds():
    assert runpy.run_path(str(ROOT / "deploy/rabbitmq/definitions.py"))["BINDINGS"] == {
        queue: list(keys) for queue, keys in BINDINGS.items()
    }


def test_each_alert_fires_when_it_should_and_only_then():
    labs.need_programs("promtool", remedy="apt install prometheus")
    folder = ROOT / "deploy/prometheus"
    run("promtool", "check", "rules", "alerts.yml", cwd=folder)
    run("promtool", "test", "rules", "alerts_test.yml", cwd=folder)
    alerts, tests = ((folder / name).read_text() for name in ("alerts.yml", "alerts_test.yml"))
    assert alerts.count("- alert:") == tests.count("- alertname:")


def test_the_schemas_are_those_of_the_types():
    for name, text in runpy.run_path(str(SCHEMAS / "generate.py"))["files"]().items():
        stale = f"{name} is stale; run: .venv/bin/python docs/schemas/generate.py"
        assert (SCHEMAS / name).read_text() == text, stale


def test_real_messages_fit_their_schemas():
    printed = json_lines(
        run(sys.executable, ROOT / "samples/run.py", "--format=json", "--restart=dry-run")
    )
    outcome = Outcome(
        attempt_id="a", scheduler="lsf", cluster="c", job_id="1", result=Result.RECOVERED
    )
    printed.append(json.loads(encode(outcome_message(outcome, datetime.now(UTC)))))
    for kind in ("finished", "verdict", "decision", "outcome"):
        schema = json.loads((SCHEMAS / f"{kind}.schema.json").read_text())
        jsonschema.Draft7Validator.check_schema(schema)
        validator = jsonschema.Draft7Validator(schema)
        fitting = [each for each in printed if validator.is_valid(each)]
        assert fitting
        assert fitting == [each for each in printed if each["type"] == f"finishd.job.{kind}"]
        assert not validator.is_valid(fitting[0] | {"data": fitting[0]["data"] | {"job_id": 1}})

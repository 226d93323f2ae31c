"""What a program could rely on in the release is still there."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import labs
from tests.support.commands import finishd, json_lines

NAMES = """
import inspect, json, click, finishd, finishd.reports
from finishd.cli.main import finishd as cli
from finishd.config.load import setting_types
from finishd.policy.answers import Code

def flags(command, path):
    yield path
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from (f"{path} {flag}" for flag in parameter.opts + parameter.secondary_opts)
            yield from (f"{path} {parameter.opts[0]}={each}" for each in getattr(parameter.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{path} {name}")

def python(module):
    for name in module.__all__:
        yield f"{module.__name__}.{name}"
        if callable(value := getattr(module, name)):
            for at, each in enumerate(inspect.signature(value).parameters.values()):
                yield f"{name} {each.name} {'' if each.kind is each.KEYWORD_ONLY else at}"

print(json.dumps({
    "file": finishd.__file__,
    "flags": list(flags(cli, "finishd")),
    "config keys": list(setting_types()),
    "decision codes": list(Code),
    "python": [*python(finishd), *python(finishd.reports)],
}))
"""


def names_of(env):
    done = subprocess.run(
        [sys.executable, "-c", NAMES], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    rules = json_lines(finishd("rules", "list", "--json", env=env).stdout)
    return json.loads(done.stdout) | {
        "rule ids": [each["id"] for each in rules],
        "rule keys": list(rules[0]),
    }


def test_no_flag_setting_code_rule_or_python_name_is_gone(release):
    then, now = names_of(release), names_of({})
    assert then.pop("file") != now.pop("file")
    for kind, names in then.items():
        assert names
        assert not set(names) - set(now[kind]), kind


def fields(value, path=""):
    if isinstance(value, dict):
        return {path} | {each for key in value for each in fields(value[key], f"{path}.{key}")}
    return {path}


@pytest.mark.parametrize(
    "flag",
    [
        "--lsf=lsb.acct",
        "--slurm=jobcomp.log",
        "--condor=condor.log",
        "--slurm-output=jobs/slurm-*.out",
    ],
)
def test_messages_keep_their_ids_and_fields(release, tmp_path, flag):
    def messages(name, env):
        no_commands = {f"FINISHD_{each}_BIN_DIR": os.devnull for each in ("SLURM", "LSF", "CONDOR")}
        env = env | no_commands | {"FINISHD_SLURM_OUTPUT_QUIET_S": "0.1"}
        args = "run", "--once", "--timezone", "UTC", "--state-dir", tmp_path / name, flag
        printed = json_lines(finishd(*args, env=env, cwd=labs.ROOT / "samples").stdout)
        return {each["id"]: fields(each) for each in printed}

    then, now = messages("then", release), messages("now", {})
    assert then
    assert then.keys() == now.keys()
    assert all(then[each] <= now[each] for each in then)

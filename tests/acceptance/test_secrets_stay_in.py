"""No secret and no control character gets out, whichever way the text leaves."""

import base64
import json
import subprocess
import sys

import pytest

from finishd.store import messages
from finishd.store.database import Store
from tests.support.commands import finishd, json_lines
from tests.support.records import condor_events, lsf_record, slurm_record

SECRET = "Zq8xV3nB7mK1pL9wR4tY6uD2"
NAME = f"tune hf_{SECRET}"


def test_no_command_shows_a_secret_of_a_name_a_hold_reason_or_a_bad_record(tmp_path):
    slurm, lsf, condor = logs = [tmp_path / name for name in ("jobcomp", "lsb.acct", "events")]
    slurm.write_bytes(slurm_record(1, name=NAME, exit_code=1))
    lsf.write_bytes(
        f'"JOB_FINISH" "10.1" broken "password={SECRET}"\n'.encode()
        + lsf_record(2, name=NAME, description=f"WANDB_KEY={SECRET}", exit_code=1)
    )
    condor.write_bytes(condor_events(3, hold=(13, 2, f"cannot get https://bob:a/{SECRET}@host/x")))
    state = "--state-dir", tmp_path / "state"
    commands = [
        ("run", "--once", "--slurm", slurm, "--lsf", lsf, "--condor", condor, *state),
        ("parse", *logs),
        ("replay", "--json", *logs),
        ("tail", "--no-follow", "--json", *state),
        ("jobs", "--json", *state),
        ("explain", "1", *state),
        ("explain", "3.0", "--json", *state),
        ("status", "--set-aside", *state),
        ("status", "--set-aside", "--json", *state),
    ]
    for command in commands:
        done = finishd(*command)
        assert SECRET not in done.stdout + done.stderr, command
        assert "[masked]" in done.stdout, command
    assert SECRET.encode() not in base64.b64decode(json.loads(done.stdout)["raw_base64"])


def test_the_legacy_message_is_masked(tmp_path):
    with Store(tmp_path / "state") as store:
        messages.add_legacy(store, "1", "a", json.dumps({"jobId": 1, "jobName": NAME}).encode())
        [(body,)] = store.db.execute("SELECT body FROM messages")
    assert json.loads(body) == {"jobId": 1, "jobName": "tune [masked]"}


def test_ids_paths_and_consent_outlive_masking(tmp_path):
    folder = tmp_path / "token=abcdef123"

    def run(state, **job):
        log = tmp_path / f"{state}.acct"
        log.write_bytes(lsf_record(1, exit_code=1, cwd=str(folder), **job))
        done = finishd("run", "--once", "--lsf", log, "--state-dir", tmp_path / state)
        return json_lines(done.stdout)[0]

    plain = run("plain")
    ending = run("secret", name=NAME, description=f"token={SECRET},finishd:restart=no")
    assert ending["id"] == plain["id"]
    assert ending["data"]["workdir"] == ending["data"]["details"]["cwd"] == str(folder)
    assert ending["data"]["details"]["job_description"] == "token=[masked] finishd:restart=no"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("FINISHD_AMQP_URL_FILE", f"amqp://bob:{SECRET}@127.0.0.1:1/"),
        ("FINISHD_AMQP_URL_FILE", f"bob:{SECRET}@127.0.0.1:1"),
        ("FINISHD_LLM_API_KEY_FILE", SECRET),
        ("LLM_API_KEY_FILE", f"/{SECRET}/x+y"),
    ],
)
def test_a_secret_in_the_place_of_its_file_is_not_printed(tmp_path, variable, value):
    (log := tmp_path / "jobcomp").write_bytes(slurm_record(1))
    env = {variable: value, "FINISHD_SLURM": str(log), "FINISHD_STATE_DIR": str(tmp_path / "state")}
    for command in (["run", "--once"], ["doctor"], ["doctor", "--json"]):
        done = finishd(*command, env=env, status=None)
        assert SECRET not in done.stdout + done.stderr
        assert "may be the secret itself" in done.stdout + done.stderr


def test_a_usage_error_does_not_quote_a_password():
    said = finishd("run", f"amqp://bob:{SECRET}@127.0.0.1:1/", status=2).stderr
    assert "amqp://bob:[masked]@" in said


def test_our_own_log_masks_and_escapes_every_value():
    code = (
        "import structlog, sys; from finishd.service.logging import set_up_logs; set_up_logs();"
        "t = sys.argv[1]; structlog.get_logger().error('x', a=t, b=[t], c=ValueError(t))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, f"\u202e {NAME}"], capture_output=True, text=True, check=True
    )
    assert done.stderr.count("[masked]") == 3
    assert done.stderr.isascii()


@pytest.mark.parametrize("form", ["json", "table"])
def test_no_name_can_drive_a_terminal(tmp_path, form):
    controls = "\x7f\x9b\u202e\u200f\u2066\U000e0041"
    (log := tmp_path / "jobcomp").write_bytes(slurm_record(1, name=f"é{controls}", exit_code=1))
    state = "--state-dir", tmp_path / "state"
    shown = finishd("run", "--once", "--slurm", log, "--format", form, *state).stdout
    assert not set(controls) & set(shown + finishd("explain", "1", *state).stdout)
    if form == "json":
        assert json_lines(shown)[0]["data"]["name"] == f"é{controls}"

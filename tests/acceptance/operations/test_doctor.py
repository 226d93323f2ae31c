"""`finishd init` and `finishd doctor`, with real schedulers and stand-ins for LSF's commands."""

import os
import re
import shutil
import sys
import time
import tomllib
from datetime import timedelta, timezone
from pathlib import Path

import pytest

from finishd.checkup import host
from finishd.checkup.starter import starter_config
from finishd.config.load import load_config
from finishd.schedulers import SCHEDULERS
from tests.acceptance.operations.harness import NO_SCHEDULER, closed_port, doctor, said
from tests.support import labs
from tests.support.commands import finishd, json_lines
from tests.support.fake_lsf import FakeLsf
from tests.support.llm import mock_llm, responds, says
from tests.support.records import lsf_record, slurm_record


def only(folder, cluster, *programs):
    """Variables under which this cluster's commands are the only ones to be found."""
    folder.mkdir()
    for name in programs:
        (folder / name).symlink_to(shutil.which(name, path=cluster.env.get("PATH", labs.PATH)))
    return cluster.env | {"PATH": str(folder)}


def test_init_finds_slurm_and_doctor_checks_it(slurm, tmp_path):
    env = only(tmp_path / "bin", slurm, "scontrol", "squeue", "sinfo", "sacct")
    config = tmp_path / "finishd.toml"
    finishd("init", "--config", config, "--service", "--state-dir", tmp_path / "state", env=env)
    written = load_config(config)
    assert (written.slurm.logs, written.slurm.cluster) == ((str(slurm.log),), "lab")
    assert (tmp_path / "environment").read_text() == f"SLURM_CONF={env['SLURM_CONF']}\n"
    assert "--force" in finishd("init", "--config", config, env=env, status=1).stderr

    env |= {"FINISHD_MONITORING_PORT": "0", "FINISHD_SLURM_SACCT": "true"}
    findings = doctor("--config", config, env=env)
    assert all(each["level"] != "error" for each in findings)
    assert "slurmdbd answers" in said(findings, "ok", "slurm")

    env |= {"FINISHD_SLURM_CLUSTER": "other", "FINISHD_SLURM_SACCT_INTERVAL_S": "3000"}
    config.write_text(config.read_text().replace("logs =", "# logs ="))
    findings = doctor("--config", config, env=env)
    assert 'slurm.cluster = "lab"' in said(findings, "error", "slurm")
    assert "set MinJobAge=9000" in said(findings, "warning", "slurm")

    findings = doctor("--config", config, env=env | {"FINISHD_RESTART_LEAVE_NOTE": "true"})
    assert "until restart.mode is enforce" in said(findings, "ok", "notes")


def test_init_finds_htcondor_and_doctor_names_what_its_config_lacks(condor, tmp_path):
    env = only(tmp_path / "bin", condor, *SCHEDULERS["condor"].checkup().programs)
    config = tmp_path / "finishd.toml"
    finishd("init", "--config", config, "--service", "--state-dir", tmp_path, env=env)
    assert load_config(config).condor.logs == (str(condor.log),)
    saved = (tmp_path / "environment").read_text().splitlines()
    env |= dict(line.split("=") for line in saved) | {"FINISHD_MONITORING_PORT": "0"}
    assert env["CONDOR_IDS"].startswith(f"{condor.log.parent.stat().st_uid}.")
    findings = doctor("--config", config, env=env)
    assert "the schedd answers" in said(findings, "ok", "condor")
    assert "finishd-transform.conf" in said(findings, "warning", "condor")

    example = (labs.ROOT / "deploy/examples/condor.toml").read_text().splitlines()
    settings = [line.removeprefix("#   ") for line in example if line.startswith("#   ")]
    transform = (labs.ROOT / "deploy/condor/finishd-transform.conf").read_text()
    advised = tmp_path / "condor_config"
    advised.write_text("\n".join([Path(env["CONDOR_CONFIG"]).read_text(), *settings, transform]))
    findings = doctor("--config", config, env=env | {"CONDOR_CONFIG": str(advised)})
    assert said(findings, "warning", "condor") + said(findings, "error", "condor") == ""


def test_init_finds_lsf_and_its_config_runs(tmp_path):
    lsf = FakeLsf(tmp_path / "bin")
    (lsf.folder / "bparams").write_text(f"#!{sys.executable}\nprint('\\tCLEAN_PERIOD = 600')")
    (lsf.folder / "bparams").chmod(0o755)
    log = tmp_path / 'wörk "1"/alpha/logdir/lsb.acct'
    log.parent.mkdir(parents=True)
    log.write_bytes(lsf_record(1))
    (tmp_path / "lsf.conf").write_text(f"# shared\r\nLSB_SHAREDIR='{log.parents[2]}'\r\n")
    env = {"PATH": str(lsf.folder), "LSF_ENVDIR": str(tmp_path)}
    config = tmp_path / "finishd.toml"
    finishd("init", "--config", config, env=env)
    assert f'# url_file = "{tmp_path}/amqp-url"' in config.read_text()
    [ending] = json_lines(finishd("run", "--once", "--config", config, env=env).stdout)
    assert ending["source"] == "/lsf/alpha"
    assert "CLEAN_PERIOD" in said(doctor("--config", config, env=env), "warning", "lsf")

    lsf.fail("lsid", "LIM is down")
    printed = finishd("init", "--config", "-", env=env).stdout
    assert tomllib.loads(printed)["lsf"]["logs"] == [str(log)]
    findings = doctor("--config", config, env=env | {"FINISHD_RESTART": "enforce"})
    assert "LIM is down" in said(findings, "error", "lsf")
    assert lsf.calls("brequeue") == []


def test_every_setting_that_init_offers_is_valid(tmp_path):
    text = starter_config([], None, tmp_path, service=False)
    offered = tomllib.loads(re.sub(r"(?m)^# (\w+ = [\[\w\"].*[\]\w\"])$", r"\1", text))
    guide = (labs.ROOT / "docs/for-administrators.md").read_text()
    advised = tomllib.loads(guide.split("```toml")[1].split("```")[0])
    for section in advised.keys() - {"state_dir", "slurm"}:
        assert offered[section].keys() >= advised[section].keys(), section
    flags = {f"{name}.{key}": value for name, it in offered.items() for key, value in it.items()}
    assert load_config(None, flags).web.admins == ("@hpc-admins",)


def test_init_writes_nothing_without_a_scheduler(tmp_path):
    done = finishd("init", "--config", tmp_path / "a.toml", env={"PATH": str(tmp_path)}, status=1)
    assert "deploy/examples" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_doctor_reports_every_fault_at_once(tmp_path):
    (tmp_path / "lsb.acct").write_bytes(lsf_record(1))
    east = timezone(timedelta(hours=5))
    (tmp_path / "jobcomp").write_bytes(slurm_record(1, end=int(time.time()), zone=east))
    (tmp_path / "finishd.db").write_text("not a database, but long enough to be looked at" * 9)
    with closed_port() as port, mock_llm(responds(401)) as model:
        (tmp_path / "a.toml").write_text(f"""
            state_dir = "{tmp_path}"
            timezone = "UTC"
            slurm.logs = ["{tmp_path}/lsb.acct", "{tmp_path}/gone", "{tmp_path}/jobcomp", "{tmp_path}/*.x"]
            amqp.url = "amqp://me:hunter2@127.0.0.1:{port}"
            llm.base_url = "{model.url}"
            triage.rules_dir = "{tmp_path}/rules"
        """)
        findings = doctor("--config", tmp_path / "a.toml", env=NO_SCHEDULER)
    for level, check, words in (
        ("error", "state", "A damaged state file"),
        ("error", "source", "to lsf.logs"),
        ("error", "source", "gone: No such file"),
        ("warning", "source", "dated 5.0 h after"),
        ("warning", "source", "no file matches"),
        ("warning", "slurm", "slurm.bin_dir"),
        ("error", "broker", "refused"),
        ("error", "rules", "rules folder"),
        ("error", "llm", "llm.api_key_file"),
    ):
        assert words in said(findings, level, check)
    assert "hunter2" not in str(findings)


def test_doctor_checks_a_worker_and_a_bad_key(tmp_path):
    with mock_llm(says("{}")) as model:
        findings = doctor("--for", "worker", env={"FINISHD_LLM_BASE_URL": model.url})
    assert "answers" in said(findings, "ok", "llm")
    assert "amqp.url_file" in said(findings, "error", "config")
    (tmp_path / "a.toml").write_text("[slurm]\nlog = 'x'")
    assert (
        "did you mean logs?" in finishd("doctor", "--config", tmp_path / "a.toml", status=1).stdout
    )


def test_doctor_says_how_to_grant_a_log_and_to_hide_a_secret():
    labs.need_root("the check runs as another user")
    with labs.open_folder() as folder:
        (folder / "jobcomp").touch(0o600)
        (folder / "url").touch(0o644)
        flags = {"slurm.logs": [f"{folder}/jobcomp"], "amqp.url_file": f"{folder}/url"}
        config = load_config(None, flags | {"timezone": "UTC"})
        os.seteuid(65534)
        try:
            [source] = host.check_sources(config)
        finally:
            os.seteuid(0)
        assert source.remedy.startswith(f"setfacl -m u:nobody:r {folder}/jobcomp")
        assert [each.remedy for each in host.check_secrets(config, None)] == [
            f"chmod o-r {folder}/url"
        ]


@pytest.mark.parametrize(
    ("folder", "levels"),
    [
        ("/home/ann/state", ["error"]),
        ("/scratch fs/x", ["error"]),
        ("/home/local/state", []),
        ("/homework", []),
        ("/run/finishd", ["warning"]),
    ],
)
def test_a_state_folder_must_be_on_a_local_disk(folder, levels):
    mounts = (
        "/dev/sda1 / ext4 rw 0 0\nsystemd-1 /home autofs rw 0 0\nfiler:/home /home nfs4 rw 0 0\n"
        "/dev/sdb /home/local xfs rw 0 0\nmgs:/fs /scratch\\040fs lustre rw 0 0\ntmpfs /run tmpfs rw 0 0\n"
    )
    assert [each.level for each in host.check_filesystem(Path(folder), mounts)] == levels

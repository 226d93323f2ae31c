"""What following jobs' output asks of Slurm, while it knows the jobs and after it has purged them."""

import os
import pwd
import shlex

import pytest

from finishd.config.settings import Config
from finishd.schedulers.slurm.settings import SlurmConfig
from finishd.schedulers.slurm.writers import Writers
from tests.acceptance.restart.harness import GATE, PATIENCE_S, cancel, submit
from tests.support import labs
from tests.support.commands import finishd, json_lines
from tests.support.endings import BUG


@pytest.fixture(scope="module")
def own_slurm():
    with labs.slurm_cluster(db=True, extra="MinJobAge=2") as lab:
        yield lab


def test_one_query_finds_all_jobs_of_the_owners(own_slurm, tmp_path, monkeypatch):
    for name, value in own_slurm.env.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "scontrol").symlink_to(own_slurm.which("scontrol"))
    squeue, calls = tmp_path / "squeue", tmp_path / "calls"
    squeue.write_text(f'#!/bin/sh\necho >>{calls}\nexec {own_slurm.which("squeue")} "$@"\n')
    squeue.chmod(0o755)
    users = labs.USER, labs.OTHER_USER
    uids = [pwd.getpwnam(user).pw_uid for user in users]
    jobs = [submit(own_slurm, GATE, "-o", "train.out", user=user) for user in users]
    try:
        for job in jobs:
            job.wait_for_runs(1)
        writers = Writers(Config(slurm=SlurmConfig(bin_dir=str(tmp_path))))
        writers.ask(uids)
    finally:
        cancel(own_slurm, jobs)
    for uid, job in zip(uids, jobs, strict=True):
        [live] = writers.of(uid, {str(job.folder / "train.out")})
        assert live.job_id == job.id
    assert calls.read_text() == "\n"


def test_sacct_names_the_job_of_a_file_after_slurm_has_purged_it(own_slurm):
    own_slurm.need("24.05", "sacct's StdOut")
    root, script = own_slurm.workdir(), f"echo {shlex.quote(BUG)} >&2; exit 1"
    plain = submit(own_slurm, script, "-o", root / "%j_0_log.out", "-e", root / "%j_0_log.err")
    task = submit(own_slurm, script, "--array=3", "-o", root / "train.err")
    labs.wait_until(lambda: plain.records() and task.records(), PATIENCE_S)
    labs.wait_until(lambda: not own_slurm.run("squeue", "-h", "-t", "all").strip(), PATIENCE_S)
    stray = root / "999_0_log.err"
    stray.write_text(BUG + "\n")
    os.chown(stray, root.stat().st_uid, -1)

    env = own_slurm.env | {"FINISHD_SLURM_OUTPUT_QUIET_S": "0.001"}
    done = finishd("run", "--slurm-output", root / "*.err", "--restart", "off", "--once", env=env)
    endings = [each["data"] for each in json_lines(done.stdout) if each["id"].endswith("finished")]
    assert {
        (each["job_id"], each.get("array_id"), each["details"]["job_id_guessed"])
        for each in endings
    } >= {(plain.id, None, False), (f"{task.id}_3", task.id, False)}
    guessed = [each["job_id"] for each in endings if each["details"]["job_id_guessed"]]
    assert (len(endings), guessed) == (3, ["999_0"])

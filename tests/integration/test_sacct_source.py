"""The sacct source against a real slurmdbd, with the same cluster's jobcomp file as the truth."""

import os
import subprocess

import pytest

from finishd.config.settings import Config
from finishd.model.message import finished_message
from finishd.schedulers.offline import read_endings
from finishd.schedulers.slurm.settings import SlurmConfig
from finishd.stages.ingest import sacct as sacct_source
from finishd.stages.ingest.sacct import SacctSource
from finishd.store import messages
from finishd.store.database import Store
from tests.support import labs

CONFIG = Config(slurm=SlurmConfig(sacct=True, sacct_backfill_days=0.01, command_timeout_s=3))
ODD_NAME = "a|b\n7|x|COMPLETED|"


@pytest.fixture(scope="module")
def own_slurm():
    """A cluster of its own, since its slurmdbd is stopped."""
    with labs.slurm_cluster(db=True, extra="RequeueExit=99\nRequeueExitHold=98") as lab:
        # Only a user with an association gets the cluster's name in jobcomp.
        lab.run("sacctmgr", "-i", "add", "account", "tests")
        lab.run("sacctmgr", "-i", "add", "user", labs.OTHER_USER, "account=tests")
        yield lab


@pytest.fixture
def store(tmp_path, own_slurm, monkeypatch):
    for name, value in own_slurm.env.items():
        monkeypatch.setenv(name, value)
    with Store(tmp_path / "state") as opened:
        yield opened


def submit(own_slurm, script, *options, user=labs.USER):
    command = "sbatch", "--parsable", "--output=/dev/null", *options, "--wrap", script
    return own_slurm.run(*command, user=user, cwd=own_slurm.workdir(user)).strip()


def in_jobcomp(own_slurm, count=0):
    """Its endings, once it has this many."""

    def enough():
        found = list(read_endings([own_slurm.log], zone=CONFIG.zone, on_malformed=print))
        return len(found) >= count and [found]

    return labs.wait_until(enough, what=f"{count} jobcomp records")[0]


def stored(store):
    return [message.data for _, message in messages.after(store, 0)]


def poll_until(store, count, config=CONFIG):
    """Each poll is by a new source, as after a restart of the daemon."""

    def enough():
        SacctSource(store, config).step()
        return len(stored(store)) >= count

    labs.wait_until(enough, timeout_s=60, what=f"{count} endings from sacct")
    return stored(store)


def facts(ending):
    return (
        *(ending.attempt_id, ending.cluster, ending.job_id, ending.state, ending.user, ending.name),
        *(
            ending.exit_code,
            ending.signal,
            ending.submitted_at,
            ending.nodes,
            ending.gpus,
            ending.workdir,
        ),
        *(ending.details[key] for key in ("uid", "raw_job_id", "het_job_offset", "step_failed")),
    )


def test_sacct_gives_the_ids_and_states_of_jobcomp(own_slurm, store):
    count = len(in_jobcomp(own_slurm)) + 12
    submit(own_slurm, "exit 3", "--gres=gpu:2", f"--job-name={ODD_NAME}")
    submit(own_slurm, "kill -9 $$", user=labs.OTHER_USER)
    submit(own_slurm, "srun false; true")
    submit(own_slurm, "exit $SLURM_ARRAY_TASK_ID", "--array=0-1")
    submit(own_slurm, "true", "-n1", ":", "-n1")
    held_again = submit(own_slurm, "exit 98")
    requeued = submit(own_slurm, "sleep 100")
    own_slurm.run("scancel", submit(own_slurm, "true", "--hold"))
    labs.wait_until(lambda: "RUNNING" in own_slurm.run("squeue", "-h", "-j", requeued, "-o", "%T"))
    own_slurm.run("scontrol", "requeuehold", requeued)
    for job_id in (held_again, requeued):
        labs.wait_until(
            lambda j=job_id: (
                own_slurm.run("squeue", "-h", "-j", j, "-t", "PD,SE", "-o", "%t").strip()
                in ("PD", "SE", "RH")
            )
        )
        own_slurm.run("scancel", job_id)
    expected = in_jobcomp(own_slurm, count)
    assert set(map(facts, poll_until(store, count))) == set(map(facts, expected))
    assert {each.cluster for each in expected} == {"lab", "default"}
    assert {"requeued", "cancelled", "failed", "completed"} == {each.state for each in expected}


def test_a_job_in_both_is_reported_once_even_if_slurm_cut_its_record(own_slurm, store):
    count = len(in_jobcomp(own_slurm)) + 2
    submit(own_slurm, "exit 1", "--job-name", "n" * 780)
    in_jobcomp(own_slurm, count - 1)
    submit(own_slurm, "true")
    from_jobcomp = in_jobcomp(own_slurm, count)
    messages.add(store, map(finished_message, from_jobcomp))
    last = submit(own_slurm, "true")
    both = Config(
        slurm=SlurmConfig(sacct=True, sacct_backfill_days=0.01, logs=(str(own_slurm.log),))
    )
    endings = poll_until(store, count + 1, both)
    assert [each.job_id for each in endings[count:]] == [last]


def test_an_outage_of_slurmdbd_longer_than_the_overlap_loses_nothing(own_slurm, store, monkeypatch):
    monkeypatch.setattr(sacct_source, "_OVERLAP_S", 0)
    count = len(in_jobcomp(own_slurm))
    poll_until(store, count)
    os.kill(int((own_slurm.folder / "pids" / "slurmdbd").read_text().split()[0]), 15)
    source = SacctSource(store, CONFIG)
    labs.wait_until(lambda: source.step() and source.problem, what="slurmdbd to stop")
    assert not source.idle()
    job_id = submit(own_slurm, "exit 5")
    in_jobcomp(own_slurm, count + 1)
    env = os.environ | {
        "PATH": labs.PATH,
        "MYSQL_UNIX_PORT": str(own_slurm.folder / "db" / "socket"),
    }
    with subprocess.Popen(["slurmdbd", "-D"], env=env, stderr=subprocess.DEVNULL) as slurmdbd:
        try:
            late = poll_until(store, count + 1)[-1]
        finally:
            slurmdbd.terminate()
    assert (late.job_id, late.exit_code) == (job_id, 5)

"""A filesystem outage on the real schedulers, with five users and default thresholds."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.acceptance.restart import test_condor as condor
from tests.acceptance.restart.harness import BUG, CONSENT, PATIENCE_S, Site, submit
from tests.support import labs
from tests.support.commands import json_lines, running

USERS = ("games", "man", "lp", "mail", "news")
OUTAGE_S = 45
STALE = "OSError: [Errno 116] Stale file handle: '/scratch/data/shard-00017.tar'"


def reader_of(down):
    """Works for a moment, and then needs the filesystem. srun names the node, as it does."""
    blame = 'echo "srun: error: $SLURMD_NODENAME: task 0: Exited with exit code 1" >&2'
    return f'sleep 1; if [ -e {down} ]; then echo "{STALE}" >&2; {blame}; exit 1; fi; echo ok >done'


@pytest.fixture(scope="module")
def own_slurm():
    with labs.slurm_cluster() as slurm:
        yield slurm


@contextlib.contextmanager
def outage(down, length_s):
    down.touch()
    with ThreadPoolExecutor() as pool:
        yield pool.submit(lambda: (time.sleep(length_s), down.unlink(), time.monotonic())[-1])


def test_sixty_jobs_outlive_an_outage_while_the_daemon_is_killed_again_and_again(
    own_slurm, tmp_path
):
    slurm, down, chance = own_slurm, own_slurm.folder / "down", random.Random(12)
    site = Site(tmp_path / "site", slurm, more=("scancel",))
    site.config.write_text(
        site.config.read_text()
        .replace(str(site.log), str(slurm.log))
        .replace("commands_per_s = 50\n", "")
    )
    # A third of the jobs are running when it begins, and the rest start in it.
    script = f"until [ -e {slurm.folder}/go ]; do sleep 0.5; done; {reader_of(down)}"
    jobs = [submit(slurm, script, CONSENT, user=USERS[n % 5]) for n in range(60)]
    bug = submit(slurm, BUG, CONSENT)
    said, kills = [], 0

    def all_done():
        return all((job.folder / "done").exists() for job in jobs)

    with outage(down, OUTAGE_S) as ended_at:
        while not all_done():
            assert not ended_at.done() or time.monotonic() - ended_at.result() < 300
            with running("run", "--config", site.config, env=slurm.env) as daemon:
                labs.wait_until(lambda: "started" in daemon.log())
                (slurm.folder / "go").touch()
                time.sleep(chance.uniform(2, 9))
                daemon.kill()
                said += daemon.messages()
                kills += 1
        took_s = time.monotonic() - ended_at.result()

    wasted = sum(len(job.runs()) - 2 for job in jobs)
    print(f"all done {took_s:.0f} s after the outage; {wasted} reruns wasted; {kills} kills")
    assert wasted <= 12
    assert len({each["id"] for each in said if each["type"] == "finishd.incident.opened"}) == 1
    assert {job.show("%x") for job in jobs} == {""}
    assert len(bug.runs()) == 1
    (incident,) = json_lines(site.command("incidents", "--all", "--json").stdout)
    assert (incident["cause"], incident["users"]) == ("filesystem", sorted(USERS))
    assert incident["failures"] == 60 + wasted


def test_an_outage_is_survived_on_htcondor(tmp_path):
    with labs.condor_pool(extra=condor.TRANSFORM.read_text()) as pool:
        down = pool.folder / "down"
        settings = pool.env | {"FINISHD_STATE_DIR": str(tmp_path)}
        with running("run", "--condor", pool.log, "--restart", "enforce", env=settings) as daemon:
            down.touch()
            script = f'if [ -e {down} ]; then echo "{STALE}" >&2; exit 1; fi'
            jobs = [
                condor.submit(pool, script, condor.CONSENT, user=USERS[n % 5]) for n in range(10)
            ]
            labs.wait_until(lambda: "A canary" in daemon.log(), PATIENCE_S, "a canary")
            labs.wait_until(lambda: "still there" in daemon.log(), PATIENCE_S, "its failure")
            down.unlink()

            def completed():
                endings = [each["data"] for each in daemon.messages("finished")]
                return {each["job_id"] for each in endings if each["state"] == "completed"}

            labs.wait_until(lambda: completed() == {job.id for job in jobs}, 300, "all jobs")
            said = daemon.messages()
    assert [each["type"] for each in said].count("finishd.incident.opened") == 1
    # A pool of one machine shows its outage only once the first reruns have failed.
    assert sum(job.runs() - 2 for job in jobs) <= len(jobs) + 1

"""`finishd run --mine`, as an ordinary user with no config, on the real schedulers."""

import time

import pytest

from tests.acceptance.restart import test_condor as on_condor
from tests.acceptance.restart.harness import BUG, CONSENT, GATE, cancel, once, submit, wait_for
from tests.support import labs
from tests.support.commands import finishd, json_lines, running


@pytest.fixture(params=["with slurmdbd", "without"])
def own_slurm(request):
    if request.param == "without":
        with labs.slurm_cluster() as cluster:
            yield cluster
    else:
        yield request.getfixturevalue("slurm")


def test_a_researcher_gets_verdicts_and_restarts_for_their_own_slurm_jobs(own_slurm, researcher):
    slurm = own_slurm
    env = slurm.env | {
        "FINISHD_CONDOR_BIN_DIR": str(researcher),
        "FINISHD_SLURM_SACCT_INTERVAL_S": "0.5",
        "FINISHD_SLURM_SACCT_BACKFILL_DAYS": "0",
    }
    with running("run", "--mine", "--restart=enforce", env=env) as daemon:
        labs.wait_until(lambda: "started" in daemon.log())
        jobs = passing, unasked, bug, strangers, requeued = [
            submit(slurm, f"umask 077; {once()}", CONSENT, "--output=odd-%j.txt"),
            submit(slurm, once()),
            submit(slurm, BUG, CONSENT, "--array=3"),
            submit(slurm, once(), CONSENT, user=labs.OTHER_USER),
            submit(slurm, GATE),
        ]
        try:
            requeued.wait_for_runs(1)
            assert wait_for(daemon, "verdict", passing.id)[0]["cause"] == "gpu_hardware"
            assert wait_for(daemon, "decision", passing.id)[0]["decision"] == "restarted"
            assert wait_for(daemon, "decision", unasked.id)[0]["code"] == "no_consent"
            assert wait_for(daemon, "verdict", f"{bug.id}_3")[0]["cause"] == "user_code"
            time.sleep(2)  # Without slurmdbd, a poll must have seen the attempt running.
            slurm.run("scontrol", "requeue", requeued.id)
            assert wait_for(daemon, "verdict", requeued.id)[0]["cause"] == "requeued"
            # Slurm may take half a minute to notice that a rerun is due.
            states = [each["state"] for each in wait_for(daemon, "finished", passing.id, 2)]
            assert states == ["failed", "completed"]
            assert {each["data"]["user"] for each in daemon.messages("finished")} == {labs.USER}
            assert len(strangers.runs()) == len(unasked.runs()) == 1
            assert daemon.stop() == 0
        finally:
            cancel(slurm, jobs)
    assert (researcher / ".local" / "state" / "finishd").is_dir()
    assert f"{bug.id}_3" in finishd("jobs").stdout
    late = submit(slurm, BUG)
    late.wait_for("FAILED")

    def caught_up():
        shown = finishd("run", "--mine", "--once", "--format=table", env=env).stdout
        assert "gpu_hardware" not in shown
        return shown if f" {late.id} " in shown else None

    assert f"slurm-{late.id}.out:3: KeyError: 'learning_rate'" in labs.wait_until(caught_up)


def test_a_researcher_gets_the_same_on_htcondor(condor, researcher):
    env = condor.env | {
        "FINISHD_SLURM_BIN_DIR": str(researcher),
        "FINISHD_CONDOR_MINE_INTERVAL_S": "0.5",
    }
    held = "on_exit_hold = ExitCode =!= 0"
    bug = on_condor.submit(condor, BUG, "log = job.log")
    strangers = on_condor.submit(condor, BUG, "log = job.log", user=labs.OTHER_USER)
    unlogged = on_condor.submit(condor, "true")
    with running("run", "--mine", "--restart=enforce", "--opt-in=restart", env=env) as daemon:
        passing = on_condor.submit(condor, on_condor.ONCE, "log = job.log", held)
        assert wait_for(daemon, "verdict", bug.id)[0]["cause"] == "user_code"
        assert wait_for(daemon, "verdict", passing.id)[0]["cause"] == "gpu_hardware"
        assert wait_for(daemon, "decision", passing.id)[0]["code"] == "restartable_cause"
        assert wait_for(daemon, "finished", passing.id, 2)[1]["state"] == "completed"
        assert strangers.id not in {each["subject"] for each in daemon.messages()}
        warned = [each for each in json_lines(daemon.log()) if each["event"] == "jobs_without_log"]
        assert unlogged.id.partition(".")[0] in [c for each in warned for c in each["clusters"]]


def test_a_host_without_a_scheduler_gets_a_clear_error(tmp_path):
    env = {f"FINISHD_{name}_BIN_DIR": str(tmp_path) for name in ("SLURM", "CONDOR")}
    assert "where you submit jobs" in finishd("run", "--mine", env=env, status=1).stderr
    assert "name no log" in finishd("run", "--mine", "--slurm", "x", env=env, status=2).stderr

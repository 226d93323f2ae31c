"""The stop of a running job on the real schedulers. The test plays the watch."""

import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.ending import Scheduler
from finishd.model.live import Phase
from finishd.model.stop import Stop
from finishd.model.story import bare_verdict
from finishd.model.verdict import Cause
from finishd.schedulers import make_control
from finishd.store import stops
from finishd.store.database import Store
from tests.acceptance.restart import test_condor
from tests.acceptance.restart.harness import CONSENT, PATIENCE_S, Site, about, cancel, submit
from tests.support import labs
from tests.support.commands import running
from tests.support.verdicts import verdict

HANGS_ONCE = '[ -n "$SLURM_RESTART_COUNT" ] || {}'


def request(scheduler, live, cause=Cause.HANG, age_s=0, **fields):
    said = bare_verdict(verdict(cause, fingerprint="stall", **fields))
    looked_at = time.time() - age_s
    return Stop(
        scheduler=scheduler, cluster="default", live=live, verdict=said, looked_at=looked_at
    )


def while_running(scheduler, env, ids):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        control = make_control(scheduler, Config())

        def all_run():
            jobs = control.look_up(ids)
            return all(jobs[each].phase is Phase.RUNNING for each in ids) and jobs

        return labs.wait_until(all_run, PATIENCE_S)


@pytest.fixture(scope="module")
def run(slurm, tmp_path_factory):
    hangs = HANGS_ONCE.format("sleep 600")
    dumps = HANGS_ONCE.format(
        """srun sh -c 'trap "touch dumped" USR1; while :; do sleep 1; done'"""
    )
    jobs = {
        "hung": submit(slurm, dumps, CONSENT),
        "dies_of_signal": submit(slurm, HANGS_ONCE.format("srun sleep 600"), CONSENT),
        "opted_out": submit(slurm, hangs, "--comment=finishd:no-restart"),
        "no_requeue": submit(slurm, hangs, CONSENT, "--no-requeue"),
        "own_bug": submit(slurm, hangs, CONSENT),
        "old_look": submit(slurm, hangs, CONSENT),
        "other_attempt": submit(slurm, hangs, CONSENT),
    }
    live = while_running(Scheduler.SLURM, slurm.env, [job.id for job in jobs.values()])
    labs.wait_until(lambda: slurm.run("squeue", "-hs", "-o", "%i").count(".0") >= 2)
    site = Site(tmp_path_factory.mktemp("stop"), slurm, more=("scancel",), stall_signal="USR1")
    site.config.write_text(site.config.read_text().replace(str(site.log), str(slurm.log)))
    site.command("skip-backlog", slurm.log)
    unusual = {
        "hung": {"suspect_nodes": live[jobs["hung"].id].nodes},
        "own_bug": {"cause": Cause.USER_CODE},
        "old_look": {"age_s": 30},
    }
    other = jobs["other_attempt"].id
    live[other] = replace(live[other], restarts=7)
    try:
        with (
            Store(site.state) as store,
            running("run", "--config", site.config, env=slurm.env) as d,
        ):

            def over():
                for name, job in jobs.items():
                    if len(job.runs()) < 2 and job.show("%T") == "RUNNING":
                        asked = request(Scheduler.SLURM, live[job.id], **unusual.get(name, {}))
                        stops.ask(store, asked)
                time.sleep(1)
                outcomes = d.messages("outcome")
                return all(about(outcomes, jobs[name].id) for name in ("hung", "dies_of_signal"))

            labs.wait_until(over, PATIENCE_S, "the reruns")
            codes = {each.live.job_id: each.code for each in stops.every(store)}
            said = {kind: d.messages(kind) for kind in ("verdict", "decision", "outcome")}
        yield SimpleNamespace(jobs=jobs, codes=codes, said=said)
    finally:
        cancel(slurm, jobs.values())


@pytest.mark.parametrize(
    ("name", "code"), [("hung", "stalled"), ("dies_of_signal", "restartable_cause")]
)
def test_a_stalled_job_runs_again_and_its_ending_is_a_hang(run, name, code):
    job = run.jobs[name]
    assert [each["cause"] for each in about(run.said["verdict"], job.id)] == ["hang"]
    decisions = about(run.said["decision"], job.id)
    assert [(each["decision"], each["code"]) for each in decisions] == [("restarted", code)]
    assert [each["result"] for each in about(run.said["outcome"], job.id)] == ["recovered"]
    assert len(job.runs()) == 2


def test_it_dumps_its_state_first_and_then_avoids_the_suspect_node(run):
    job = run.jobs["hung"]
    assert (job.folder / "dumped").exists()
    assert job.show("%x") == job.runs()[0] != job.runs()[1]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("opted_out", "opted_out"),
        ("no_requeue", "not_requeueable"),
        ("own_bug", "not_restartable"),
        ("old_look", None),
        ("other_attempt", "superseded"),
    ],
)
def test_any_other_job_is_left_running(run, name, code):
    job = run.jobs[name]
    assert (run.codes[job.id], job.show("%T"), job.restarts()) == (code, "RUNNING", [0])


def test_a_stalled_htcondor_job_is_vacated_and_runs_again(condor, tmp_path):
    pool = condor
    job = test_condor.submit(
        pool, f"if {test_condor.FIRST}; then sleep 600; fi", test_condor.CONSENT
    )
    labs.wait_until(job.runs, PATIENCE_S)
    live = while_running(Scheduler.CONDOR, pool.env, [job.id])[job.id]
    follow = "run", "--condor", pool.log, "--restart", "enforce", "--state-dir", tmp_path
    with Store(tmp_path) as store, running(*follow, env=pool.env) as daemon:

        def over():
            stops.ask(store, request(Scheduler.CONDOR, live))
            return about(daemon.messages("outcome"), job.id)

        assert [each["result"] for each in labs.wait_until(over, PATIENCE_S)] == ["recovered"]
        assert [each["cause"] for each in about(daemon.messages("verdict"), job.id)] == ["hang"]
        assert [each["code"] for each in about(daemon.messages("decision"), job.id)] == ["stalled"]
    assert job.runs() == 2

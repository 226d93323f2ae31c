"""One daemon on a real HTCondor that has the shipped job transform."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.decision import Changes
from finishd.schedulers.base import RefusedError
from finishd.schedulers.condor.control import CondorControl
from tests.acceptance.restart.harness import BUG, ECC, PATIENCE_S, about, wait_for
from tests.support import labs
from tests.support.commands import finishd, running

TRANSFORM = labs.ROOT / "deploy" / "condor" / "finishd-transform.conf"
CONSENT = "+FinishdRestart = true"
FIRST = '[ "$(wc -l <runs)" = 1 ]'
ONCE = f"if {FIRST}; then {ECC}; exit 1; fi"
MEMORY_POLICY = """
request_memory = 128
periodic_hold = JobStatus == 2 && MemoryUsage > RequestMemory
periodic_hold_reason = "Job has gone over its memory limit"
periodic_hold_subcode = 102
"""
HOG = f"""python3 -c 'import sys, time; x = b"x" * 150 * 2**20; time.sleep(float(sys.argv[1]))' "$({FIRST} && echo 600 || echo 0)" """


def submit(pool, script, *lines, user=labs.USER):
    folder = pool.workdir(user)
    # Events are dated to the second, so each attempt takes one.
    (folder / "job.sh").write_text(
        f"PATH=/usr/bin:/bin:/usr/local/bin\necho run >>runs\nsleep 1\n{script}\n"
    )
    description = "executable = /bin/sh\narguments = job.sh\noutput = out\nerror = err\n"
    description += "\n".join([*lines, "queue\n"])
    said = pool.run("condor_submit", "-terse", user=user, cwd=folder, stdin=description)
    return SimpleNamespace(id=said.split()[0], runs=lambda: _count_lines(folder / "runs"))


def _count_lines(file):
    return len(file.read_text().splitlines()) if file.exists() else 0


def in_queue(pool, job, *attributes):
    return pool.run("condor_q", job.id, "-af", *attributes).strip()


def wait_for_hold(pool, job):
    labs.wait_until(lambda: in_queue(pool, job, "JobStatus") == "5", PATIENCE_S, "the hold")


@pytest.fixture(scope="module")
def pool():
    with labs.condor_pool(extra=TRANSFORM.read_text()) as started:
        yield started


@pytest.fixture(scope="module")
def run(pool, tmp_path_factory):
    jobs = {
        "memory": submit(pool, HOG, CONSENT, MEMORY_POLICY),
        "transient": submit(pool, ONCE, CONSENT),
        "killed": submit(pool, f"if {FIRST}; then {ECC}; kill -9 $$; fi", CONSENT),
        "loop": submit(pool, f"{ECC}; exit 1", CONSENT),
        "user_hold": submit(pool, f"{ECC}; sleep 600", CONSENT),
        "bug": submit(pool, BUG, CONSENT),
        "unasked": submit(pool, ONCE),
        "unasked_hold": submit(pool, ONCE, "on_exit_hold = ExitCode =!= 0"),
        "retries": submit(pool, ONCE, CONSENT, "max_retries = 2"),
        "releases": submit(pool, ONCE, CONSENT, "periodic_release = NumJobStarts > 99"),
        "dag_node": submit(pool, ONCE, CONSENT, "+DAGManJobId = 1"),
    }
    settings = {
        "FINISHD_STATE_DIR": str(tmp_path_factory.mktemp("state")),
        "FINISHD_RESTART_MAX_MEMORY_GIB": "1",
        "FINISHD_RESTART_MEMORY_FACTOR": "2",
        "FINISHD_RESTART_BACKOFF_S": "1",
    }
    command = "run", "--condor", pool.log, "--restart", "enforce"
    with running(*command, env=pool.env | settings) as daemon:
        labs.wait_until(jobs["user_hold"].runs, PATIENCE_S)
        pool.run("condor_hold", jobs["user_hold"].id, user=labs.USER)
        for name, job in jobs.items():
            wait_for(daemon, "decision", job.id, {"loop": 3, "user_hold": 2}.get(name, 1))
        for name in ("memory", "transient", "killed"):
            wait_for(daemon, "outcome", jobs[name].id)
        wait_for(daemon, "finished", jobs["retries"].id, 2)
        assert daemon.stop() == 0
        decisions, outcomes = daemon.messages("decision"), daemon.messages("outcome")
    return {
        name: SimpleNamespace(
            job=job,
            decisions=about(decisions, job.id),
            codes=[each["code"] for each in about(decisions, job.id)],
            results=[each["result"] for each in about(outcomes, job.id)],
        )
        for name, job in jobs.items()
    }


@pytest.mark.parametrize("name", ["transient", "killed"])
def test_a_transient_failure_is_released_and_completes(run, name):
    assert (run[name].codes, run[name].results) == (["restartable_cause"], ["recovered"])
    assert run[name].job.runs() == 2


def test_a_memory_hold_is_released_with_more_memory(run, pool):
    memory = run["memory"]
    assert (memory.codes, memory.results) == (["more_memory"], ["recovered"])
    assert memory.decisions[0]["changes"] == {"memory_bytes": 256 * 2**20}
    history = labs.wait_until(
        lambda: pool.run("condor_history", memory.job.id, "-af", "RequestMemory")
    )
    assert history.strip() == "256"


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("user_hold", "cancelled"),
        ("bug", "not_restartable"),
        ("unasked_hold", "no_consent"),
        ("releases", "scheduler_restarts"),
    ],
)
def test_holds_that_are_not_finishds_to_release_stay(run, pool, name, code):
    assert run[name].codes[-1] == code
    assert (in_queue(pool, run[name].job, "JobStatus"), run[name].job.runs()) == ("5", 1)


def test_a_crash_loop_backs_off_and_stops(run):
    loop = run["loop"]
    assert loop.codes == ["restartable_cause", "restartable_cause", "crash_loop"]
    assert ["not_before" in each["changes"] for each in loop.decisions] == [False, True, False]
    assert loop.job.runs() == 3


@pytest.mark.parametrize(("name", "code"), [("unasked", "no_consent"), ("dag_node", "dag_node")])
def test_the_transform_lets_other_jobs_fail_as_before(run, pool, name, code):
    assert (run[name].codes, run[name].job.runs()) == ([code], 1)
    assert in_queue(pool, run[name].job, "JobStatus") in ("", "4")


def test_the_transform_leaves_a_job_its_own_retries(run):
    assert (run["retries"].codes, run["retries"].job.runs()) == (["scheduler_restarts"], 2)


@pytest.fixture
def control(pool, monkeypatch):
    for name, value in pool.env.items():
        monkeypatch.setenv(name, value)
    return CondorControl(Config())


def test_a_hold_that_a_person_places_between_check_and_release_stays(run, pool, control):
    job = run["unasked_hold"].job
    checked = control.look_up([job.id])[job.id]
    pool.run("condor_qedit", job.id, "Requirements", "false", user=labs.USER)
    pool.run("condor_release", job.id, user=labs.USER)
    pool.run("condor_hold", job.id, user=labs.USER)
    with pytest.raises(RefusedError):
        control.restart(checked, Changes())
    assert in_queue(pool, job, "JobStatus", "HoldReasonCode") == "5 1"


def test_a_late_release_spares_a_rerun_that_was_held_within_the_same_second(run, pool, control):
    job = run["loop"].job
    now = control.look_up([job.id])[job.id]
    with pytest.raises(RefusedError):
        control.restart(replace(now, restarts=now.restarts - 1), Changes())
    assert (in_queue(pool, job, "JobStatus"), job.runs()) == ("5", 3)


def test_a_job_avoids_a_suspect_machine_only_for_a_while(pool, control):
    job = submit(pool, ONCE, CONSENT)
    wait_for_hold(pool, job)
    live = control.look_up([job.id])[job.id]
    control.restart(live, Changes(excluded_nodes=live.nodes))
    labs.wait_until(
        lambda: (
            "no match" in in_queue(pool, job, "LastRejMatchReason")
            and int(in_queue(pool, job, "LastRejMatchTime > EnteredCurrentStatus ? 1 : 0"))
        ),
        PATIENCE_S,
    )
    assert (in_queue(pool, job, "JobStatus"), job.runs()) == ("1", 1)
    pool.run("condor_qedit", job.id, "FinishdAvoidUntil", "0")
    pool.run("condor_reschedule")
    labs.wait_until(lambda: job.runs() == 2, PATIENCE_S)


def test_why_tells_the_owner_of_a_held_job_what_to_expect(pool):
    jobs = [submit(pool, script, CONSENT) for script in (ONCE, BUG)]
    for job, expected in zip(jobs, (True, False), strict=True):
        wait_for_hold(pool, job)
        said = finishd("why", "--scheduler", "condor", job.id, env=pool.env).stdout
        assert ("finishd may release it" in said) is expected, said

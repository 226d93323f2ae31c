"""Crashes, twins and storms on a real Slurm. Each daemon is shown the records of its own jobs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.acceptance.restart.harness import (
    CONSENT,
    GATE,
    PATIENCE_S,
    Site,
    cancel,
    once,
    submit,
    wait_for,
)
from tests.support import labs
from tests.support.commands import json_lines, running

KILL = (
    "[ -e killed ] || {{ touch killed; until [ -s pid ]; do sleep 0.05; done;"
    ' kill -KILL "$(cat pid)"; {then}; }}'
)
# The lab makes a requeued job wait 6 s where a site has 120 s; this waits for the test instead.
KEEP_PENDING = 'case "$call" in *requeue*) scontrol update "JobId=$2" StartTime=now+900;; esac'

# Between each pair of steps there is a command, and the daemon dies just before or after it.
CRASHES = {
    "before the verdict": ("before", "squeue*"),
    "before the intent": ("before", "sinfo*"),
    "before the requeue": ("before", "*requeue*"),
    "after the requeue": ("after", "*requeue*"),
    "before the exclusion": ("before", "*ExcNodeList*"),
    "after the exclusion": ("after", "*ExcNodeList*"),
    "before the decision": ("after", "*--states=all"),
    "after the requeue, until the job runs": ("after", "*requeue*"),
}


def failed_jobs(slurm, count):
    jobs = [submit(slurm, once(then=GATE), CONSENT) for _ in range(count)]
    for job in jobs:
        job.wait_for("FAILED")
        labs.wait_until(job.records)
    return jobs


def start_now(job):
    """Once Slurm's own wait is over: until then the job's credential is revoked."""
    job.slurm.run("scontrol", "update", f"JobId={job.id}", "StartTime=now+6")


def crash_and_recover(folder, job, name):
    when, pattern = CRASHES[name]
    kill = KILL.format(then="exit 1" if when == "before" else "true")
    if name == "before the decision":  # All jobs are listed before the requeue as well.
        kill = f"! grep -q requeue calls || {kill}"
    hooks = {"before": "", "after": KEEP_PENDING}
    hooks[when] += f'\ncase "$call" in {pattern}) {kill};; esac'
    site = Site(folder, job.slurm, **hooks)
    site.append(job.records())
    with running("run", "--config", site.config, env=site.env) as daemon:
        (folder / "pid").write_text(str(daemon.process.pid))
        assert daemon.process.wait(PATIENCE_S) == -9
    if "until" in name:
        start_now(job)
        job.wait_for_runs(2)
    site.command("run", "--once")
    if "until" not in name:
        start_now(job)
    return site


@pytest.fixture(scope="module")
def crashes(slurm, tmp_path_factory):
    jobs = dict(zip(CRASHES, failed_jobs(slurm, len(CRASHES)), strict=True))
    try:
        with ThreadPoolExecutor(4) as pool:
            runs = {
                name: pool.submit(crash_and_recover, tmp_path_factory.mktemp("crash"), job, name)
                for name, job in reversed(jobs.items())
            }
        yield {name: (jobs[name], run) for name, run in runs.items()}
    finally:
        cancel(slurm, jobs.values())


@pytest.mark.parametrize("name", CRASHES)
def test_sigkill_between_any_two_steps_gives_exactly_one_restart(crashes, name):
    job, site = crashes[name][0], crashes[name][1].result()
    job.wait_for_runs(2)
    assert (job.show("%T"), job.restarts(), len(site.requeues())) == ("RUNNING", [1], 1)
    decision = site.story(job.id)[0]["decision"]
    assert decision["decision"] == "restarted"
    first, second = job.runs()
    if "until" in name:
        assert "before it could be changed" in decision["warnings"][0]
    else:
        assert (job.show("%x"), decision["changes"]) == (first, {"excluded_nodes": [first]})
        assert second != first


def test_a_verdict_that_comes_late_never_touches_the_running_attempt(crashes, slurm, tmp_path):
    job = crashes["before the decision"][0]
    job.wait_for_runs(2)
    site = Site(tmp_path, slurm)
    # Its log is gone, so this record has to say by itself that a restart would help.
    site.append(job.records().replace("JobState=FAILED", "JobState=NODE_FAIL"))
    site.command("run", "--once")
    assert site.story(job.id)[0]["decision"]["code"] == "superseded"
    assert (job.show("%T"), job.restarts(), site.requeues()) == ("RUNNING", [1], [])


def test_two_daemons_on_one_log_cause_one_restart(slurm, tmp_path):
    """The worst case: both have seen the job ended, and they requeue it at the same moment."""
    meet = (
        f'case "$call" in *requeue*) touch "{tmp_path}/here.$$";'
        f' until [ "$(ls {tmp_path} | grep -c here)" -ge 2 ]; do sleep 0.02; done;; esac'
    )
    sites = [Site(tmp_path / name, slurm, before=meet) for name in ("a", "b")]
    log = sites[0].log
    with ExitStack() as stack:
        daemons = [
            stack.enter_context(
                running("run", "--config", site.config, "--slurm", log, env=site.env)
            )
            for site in sites
        ]
        (job,) = failed_jobs(slurm, 1)
        stack.callback(cancel, slurm, [job])
        sites[0].append(job.records())
        decisions = [wait_for(daemon, "decision", job.id)[0] for daemon in daemons]
        assert [len(site.requeues()) for site in sites] == [1, 1]
        assert sorted(each["code"] for each in decisions) == ["restartable_cause", "superseded"]
        assert decisions[0]["attempt_id"] == decisions[1]["attempt_id"]
        assert job.restarts() == [1]


def test_a_storm_opens_the_breaker_until_resume(slurm, tmp_path):
    site = Site(tmp_path, slurm, breaker_restarts=3, max_waiting=0)
    *storm, later = jobs = failed_jobs(slurm, 7)
    try:
        site.append("".join(job.records() for job in storm))
        printed = json_lines(site.command("run", "--once").stdout)
        codes = [each["data"]["code"] for each in printed if each["type"].endswith("decision")]
        assert codes == ["restartable_cause"] * 3 + ["breaker_open"] * 3
        assert sorted(job.restarts() for job in storm) == [[0]] * 3 + [[1]] * 3
        assert "is closed" in site.command("resume").stdout
        site.append(later.records())
        site.command("run", "--once")
        assert later.restarts() == [1]
    finally:
        cancel(slurm, jobs)

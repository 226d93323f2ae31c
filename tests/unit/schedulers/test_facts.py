from datetime import timedelta

import pytest
from msgspec.structs import replace

from finishd.model.ending import State
from finishd.model.live import LiveJob, Phase
from finishd.model.verdict import Cause, DecidedBy, Evidence, Progress, Verdict
from finishd.schedulers import fact_of
from finishd.triage.combine import Reading, combine, needs_model
from tests.support.endings import ending

LINES = (Evidence(line=3, text="a line"),)


def log_says(cause, **fields):
    cause = Cause(cause)
    by = DecidedBy.NONE if cause is Cause.UNKNOWN else DecidedBy.RULE
    verdict = Verdict(
        action=cause.action,
        cause=cause,
        summary="S.",
        advice="A.",
        decided_by=by,
        evidence=LINES,
        **fields,
    )
    return Reading(verdict=verdict, excerpt=LINES)


def verdict_of(ended, reading=None, live=None):
    return combine(ended, fact_of(ended, live), reading or Reading())


def held(code, subcode=0, reason=""):
    details = {"hold_code": code, "hold_subcode": subcode, "hold_reason": reason}
    return ending("7.0", "condor", "held", details)


def evicted(**details):
    return ending("7.0", "condor", "evicted", details)


def lsf(state, reason):
    return ending("7", "lsf", state, {"exit_reason": f"TERM_{reason}"})


@pytest.mark.parametrize(
    ("ended", "cause"),
    [
        (ending(state="cancelled"), "cancelled"),
        (ending(state="timeout"), "time_limit"),
        (ending(state="out_of_memory"), "host_oom"),
        (ending(state="preempted"), "preempted"),
        (ending(state="requeued"), "requeued"),
        (ending(state="node_fail"), "node_failure"),
        (ending(signal=53), "configuration"),
        (ending(details={"derived_exit_code": "0:125"}), "host_oom"),
        (lsf("cancelled", "OWNER"), "cancelled"),
        (lsf("out_of_memory", "MEMLIMIT"), "host_oom"),
        (lsf("failed", "CWD_NOTEXIST"), "configuration"),
        (lsf("failed", "REMOVE_HUNG_JOB"), "hang"),
        (held(1, reason="memory Code 34 Subcode 0"), "cancelled"),
        (held(34, 102), "host_oom"),
        (held(34, 104), "disk_full"),
        (held(21, 102), "host_oom"),
        (held(26, 0, "Memory use of 300 MB is above the request of 200 MB"), "host_oom"),
        (held(3, 0, "PeriodicHold expression 'MemoryUsage > RequestMemory' was TRUE"), "host_oom"),
        (held(46), "time_limit"),
        (held(6, 2), "environment"),
        (held(6, 13), "permission"),
        (held(13, 2), "data"),
        (held(13, 256, "curl_plugin failed: returned error: 404 Not Found"), "data"),
        (held(12, 122), "disk_full"),
        (evicted(evict_code=1023), "cancelled"),
        (evicted(evict_code=1), "cancelled"),
        (evicted(evict_code=1008), "node_failure"),
        (evicted(evict_code=1022), "preempted"),
        (evicted(evict_code=21, evict_subcode=102), "host_oom"),
    ],
)
@pytest.mark.parametrize("log", ["network", "completed", "unknown"])
def test_the_scheduler_decides_whatever_the_log_says(ended, cause, log):
    verdict = verdict_of(ended, log_says(log))
    assert (verdict.cause, verdict.decided_by) == (cause, "scheduler")
    assert verdict.action is Cause(cause).action
    assert not needs_model(ended, fact_of(ended), log_says(log))


@pytest.mark.parametrize(
    ("ended", "cause"),
    [
        (ending(exit_code=127), "environment"),
        (ending(exit_code=126), "permission"),
        (ending(exit_code=139), "user_code"),
        (ending(signal=11), "user_code"),
        (ending(signal=9), "unknown"),
        (ending(signal=99), "unknown"),
        (ending(exit_code=1), "unknown"),
        (lsf("failed", "EXTERNAL_SIGNAL"), "unknown"),
        (
            held(3, 0, "OnExitHold expression 'ExitCode =!= 0 && MemoryUsage > 1' was TRUE"),
            "unknown",
        ),
        (held(26, 0, "'MemoryUsage > 9 || DiskUsage > 9' evaluated to TRUE"), "unknown"),
        (held(3, 7001, "Held for finishd: the job exited with code 127"), "environment"),
        (held(12, 2), "data"),
        (held(12, 110), "filesystem"),
        (held("x", None), "unknown"),
        (evicted(requeued=True), "requeued"),
        (ending(state="completed", details={"step_failed": True}), "unknown"),
    ],
)
def test_a_weak_fact_speaks_only_when_the_log_does_not(ended, cause):
    assert verdict_of(ended, log_says("unknown")).cause == cause
    assert verdict_of(ended, log_says("gpu_hardware")).cause == "gpu_hardware"
    assert needs_model(ended, fact_of(ended), log_says("unknown")) == (cause == "unknown")
    assert not needs_model(ended, fact_of(ended), log_says("user_code"))


def test_a_guess_yields_to_a_weak_fact_and_to_the_model():
    guess, silent = replace(log_says("user_code"), guessed=True), ending(exit_code=3)
    assert verdict_of(ending(exit_code=127), guess).cause == "environment"
    assert verdict_of(silent, guess).cause == "user_code"
    assert needs_model(silent, fact_of(silent), guess)


def test_a_failed_job_is_not_completed_because_its_log_says_done():
    verdict = verdict_of(ending(exit_code=3), log_says("completed"))
    assert (verdict.action, verdict.decided_by) == ("unknown", "none")
    assert verdict.summary == "The job exited with code 3, although its log says that it finished."


def test_a_time_limit_that_only_ended_a_hang_is_a_hang():
    verdict = verdict_of(ending(state="timeout"), log_says("hang"))
    assert (verdict.action, verdict.cause, verdict.evidence) == ("restart", "hang", LINES)


def test_a_time_limit_keeps_the_progress_and_the_failure_that_its_log_shows():
    progress = Progress(last_checkpoint=500)
    reading = log_says("network", progress=progress, resumable=True, suspect_nodes=("gpu02",))
    verdict = verdict_of(ending(state="timeout"), reading)
    assert (verdict.progress, verdict.resumable, verdict.evidence) == (progress, True, LINES)
    assert "network" in verdict.summary
    assert verdict.advice == reading.verdict.advice
    assert verdict.suspect_nodes == ()


def test_a_failed_node_is_named_only_when_that_is_certain():
    assert verdict_of(ending(state="node_fail")).suspect_nodes == ()
    assert verdict_of(ending(state="node_fail", nodes=("a",))).suspect_nodes == ("a",)
    named = log_says("node_failure", suspect_nodes=("gpu02",))
    assert verdict_of(ending(state="node_fail"), named).suspect_nodes == ("gpu02",)


def test_a_job_that_never_started_has_no_log_to_read():
    for scheduler, details in [("slurm", {"job_state": "CANCELLED"}), ("lsf", {"exit_info": 14})]:
        fact = fact_of(ending("7", scheduler, "cancelled", details, started_at=None, nodes=()))
        assert not fact.reads_log
        assert "before it started" in fact.summary


def test_a_step_oom_that_an_earlier_attempt_may_have_left_yields_to_the_log():
    live = LiveJob(job_id="7", user="u", phase=Phase.ENDED, restarts=1)
    ended = ending(details={"derived_exit_code": "0:125"})
    assert verdict_of(ended, log_says("network"), live).cause == "network"


def test_an_eviction_without_a_code_is_a_restart_only_if_the_job_runs_on():
    ended = evicted()

    def cause(**job):
        return verdict_of(ended, log_says("network"), LiveJob(job_id="7.0", user="u", **job)).cause

    assert verdict_of(ended, log_says("network")).cause == "unknown"
    assert cause(phase=Phase.PENDING) == "preempted"
    assert (
        cause(phase=Phase.RUNNING, started_at=ended.ended_at + timedelta(seconds=1)) == "preempted"
    )
    assert cause(phase=Phase.ENDED, state=State.CANCELLED, ended_at=ended.ended_at) == "cancelled"
    assert cause(phase=Phase.HELD, state=State.HELD) == "unknown"


def test_the_log_decides_an_ending_that_no_scheduler_vouches_for():
    seen = {"seen_in": "output"}
    assert verdict_of(ending(state="timeout", details=seen), log_says("hang")).cause == "hang"
    assert verdict_of(ending(details=seen), log_says("completed")).cause == "completed"
    assert verdict_of(ending(state="node_fail", details=seen)).cause == "unknown"
    assert verdict_of(ending(state="cancelled", details=seen), log_says("hang")).action == "stop"


def test_a_job_that_completed_after_a_cancelled_step_is_not_told_to_restart():
    completed = ending(state="completed", details={"step_failed": True})
    assert verdict_of(completed, log_says("step_cancelled")).action == "unknown"


def test_a_hold_reason_is_quoted_with_its_secrets_masked():
    verdict = verdict_of(held(13, 2, "cannot fetch https://bob:hunter2@example.org/a\nat all"))
    assert verdict.summary == (
        "The job was held: cannot fetch https://bob:[masked]@example.org/a at all."
    )


def test_one_fault_has_one_fingerprint():
    def fingerprint(used):
        return verdict_of(held(26, 0, f"Memory use of {used} MB on slot1@n{used}")).fingerprint

    assert fingerprint(300) == fingerprint(4000) != verdict_of(held(46)).fingerprint


@pytest.mark.parametrize(
    ("restarts", "logged", "cause"),
    [(0, "unknown", "unknown"), (1, "unknown", "completed"), (1, "gpu_oom", "gpu_oom")],
)
def test_a_failed_step_may_be_an_earlier_attempts(restarts, logged, cause):
    details = {"step_failed": True, "derived_exit_code": "1:0"}
    ended = replace(ending("slurm"), state=State.COMPLETED, details=details)
    live = LiveJob(job_id="1", user="ann", phase=Phase.ENDED, restarts=restarts)
    assert combine(ended, fact_of(ended, live), log_says(logged)).cause == cause

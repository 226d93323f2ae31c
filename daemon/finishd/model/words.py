"""Endings, causes and decisions in plain words, for terminals, notices and pages alike.

They are meant for a job's owner, so they name no setting, no other user and no other user's job.
"""

from collections.abc import Callable
from datetime import datetime

from finishd.model.decision import Decision, DecisionKind, Result
from finishd.model.ending import Ending, Scheduler, State
from finishd.model.stop import StopStep
from finishd.model.story import Story
from finishd.model.verdict import Cause, DecidedBy, Verdict
from finishd.model.watch import Standing
from finishd_parsers.hostlist import compress_hostlist

_CAUSES = {
    Cause.GPU_HARDWARE: "GPU fault",
    Cause.NETWORK: "network fault",
    Cause.NODE_FAILURE: "node failure",
    Cause.HANG: "hang",
    Cause.FILESYSTEM: "filesystem fault",
    Cause.SERVICE: "a service was down",
    Cause.PREEMPTED: "preempted",
    Cause.REQUEUED: "requeued",
    Cause.STEP_CANCELLED: "a step was cancelled",
    Cause.GPU_OOM: "out of GPU memory",
    Cause.HOST_OOM: "out of memory",
    Cause.USER_CODE: "error in the program",
    Cause.CONFIGURATION: "wrong configuration",
    Cause.ENVIRONMENT: "broken software environment",
    Cause.DATA: "bad or missing data",
    Cause.NUMERICAL: "numerical failure",
    Cause.DISK_FULL: "disk full",
    Cause.PERMISSION: "permission denied",
    Cause.TIME_LIMIT: "out of time",
    Cause.CANCELLED: "cancelled",
    Cause.COMPLETED: "completed",
    Cause.UNKNOWN: "cause unknown",
}
_VERBS = {
    State.COMPLETED: "completed",
    State.FAILED: "failed",
    State.TIMEOUT: "ran out of time",
    State.OUT_OF_MEMORY: "ran out of memory",
    State.NODE_FAIL: "lost a node",
}
# Each follows "not restarted: ". The keys are the codes of policy/answers.py.
_REFUSALS = {
    "inconsistent": "its record makes no sense",
    "completed": "it counts as completed",
    "cancelled": "it was cancelled",
    "scheduler_restarts": "the scheduler runs it again",
    "not_restartable": "a rerun would not help",
    "cause_unknown": "the cause is unknown",
    "cause_off": "restarts are switched off",
    "llm_not_trusted": "only a model named the cause",
    "too_old": "it ended too long ago",
    "scheduler_unavailable": "the scheduler did not answer",
    "other_cluster": "its cluster is out of reach",
    "purged": "the scheduler had forgotten it",
    "wrong_owner": "its record names the wrong owner",
    "superseded": "it had already run again",
    "still_running": "it was still running",
    "contradicted": "the scheduler contradicts its record",
    "no_consent": "it has not opted in",
    "opted_out": "it has opted out",
    "interactive": "it is interactive",
    "dag_node": "DAGMan decides on its retries",
    "held_by_person": "a person holds it",
    "held_by_site": "the site holds it",
    "not_requeueable": "it cannot be requeued",
    "not_held": "it had left the queue",
    "not_leader": "its leader decides for it",
    "already_decided": "it has had its restart",
    "crash_loop": "the same fault keeps ending it",
    "budget_spent": "its restarts are used up",
    "no_progress": "it saved no newer checkpoint",
    "memory_cap": "it has the most memory allowed",
    "no_remedy": "it cannot be given more memory",
    "paused": "restarts are paused",
    "outage": "an outage is not over",
    "breaker_open": "too many jobs failed at once",
    "array_cap": "its array has had many restarts",
    "user_cap": "its owner has had many restarts",
    "has_successor": "the next job of its chain has begun",
    "refused": "the scheduler refused",
    "unconfirmed": "the scheduler did not confirm it",
}
_WAITS = {
    "outage": "an outage is over",
    "paused": "restarts are no longer paused",
    "breaker_open": "a storm of failures has passed",
    "user_cap": "its owner's other restarts have thinned out",
    "array_cap": "its array's other restarts have thinned out",
}
RESULTS = {
    Result.RECOVERED: "The rerun completed.",
    Result.PROGRESSED: "The rerun got further.",
    Result.FAILED_AGAIN: "The rerun failed again.",
    Result.UNKNOWN: "How the rerun ended is not known.",
}
_SOURCES = {
    DecidedBy.SCHEDULER: "from the scheduler",
    DecidedBy.LLM: "says a model",
    DecidedBy.INCIDENT: "from the incident",
    DecidedBy.PERSON: "says a person",
}
_OPT_IN = {Scheduler.CONDOR: "+FinishdRestart = true"}
_STOPS = {
    StopStep.ASKED: "It is about to be stopped.",
    StopStep.WOULD_STOP: "finishd would stop it, but this is a dry run.",
    StopStep.SIGNALLED: "It has been signalled, and is about to be stopped.",
    StopStep.ACTING: "It is being stopped.",
    StopStep.STOPPED: "It has been stopped.",
}
_GIVING_UP = frozenset({"crash_loop", "budget_spent", "memory_cap", "no_progress"})


def source_in_words(verdict: Verdict) -> str | None:
    """Who gave the verdict."""
    return _SOURCES.get(verdict.decided_by) or (verdict.rule and f"rule {verdict.rule}")


def cause_in_words(cause: Cause) -> str:
    return _CAUSES[cause]


def how_it_ended(ending: Ending) -> str:
    """What follows "it", such as `failed with exit code 1 after 2h05m on gpu[01-04]`."""
    words = [_VERBS.get(ending.state) or f"was {ending.state}"]
    if ending.state is State.HELD and (ending.signal or ending.exit_code):
        words = ["was held when it failed"]
    if ending.signal:
        words.append(f"with signal {ending.signal}")
    elif ending.exit_code:
        words.append(f"with exit code {ending.exit_code}")
    if ending.elapsed_s is not None:
        words.append(f"after {duration(ending.elapsed_s)}")
    if ending.nodes:
        words.append(f"on {compress_hostlist(ending.nodes)}")
    return " ".join(words)


def duration(seconds: int) -> str:
    if seconds < 60:
        return f"{seconds}s"
    minutes, seconds = divmod(seconds, 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def rough_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def refusal_in_words(code: str) -> str:
    """A clause such as `a rerun would not help`."""
    return _REFUSALS.get(code, code.replace("_", " "))


def gave_up(decision: Decision) -> bool:
    """Whether finishd would have restarted the job, and has stopped trying."""
    return decision.decision is DecisionKind.FAILED or decision.code in _GIVING_UP


def decision_in_words(decision: Decision) -> str:
    """One sentence, as things stood when it was made."""
    if decision.decision is DecisionKind.FAILED:
        return f"finishd tried to restart it, but {refusal_in_words(decision.code)}."
    if decision.decision is DecisionKind.DECLINED:
        did = "has given up on" if gave_up(decision) else "did not restart"
        how = _OPT_IN.get(decision.scheduler, "finishd:restart")
        hint = f" with {how}" if decision.code == "no_consent" else ""
        return f"finishd {did} it: {refusal_in_words(decision.code)}{hint}."
    said = []
    if nodes := decision.changes.get("excluded_nodes"):
        said.append(f"away from {compress_hostlist(nodes)}")
    if memory_bytes := decision.changes.get("memory_bytes"):
        said.append(f"with {memory_bytes // 2**20:,} MiB of memory a node")
    if until := _WAITS.get(decision.waits_for or ""):
        said.append(f"to start once {until}")
    changed = f", {' and '.join(said)}" if said else ""
    if decision.decision is DecisionKind.WOULD_RESTART:
        return f"finishd would have restarted it{changed}, but restarts are only on trial here."
    did = "stopped and restarted" if decision.code == "stalled" else "restarted"
    asked = " at an administrator's request" if decision.code == "retry" else ""
    return f"finishd {did} it{asked}{changed}."


def tells_of_a_restart(note: str) -> bool:
    """Of a note on a job, which holds `decision_in_words`."""
    return "restarted it" in note


def what_was_done(story: Story) -> str | None:
    """One or two sentences; None if nothing has been decided."""
    if waiting := story.waiting:
        until = _WAITS.get(waiting.waits_for, "its turn has come")
        return f"finishd will have it run again once {until}."
    if (decision := story.standing_decision) is None:
        return None
    stale = " That was before its cause was revised." * story.decided_before_revision
    result = f" {RESULTS[story.outcome.result]}" if story.outcome else ""
    return decision_in_words(decision) + stale + result


def fate_in_words(
    it: Standing, step: StopStep | None, refusal: str | None, when: Callable[[datetime], str]
) -> str:
    """What will become of a running job that is stuck. `step` is how far its stop has come."""
    if step:
        return _STOPS.get(step) or f"It is left running. {refusal or ''}".strip()
    if it.stop_at:
        return f"It may be stopped {when(it.stop_at)}."
    if it.incident_id:
        return "It is left running, since other jobs fell silent with it."
    return "It may be stopped once the outage is over." if it.waits_for else "It is only reported."


def counted(count: int, noun: str) -> str:
    """`1 job`, `1,200 jobs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

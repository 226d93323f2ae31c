"""The last word on a verdict that the scheduler has confirmed: budget, brakes and remedies."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from finishd.config.restart import RestartConfig
from finishd.model.decision import Changes
from finishd.model.incident import Incident, IncidentKind
from finishd.model.live import LiveJob
from finishd.model.restarts import Load, PastAttempt
from finishd.model.verdict import Cause, JobVerdict
from finishd.policy.answers import Code, Decline, Restart
from finishd.policy.brakes import hold_back, refuse_pause, refuse_waiting
from finishd.policy.budget import Standing, standing, went_further
from finishd.policy.screen import refuse_crash_loop, retry_by

NO_REMEDY = Decline(Code.NO_REMEDY, "The job needs more memory, and cannot be given it here.")

ALREADY_DECIDED = Decline(
    Code.ALREADY_DECIDED, "This attempt, or a later one, has had its restart."
)

_NODE_FAULTS = (Cause.GPU_HARDWARE, Cause.NODE_FAILURE)
_MB = 2**20


def decide(
    verdict: JobVerdict,
    live: LiveJob,
    past: Sequence[PastAttempt],
    load: Load,
    policy: RestartConfig,
    now: datetime,
) -> Restart | Decline:
    """`past` is the job's other attempts, oldest first."""
    present = replace(PastAttempt.of(verdict, live.restarts), free=load.incident is not None)
    avoided = _suspects(verdict, live, load.incident) if policy.avoid_nodes else ()
    if person := retry_by(verdict):
        reason = f"{person} asked for the job to run again."
        return refuse_pause(load) or Restart(Code.RETRY, reason, Changes(excluded_nodes=avoided))
    if any(each.granted and not _precedes(each, present) for each in past):
        return ALREADY_DECIDED
    past = [each for each in past if _precedes(each, present)]
    spent = standing(past, present)
    if refusal := _refuse_budget(spent, policy):
        return refusal
    count = f"restart {spent.used + 1} of {policy.max_restarts}"
    if load.incident:
        count = f"at no cost to its budget, after the incident {load.incident.incident_id}"
    memory_bytes = None
    if verdict.cause is Cause.HOST_OOM:
        if not live.memory_bytes:
            return NO_REMEDY
        cap_bytes = (policy.max_memory_gib or 0) * 2**30
        memory_bytes = int(min(live.memory_bytes * policy.memory_factor, cap_bytes) // _MB) * _MB
        if memory_bytes <= live.memory_bytes:
            return Decline(Code.MEMORY_CAP, "The job already has restart.max_memory_gib of memory.")
        code, reason = Code.MORE_MEMORY, f"The job ran out of memory and gets more ({count})."
    elif verdict.cause is Cause.TIME_LIMIT:
        if present.checkpoint is None or not went_further(present, past):
            return Decline(Code.NO_PROGRESS, "The job ran out of time without a newer checkpoint.")
        code = Code.CHECKPOINT_ADVANCED
        reason = f"The job ran out of time after saving iteration {present.checkpoint} ({count})."
    else:
        code, reason = Code.RESTARTABLE_CAUSE, f"A rerun can cure {verdict.cause} ({count})."
    if hold := hold_back(load, policy):
        if refusal := refuse_waiting(hold, load, policy):
            return refusal
        reason += f" It has to wait. {hold.reason}"
    delay_s = backoff_s(spent.used, policy)
    changes = Changes(
        excluded_nodes=avoided,
        memory_bytes=memory_bytes,
        not_before=(now + timedelta(seconds=delay_s)).replace(microsecond=0) if delay_s else None,
    )
    return Restart(code, reason, changes, hold.code if hold else None)


def backoff_s(used: int, policy: RestartConfig) -> float:
    return min(policy.backoff_s * 2.0 ** min(used - 1, 60), policy.max_backoff_s) if used else 0


def _precedes(other: PastAttempt, present: PastAttempt) -> bool:
    """Two sources can give one attempt two ids, and messages can come in any order."""
    if other.restarts is not None and present.restarts is not None:
        return other.restarts < present.restarts
    return other.ended_at < present.ended_at


def _refuse_budget(spent: Standing, policy: RestartConfig) -> Decline | None:
    if refusal := refuse_crash_loop(spent.same_fault, policy):
        return refusal
    if spent.used >= policy.max_restarts:
        return Decline(Code.BUDGET_SPENT, f"All {policy.max_restarts} restarts are used.")
    if spent.ever >= policy.max_restarts_ever:
        return Decline(Code.BUDGET_SPENT, f"The job has been restarted {spent.ever} times in all.")
    return None


def _suspects(verdict: JobVerdict, live: LiveJob, incident: Incident | None) -> tuple[str, ...]:
    """Only nodes that the job really had: the names come from text that it printed."""
    if incident and incident.kind is IncidentKind.OUTAGE:
        return ()
    names = incident.nodes if incident else verdict.suspect_nodes
    named = {name.partition(".")[0].lower() for name in names}
    found = tuple(node for node in live.nodes if node.partition(".")[0].lower() in named)
    if not found and len(live.nodes) == 1 and verdict.cause in _NODE_FAULTS:
        return live.nodes
    return found

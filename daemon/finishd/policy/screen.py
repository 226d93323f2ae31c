"""The refusals that need nothing but the verdict, so that most endings cost no query."""

from datetime import datetime

from msgspec.structs import replace

from finishd.config.restart import Mode, RestartConfig
from finishd.model.ending import State, attempt_fields
from finishd.model.verdict import Action, Cause, DecidedBy, JobVerdict, revision_of
from finishd.policy.answers import Code, Decline

COMPLETED = Decline(Code.COMPLETED, "The scheduler counts the job as completed.")
CANCELLED = Decline(Code.CANCELLED, "A person cancelled or held the job.")


def screen(verdict: JobVerdict, policy: RestartConfig, now: datetime) -> Decline | None:
    ending, cause = verdict.ending, verdict.cause
    if refusal := refuse_nonsense(verdict):
        return refusal
    if ending.state is State.CANCELLED or cause is Cause.CANCELLED:
        return CANCELLED
    asked = retry_by(verdict) is not None
    if cause is Cause.STEP_CANCELLED and not asked:
        return Decline(Code.CANCELLED, "A step was cancelled, and a person may have done that.")
    if ending.state in (State.REQUEUED, State.EVICTED) or cause is Cause.REQUEUED:
        return Decline(Code.SCHEDULER_RESTARTS, "The scheduler has put the job back by itself.")
    if asked:
        return None
    if cause is Cause.COMPLETED:
        return COMPLETED
    if ending.state is State.COMPLETED and not counts_as_failed(verdict, policy):
        return COMPLETED
    if refusal := _refuse_cause(verdict, policy):
        return refusal
    if verdict.decided_by is DecidedBy.LLM and not policy.trust_llm:
        return Decline(
            Code.LLM_NOT_TRUSTED, f"Only a model says {cause}, and restart.trust_llm is off."
        )
    return refuse_age((now - ending.ended_at).total_seconds(), policy)


def retry_by(verdict: JobVerdict) -> str | None:
    """Who asked for this restart with `finishd retry`, if anybody did."""
    revision = revision_of(verdict)
    return revision.retry_by if revision else None


def for_retry(policy: RestartConfig) -> RestartConfig:
    """An administrator's word stands in for consent, but not against an opt-out."""
    return replace(policy, opt_in_users=("*",), after_failed_step=True)


def counts_as_failed(verdict: JobVerdict, policy: RestartConfig) -> bool:
    """Whether a job that the scheduler calls completed may be restarted all the same."""
    ending = verdict.ending
    # Only the scheduler's word on the step will do: a job's output may quote any error.
    step_failed = bool(ending.details.get("step_failed")) and not ending.from_output
    return policy.after_failed_step and step_failed and verdict.cause.action is Action.RESTART


def refuse_nonsense(verdict: JobVerdict) -> Decline | None:
    """What finishd never writes, but whoever may publish to the broker could."""
    ending = verdict.ending
    if any(getattr(verdict, field) != value for field, value in attempt_fields(ending).items()):
        return Decline(Code.INCONSISTENT, "The verdict and its ending name different attempts.")
    times = ending.submitted_at, ending.started_at, ending.ended_at
    if not all(1969 <= each.year <= 3000 for each in times if each):
        return Decline(Code.INCONSISTENT, "The ending has a time that cannot be.")
    return None


def refuse_age(age_s: float, policy: RestartConfig) -> Decline | None:
    if age_s <= policy.max_age_s:
        return None
    limit = f"restart.max_age_s ({policy.max_age_s:g} s)"
    return Decline(Code.TOO_OLD, f"The job has been left for longer than {limit}.")


def refuse_crash_loop(times: int, policy: RestartConfig) -> Decline | None:
    if times < policy.max_same_fault:
        return None
    return Decline(
        Code.CRASH_LOOP, f"The same fault has ended the job {times} times without progress."
    )


def _refuse_cause(verdict: JobVerdict, policy: RestartConfig) -> Decline | None:
    cause = verdict.cause
    if policy.mode_for(cause) is Mode.OFF:
        return Decline(Code.CAUSE_OFF, f"Restarts after {cause} are switched off.")
    if cause is Cause.HOST_OOM:
        if policy.max_memory_gib is not None:
            return None
        why = "The job needs more memory, and restart.max_memory_gib is not set."
    elif cause is Cause.TIME_LIMIT:
        if policy.continue_after_time_limit:
            return None
        why = "The job ran out of time, and restart.continue_after_time_limit is off."
    elif verdict.repeats and cause.action is Action.RESTART:
        # The verdict's own `stop` goes by a fixed count, and the site's limit outranks it.
        return refuse_crash_loop(verdict.repeats, policy)
    elif cause in policy.causes or cause.action is verdict.action is Action.RESTART:
        return None
    elif cause is Cause.UNKNOWN:
        return Decline(Code.CAUSE_UNKNOWN, "Nothing says why the job ended.")
    else:
        why = f"Running the job again would not cure its cause, {cause}."
    return Decline(Code.NOT_RESTARTABLE, why)

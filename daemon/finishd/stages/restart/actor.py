"""Carry out stored plans: ask the scheduler, act, and record the result.

A plan is on disk before any command is given, and so is the fact that one is about to be. After a
crash or a timeout the command is given again only with proof that the job has not moved.
"""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

import structlog
from msgspec.structs import replace

from finishd.config.restart import Mode
from finishd.errors import SchedulerUnavailableError
from finishd.model.decision import Changes, DecisionKind
from finishd.model.live import LiveJob
from finishd.model.message import decision_message
from finishd.model.restarts import Plan, Step
from finishd.policy.answers import Code, Decline
from finishd.policy.brakes import refuse_breaker, refuse_pause
from finishd.policy.chains import may_clear_up, refuse_successors, warn_of_stranded
from finishd.policy.confirm import confirm
from finishd.policy.moved import Movement, movement
from finishd.policy.screen import for_retry, refuse_age
from finishd.schedulers.base import Control, RefusedError
from finishd.stages.restart.decider import Decider
from finishd.stages.restart.schedulers import RETRY_S, Schedulers
from finishd.store import messages, past_attempts, plans
from finishd.store.database import Store

log = structlog.get_logger()

_MAX_TRIES = 100
_TRIES_FOR_PROOF = 5
"""A rerun's own record can still settle what the scheduler's answer leaves open."""
_SLOW_WRITE_S = 0.5
_SWITCHED_OFF = Decline(Code.CAUSE_OFF, "Restarts were switched off while this one waited.")


class _UnansweredError(SchedulerUnavailableError):
    """The command to restart was given, and may or may not have taken effect."""


class Actor:
    def __init__(self, store: Store, decider: Decider, schedulers: Schedulers) -> None:
        self._store = store
        self._decider = decider
        self._schedulers = schedulers

    def start(self, plan: Plan) -> None:
        """For a stored plan for which no command has been given."""
        self._run(self._save(replace(plan, step=Step.ACTING, commanded=False)))

    def resume(self, plan: Plan) -> None:
        """For a plan whose wait is over, or that a crash or an outage interrupted."""
        if plan.step is Step.WAITING:
            self.start(plan)
        else:
            self._run(plan)

    def call_off(self, plan: Plan) -> None:
        """For a plan that is still waiting, when restarts are turned off."""
        self._give_up(plan, DecisionKind.DECLINED, *_SWITCHED_OFF)

    def _run(self, plan: Plan) -> None:
        scheduler = plan.verdict.scheduler
        control = self._schedulers.controls[scheduler]
        try:
            if not control.reaches(plan.verdict.cluster):
                self._out_of_reach(plan)
                return
            if not plan.accepted:
                if not self._restart(plan, control):
                    return
                plan = self._save(replace(plan, accepted=True))
            if not plan.adjusted:
                changes, warnings = control.adjust(plan.live, plan.changes)
                warnings = (*plan.warnings, *warnings)
                plan = replace(plan, adjusted=True, changes=changes, warnings=warnings)
                if plan.waits_for and control.forgets_soon and changes.not_before:
                    # It cannot start now, and many more may have to be saved from the purge. The
                    # rest is done in the next step, with one listing for all.
                    self._save(plan)
                    return
            # The check and the command are two steps, and a successor can start between them.
            if refusal := refuse_successors(control.take_back(plan.live)):
                reason = f"{refusal.reason} The job had just been requeued, and was cancelled."
                self._give_up(plan, DecisionKind.DECLINED, refusal.code, reason)
                return
            children = control.revive(plan.live)
        except SchedulerUnavailableError as error:
            if isinstance(error, _UnansweredError):
                plan = replace(plan, commanded=True, unanswered=str(error))
            if self._schedulers.worth_retrying(scheduler, error) and plan.tries < _MAX_TRIES:
                self._put_off(plan)
            elif plan.accepted:
                warning = (
                    f"The job runs again, but it and its dependents may be unchanged: {error}."
                )
                self._succeed(plan, Changes(), [warning])
            else:
                reason = f"The scheduler did not confirm the restart: {error}."
                self._give_up(plan, DecisionKind.FAILED, Code.SCHEDULER_UNAVAILABLE, reason)
            return
        self._schedulers.answered(scheduler)
        stranded = warn_of_stranded(children.stranded, children.remedy)
        self._succeed(plan, replace(plan.changes, revived_jobs=children.revived), stranded)

    def _restart(self, plan: Plan, control: Control) -> bool:
        """Whether the job is on its way again. If not, the plan has been put off or given up."""
        # Everything slow comes before the look-up, so that the command follows it at once.
        successors = control.successors(plan.live)
        if may_clear_up(successors) and plan.tries < _TRIES_FOR_PROOF:
            self._put_off(plan)
            return False
        objection = self._second_thoughts(plan) or refuse_successors(successors)
        live, moved, refusal = self._look(plan, control)
        if not plan.commanded and not (refusal or objection):
            began = time.monotonic()
            self._save(replace(plan, commanded=True))
            if time.monotonic() - began > _SLOW_WRITE_S:
                live, moved, refusal = self._look(plan, control)
        if plan.commanded and moved is Movement.RAN_AGAIN:
            return True
        if plan.commanded and live is None:
            reason = "The job was purged before finishd could see whether it had restarted."
            return self._give_up(plan, DecisionKind.FAILED, Code.UNCONFIRMED, reason)
        if refusal := refusal or objection:
            return self._give_up(plan, DecisionKind.DECLINED, *refusal)
        if plan.commanded and moved is Movement.NONE_SEEN:
            return self._await_proof(plan)
        assert live is not None
        try:
            control.restart(live, plan.changes)
        except RefusedError as error:
            return self._refused(plan, control, error)
        except SchedulerUnavailableError as error:
            raise _UnansweredError(str(error)) from None
        return True

    def _look(
        self, plan: Plan, control: Control
    ) -> tuple[LiveJob | None, Movement, Decline | None]:
        """The job as it is now, how it has moved, and why it cannot be restarted, if so."""
        verdict = plan.verdict
        live = self._schedulers.fresh(verdict.scheduler, verdict.job_id)
        same = (
            live is not None
            and control.same_attempt(verdict.ending, live)
            and not self._decider.saw_rerun(verdict, live)
        )
        moved = movement(plan, live, same)
        in_place = moved in (Movement.NONE, Movement.NONE_SEEN)
        policy = for_retry(self._decider.policy) if plan.retry_by else self._decider.policy
        return live, moved, confirm(verdict, live, in_place, policy)

    def _refused(self, plan: Plan, control: Control, error: RefusedError) -> bool:
        _, moved, refusal = self._look(plan, control)
        if plan.commanded and moved is Movement.RAN_AGAIN:
            return True  # Our earlier command was still on its way.
        if refusal:
            return self._give_up(plan, DecisionKind.DECLINED, *refusal)
        reason = f"The scheduler refused: {error}."
        return self._give_up(plan, DecisionKind.FAILED, Code.REFUSED, reason)

    def _await_proof(self, plan: Plan) -> bool:
        if plan.tries < _TRIES_FOR_PROOF:
            self._put_off(plan)
            return False
        code, what = Code.UNCONFIRMED, "finishd was stopped in the middle of the restart"
        if plan.unanswered:
            code = Code.SCHEDULER_UNAVAILABLE
            what = f"The scheduler did not confirm the restart: {plan.unanswered.rstrip('. ')}"
        reason = (
            f"{what}. The attempt was so short that a rerun would look the same, so the command "
            "is not repeated. Requeue the job yourself if it has not run again."
        )
        return self._give_up(plan, DecisionKind.FAILED, code, reason)

    def _out_of_reach(self, plan: Plan) -> None:
        """The settings have changed since the plan was made, and its job id means nothing here."""
        reason = f"The commands on this host no longer reach the cluster {plan.verdict.cluster}."
        if plan.accepted:
            self._succeed(plan, Changes(), [reason])
        elif plan.commanded:
            self._give_up(plan, DecisionKind.FAILED, Code.UNCONFIRMED, reason)
        else:
            self._give_up(plan, DecisionKind.DECLINED, Code.OTHER_CLUSTER, reason)

    def _save(self, plan: Plan) -> Plan:
        plans.save(self._store, plan)
        return plan

    def _put_off(self, plan: Plan) -> None:
        self._save(replace(plan, due_at=time.time() + RETRY_S, tries=plan.tries + 1))

    def _second_thoughts(self, plan: Plan) -> Decline | None:
        """A reload, a pause or a storm may have come since the plan was made."""
        policy, now = self._decider.policy, datetime.now(UTC)
        if policy.mode_for(plan.verdict.cause) is not Mode.ENFORCE and not plan.retry_by:
            return _SWITCHED_OFF
        load = self._decider.load(plan.verdict, plan.live, now)
        if plan.waits_for:
            # Either it has been let go, or the scheduler is to keep it waiting.
            return None
        breaker = None if plan.retry_by else refuse_breaker(load)
        return refuse_pause(load) or breaker or refuse_age(now.timestamp() - plan.due_at, policy)

    def _succeed(self, plan: Plan, changes: Changes, warnings: Sequence[str]) -> None:
        verdict, now = plan.verdict, datetime.now(UTC)
        decision = self._decider.decision(
            *(verdict, DecisionKind.RESTARTED, plan.code, plan.reason),
            changes=changes,
            warnings=[*plan.warnings, *warnings],
            waits_for=plan.waits_for,
            revision=plan.revision,
        )
        with self._store.transaction():
            plans.save(self._store, replace(plan, step=Step.WATCHING, due_at=now.timestamp()))
            messages.add(self._store, [decision_message(decision, now)])
        log.info(
            "job_restarted",
            scheduler=verdict.scheduler.value,
            job_id=verdict.job_id,
            cause=verdict.cause.value,
            changes=decision.changes,
        )

    def _give_up(self, plan: Plan, kind: DecisionKind, code: Code, reason: str) -> bool:
        verdict = plan.verdict
        decision = self._decider.decision(verdict, kind, code, reason, revision=plan.revision)
        with self._store.transaction():
            plans.drop(self._store, plan)
            if kind is DecisionKind.DECLINED and code is not Code.SUPERSEDED:
                past_attempts.set_granted(self._store, verdict, plan.live, None)
            messages.add(self._store, [decision_message(decision, datetime.now(UTC))])
        if kind is DecisionKind.FAILED:
            log.error("restart_failed", job_id=verdict.job_id, code=code.value, reason=reason)
        return False

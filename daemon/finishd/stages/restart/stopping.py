"""Stop the stalled jobs that the watch asks for, and have them run again.

As with a restart, the intent is on disk before the command. The decision is published when the
attempt's ending comes, since only that has the attempt's id.
"""

import time
from datetime import UTC, datetime

import structlog
from msgspec.structs import replace

from finishd.config.restart import Mode
from finishd.errors import SchedulerUnavailableError
from finishd.model.decision import Decision, DecisionKind
from finishd.model.live import LiveJob
from finishd.model.restarts import PastAttempt, Plan, Step
from finishd.model.stop import Stop, StopStep
from finishd.model.verdict import JobVerdict
from finishd.policy.answers import Code, Decline, Restart
from finishd.policy.brakes import hold_back
from finishd.policy.decide import decide
from finishd.policy.stop import (
    DUMP_S,
    FRESH_S,
    as_verdict,
    refuse_stop,
    still_runs,
    was_ended_by,
    was_put_back,
)
from finishd.schedulers.base import Control, RefusedError
from finishd.stages.restart.decider import Decider
from finishd.stages.restart.schedulers import Schedulers
from finishd.store import past_attempts, plans, stops
from finishd.store.database import Store

log = structlog.get_logger()

_ASK_AGAIN_S = 60
"""After a refusal, which a pause's end or a reload may have lifted."""
_FORGET_SIGNAL_S = 600


class Stopping:
    def __init__(self, store: Store, decider: Decider, schedulers: Schedulers) -> None:
        self._store, self._decider, self._schedulers = store, decider, schedulers

    def step(self, deadline: float) -> None:
        down = set()
        for stop in stops.every(self._store):
            if time.monotonic() > deadline:
                return
            try:
                if stop.scheduler not in down:
                    self._advance(stop, self._schedulers.controls[stop.scheduler])
            except SchedulerUnavailableError as error:
                self._schedulers.worth_retrying(stop.scheduler, error)
                down.add(stop.scheduler)

    def conclude(self, verdict: JobVerdict) -> Decision | None:
        """The decision on an ending that a stop has brought about. Call it in a transaction."""
        if not was_put_back(verdict.ending):
            return None
        known = stops.of_job(self._store, verdict.scheduler, verdict.job_id)
        if (
            stop := next((each for each in known if was_ended_by(each, verdict.ending)), None)
        ) is None:
            return None
        code, reason = Code.STALLED.value, f"The job had stalled, and was stopped. {stop.reason}"
        plan = Plan(
            verdict=verdict,
            live=stop.live,
            code=code,
            reason=reason,
            changes=stop.changes,
            step=Step.WATCHING,
            due_at=time.time(),
        )
        plans.save(self._store, plan)
        stops.drop(self._store, stop)
        return self._decider.decision(
            *(verdict, DecisionKind.RESTARTED, code, reason),
            changes=stop.changes,
            warnings=stop.warnings,
        )

    def _advance(self, stop: Stop, control: Control) -> None:
        age_s = time.time() - stop.stepped_at
        if stop.step is StopStep.ACTING:
            self._after_command(stop, control)
        elif stop.step is StopStep.SIGNALLED and abs(age_s) > _FORGET_SIGNAL_S:
            stops.drop(self._store, stop)
        elif _is_fresh(stop):
            rest_s = {StopStep.ASKED: 0, StopStep.SIGNALLED: DUMP_S}.get(stop.step, _ASK_AGAIN_S)
            if stop.step is not StopStep.STOPPED and not 0 <= age_s < rest_s:
                self._try(stop, control)

    def _try(self, stop: Stop, control: Control) -> None:
        policy = self._decider.policy
        live = self._look_up(stop, control)
        answer = refuse_stop(stop, live, policy, datetime.now(UTC)) or self._weigh(stop, live)
        if isinstance(answer, Decline):
            # A job that has died of the signal is still to get the stall's verdict.
            if stop.step is not StopStep.SIGNALLED or still_runs(stop, live):
                self._note(stop, StopStep.DECLINED, *answer)
            return
        assert live is not None
        changes, warnings = control.fit(live, answer.changes)
        stop = replace(stop, live=live, changes=changes, warnings=warnings)
        said = answer.code, answer.reason
        try:
            if policy.mode_for(stop.verdict.cause) is not Mode.ENFORCE:
                self._note(stop, StopStep.WOULD_STOP, *said)
            elif policy.stall_signal and control.can_signal and stop.step is not StopStep.SIGNALLED:
                if self._note(stop, StopStep.SIGNALLED, *said):
                    control.signal(live, policy.stall_signal)
            elif acting := self._note(stop, StopStep.ACTING, *said):
                self._command(acting, control)
        except RefusedError as error:
            self._note(stop, StopStep.DECLINED, Code.REFUSED, f"The scheduler refused: {error}.")

    def _weigh(self, stop: Stop, live: LiveJob | None) -> Restart | Decline:
        """A job that would have to wait is left running, since it may yet recover."""
        assert live is not None
        now, policy = datetime.now(UTC), self._decider.policy
        verdict = as_verdict(stop, now)
        past_attempts.forget_namesakes(self._store, verdict, live)
        past = past_attempts.others(self._store, verdict, live)
        load = self._decider.load(verdict, live, now)
        return hold_back(load, policy) or decide(verdict, live, past, load, policy, now)

    def _command(self, stop: Stop, control: Control) -> None:
        # The scheduler cannot tell one attempt from the next, so nothing comes between these two.
        if not still_runs(stop, self._look_up(stop, control)) or not _is_fresh(stop):
            stops.save(self._store, replace(stop, step=StopStep.ASKED))
            return
        control.stop(stop.live, stop.changes)
        self._record(stop, control)

    def _after_command(self, stop: Stop, control: Control) -> None:
        """After a crash or a timeout. If the job runs on, it takes a new look to try again."""
        if still_runs(stop, self._look_up(stop, control)):
            if abs(time.time() - stop.stepped_at) > FRESH_S:
                stops.save(self._store, replace(stop, step=StopStep.ASKED, looked_at=0))
        else:
            self._record(stop, control)

    def _record(self, stop: Stop, control: Control) -> None:
        now = datetime.now(UTC)
        verdict = as_verdict(stop, now)
        with self._store.transaction():
            attempt = PastAttempt.of(verdict, stop.live.restarts)
            past_attempts.add(self._store, verdict, attempt, stop.live)
            self._decider.grant(verdict, stop.live, now)
        changes, warnings = control.adjust(stop.live, stop.changes)
        done = {"changes": changes, "warnings": (*stop.warnings, *warnings)}
        stops.save(self._store, replace(stop, step=StopStep.STOPPED, **done))
        log.warning("job_stopped", job_id=stop.live.job_id, cause=stop.verdict.cause.value)

    def _look_up(self, stop: Stop, control: Control) -> LiveJob | None:
        job_id = stop.live.job_id
        return control.look_up([job_id]).get(job_id) if control.reaches(stop.cluster) else None

    def _note(self, stop: Stop, step: StopStep, code: Code, reason: str) -> Stop | None:
        """None if the watch has withdrawn its request meanwhile."""
        with self._store.transaction():
            known = stops.find(self._store, stop.scheduler, stop.live)
            if known is None or not known.looked_at:
                return None
            said = {"step": step, "code": code.value, "reason": reason}
            noted = replace(stop, **said, stepped_at=time.time(), looked_at=known.looked_at)
            stops.save(self._store, noted)
        # The watch may ask once more for an attempt that has just been stopped.
        routine = step is StopStep.ACTING or code is Code.SUPERSEDED
        if (known.step, known.code) != (step, code) and not routine:
            log.info(f"stall_{step}", job_id=stop.live.job_id, code=code.value, reason=reason)
        return noted


def _is_fresh(stop: Stop) -> bool:
    return 0 <= time.time() - stop.looked_at <= FRESH_S

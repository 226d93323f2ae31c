"""Let waiting restarts go when their time has come, and tell the scheduler.

A wait holds the start time that its job should have, and the one that it was last given. Every
change is stored first and told afterwards, and telling twice does no harm.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import structlog
from msgspec.structs import replace

from finishd.config.restart import RestartConfig
from finishd.errors import SchedulerUnavailableError
from finishd.model.decision import Decision
from finishd.model.ending import State
from finishd.model.incident import Incident, IncidentKind
from finishd.model.live import LiveJob, Phase
from finishd.model.message import VerdictMessage
from finishd.model.restarts import Plan, Step
from finishd.model.waiting import Wait
from finishd.policy import waves
from finishd.policy.answers import Code
from finishd.policy.brakes import hold_back, refuse_breaker, refuse_pause, refuse_waiting
from finishd.stages.restart.decider import Decider
from finishd.stages.restart.probe import Probe
from finishd.stages.restart.schedulers import Schedulers
from finishd.store import brakes, incidents, messages, plans, waits, work
from finishd.store.database import Queue, Store

log = structlog.get_logger()

_EVERY_S = 1
_ASK_EVERY_S = 3


class Waiting:
    def __init__(
        self, store: Store, decider: Decider, schedulers: Schedulers, policy: RestartConfig
    ) -> None:
        self._store, self._decider, self._schedulers = store, decider, schedulers
        self._policy = policy
        self._probe = Probe(policy.probe_command) if policy.probe_command else None
        self._adopted: dict[str, int] = {}
        self._ran_at = self._asked_at = 0.0
        self.behind = False
        """Whether a start time has yet to be told."""

    def step(self, deadline: float) -> None:
        outages = incidents.still_open(self._store, IncidentKind.OUTAGE)
        grown = [each for each in outages if self._adopted.get(each.incident_id) != each.failures]
        for outage in grown:
            self._adopt(outage)
        self._adopted = {each.incident_id: each.failures for each in outages}
        if not (grown or self.behind) and time.monotonic() - self._ran_at < _EVERY_S:
            return
        self._ran_at, self.behind = time.monotonic(), False
        if waits.any_left(self._store):
            waits.tidy(self._store, time.time())
            self._release(outages)
            self.tell(deadline)

    def holds(self, plan: Plan) -> bool:
        """For a plan that is due: whether a brake makes it wait on, rather than end it."""
        now = datetime.now(UTC)
        load = self._decider.load(plan.verdict, plan.live, now)
        had_its_turn = plan.waits_for or plan.retry_by
        hold = refuse_pause(load) or (None if had_its_turn else refuse_breaker(load))
        if not hold or (not plan.waits_for and refuse_waiting(hold, load, self._policy)):
            return False
        wait = self._decider.wait_for(hold.code, plan.verdict, plan.live, now)
        with self._store.transaction():
            waits.save(self._store, replace(wait, told=wait.until))
            plans.save(self._store, replace(plan, waits_for=wait.code, due_at=wait.until))
        return True

    def _adopt(self, outage: Incident) -> None:
        """Restarts that were granted before their jobs were known as the outage's victims."""
        now = datetime.now(UTC)
        with self._store.transaction():
            for plan in plans.of_victims(self._store, outage.incident_id):
                if plan.waits_for == Code.OUTAGE or plan.retry_by or not self._policy.max_waiting:
                    continue
                wait = self._decider.wait_for(Code.OUTAGE, plan.verdict, plan.live, now)
                before = waits.find(self._store, wait.attempt_id)
                waits.save(self._store, replace(wait, told=before and before.told))
                changes = replace(plan.changes, excluded_nodes=())
                plans.save(self._store, replace(plan, waits_for=wait.code, changes=changes))

    def _release(self, outages: Sequence[Incident]) -> None:
        now, everyone = time.time(), waits.real(self._store)
        if brakes.paused(self._store):
            # Nothing may start in a pause, so the far start times keep their distance.
            soon, far = now + self._policy.max_wait_s / 2, now + self._policy.max_wait_s
            near = [each for each in everyone if each.released_at is None and each.until < soon]
            self._save([replace(each, until=far) for each in near])
            return
        by_outage: dict[str | None, list[Wait]] = defaultdict(list)
        for wait in everyone:
            by_outage[wait.incident_id].append(wait)
        ask = time.monotonic() - self._asked_at >= _ASK_EVERY_S
        for outage in outages:
            if (theirs := by_outage.pop(outage.incident_id, None)) and ask:
                self._asked_at = time.monotonic()
                self._try(outage, theirs, now)
        self._release_others([wait for some in by_outage.values() for wait in some], now)

    def _release_others(self, others: Sequence[Wait], now: float) -> None:
        """In the order of their coming, and no faster than the caps and the breaker allow."""
        moment, stuck = datetime.fromtimestamp(now, UTC), set()
        with self._store.transaction():
            for wait in others:
                group = wait.scheduler, wait.cluster, wait.user, wait.array_id, wait.incident_id
                if wait.released_at is not None:
                    if wait.is_told:
                        waits.drop(self._store, [wait.attempt_id])
                    continue
                overdue = wait.until <= now
                if (group in stuck and not overdue) or not (plan := self._plan(wait)):
                    continue
                load = self._decider.load(plan.verdict, plan.live, moment)
                if hold_back(load, self._policy) and not overdue:
                    stuck.add(group)
                    continue
                self._decider.grant(plan.verdict, plan.live, moment)
                waits.save(self._store, replace(wait, released_at=now))

    def _try(self, outage: Incident, theirs: Sequence[Wait], now: float) -> None:
        overdue = [each for each in theirs if each.released_at is None and each.until <= now]
        waits.drop(self._store, [each.attempt_id for each in overdue])
        waiting = [each for each in theirs if each.released_at is None and each.until > now]
        released = [each for each in theirs if each.released_at is not None]
        trial, move = waits.trial(self._store, outage.incident_id), None
        if trial.wave or not waiting:
            try:
                reruns = self._reruns(outage, released)
            except SchedulerUnavailableError:
                return
            move = waves.judge_wave(trial, outage, waiting, reruns, now)
        elif waves.is_due(trial, outage, now):
            if self._probe is None:
                move = waves.send_canary(trial, waiting, now)
            elif (passed := self._probe.passes(outage)) is not None:
                move = waves.after_probe(trial, waiting, passed, now)
        if move is None:
            return
        with self._store.transaction():
            waits.set_trial(self._store, outage.incident_id, move.trial)
            self._save([replace(each, released_at=now) for each in move.release])
            self._save([replace(each, released_at=None) for each in move.take_back])
            waits.drop(self._store, [each.attempt_id for each in move.forget])
        released_jobs = [each.job_id for each in move.release]
        log.info("outage_tried", incident=outage.incident_id, said=move.said, jobs=released_jobs)

    def _reruns(self, outage: Incident, released: Sequence[Wait]) -> list[waves.Rerun]:
        control = self._schedulers.controls[outage.scheduler]
        jobs = control.look_up([each.job_id for each in released]) if released else {}
        reruns = []
        for wait in released:
            live, plan = jobs.get(wait.job_id), self._plan(wait)
            # In this order, so that no verdict comes between the two looks and is missed by both.
            judged = live is not None and self._is_judged(wait, live)
            again = incidents.times_hit(self._store, outage.incident_id, wait.job_id) > wait.tries
            pending = live is not None and (live.phase is Phase.PENDING or live.started_at is None)
            unstarted = plan is not None and (plan.step is not Step.WATCHING or pending)
            reruns.append(waves.Rerun(wait, live, again or not unstarted, again, judged))
        return reruns

    def _is_judged(self, wait: Wait, live: LiveJob) -> bool:
        if live.ended_at is None or live.state is State.COMPLETED:
            return False
        same_attempt = self._schedulers.controls[wait.scheduler].same_attempt
        return any(
            isinstance(message, VerdictMessage)
            and message.data.attempt_id != wait.attempt_id
            and message.data.scheduler is wait.scheduler
            and same_attempt(message.data.ending, live)
            and not work.is_queued(self._store, Queue.INCIDENTS, wait.job_id, message.id)
            for message in messages.about_job(self._store, wait.job_id)
        )

    def tell(self, deadline: float) -> None:
        """Give each job the start time that its wait has now."""
        untold = [each for each in waits.real(self._store) if not each.is_told]
        down = set()
        # Holding a job back is more urgent than letting one go.
        for wait in sorted(untold, key=lambda each: each.released_at is not None):
            if time.monotonic() > deadline:
                self.behind = True
                return
            plan = self._plan(wait)
            if wait.scheduler in down or (plan and plan.step is Step.ACTING):
                continue
            try:
                told = plan is not None and self._set_start(plan, wait)
            except SchedulerUnavailableError as error:
                self._schedulers.worth_retrying(wait.scheduler, error)
                down.add(wait.scheduler)
                continue
            if told or wait.released_at is not None:
                waits.save(self._store, replace(wait, told=wait.start_at))
            else:
                waits.drop(self._store, [wait.attempt_id])

    def _set_start(self, plan: Plan, wait: Wait) -> bool:
        """False if the rerun has begun, or is no longer finishd's to move."""
        if plan.step is Step.WAITING:
            plans.save(self._store, replace(plan, due_at=wait.start_at))
            return True
        control = self._schedulers.controls[wait.scheduler]
        return control.reaches(wait.cluster) and control.reschedule(
            plan.live, wait.start_at, wait.told, self._wrongly_excluded(wait)
        )

    def _wrongly_excluded(self, wait: Wait) -> set[str]:
        """The nodes that were blamed for the outage before it was recognised."""
        return {
            node
            for message in messages.about_job(self._store, wait.job_id)
            if wait.incident_id
            and isinstance(decision := message.data, Decision)
            and incidents.id_of_attempt(self._store, decision.attempt_id) == wait.incident_id
            for node in decision.changes.get("excluded_nodes", ())
        }

    def _plan(self, wait: Wait) -> Plan | None:
        return plans.find(self._store, wait.attempt_id)

    def _save(self, changed: Sequence[Wait]) -> None:
        if changed:
            with self._store.transaction():
                for wait in changed:
                    waits.save(self._store, wait)

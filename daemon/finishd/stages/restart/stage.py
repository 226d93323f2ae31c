"""Take verdicts from the store in batches, and see each through to its decision."""

import time
from collections import defaultdict, deque
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from finishd.backoff import Backoff
from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.decision import Decision, DecisionKind
from finishd.model.ending import Scheduler
from finishd.model.live import LiveJob, Phase
from finishd.model.message import VerdictMessage, decision_message, decode
from finishd.model.restarts import Plan, Step
from finishd.model.verdict import JobVerdict
from finishd.policy.answers import Code, Decline, Restart
from finishd.policy.chains import may_clear_up, refuse_successors, warn_of_stranded
from finishd.policy.decide import NO_REMEDY
from finishd.stages.restart.actor import Actor
from finishd.stages.restart.decider import Decider, make_decision
from finishd.stages.restart.outcomes import Outcomes
from finishd.stages.restart.schedulers import RETRY_S, Schedulers
from finishd.stages.stage import Stage
from finishd.store import messages, plans, work
from finishd.store.database import Queue, Store
from finishd.store.work import Work

_BATCH = 2500
_A_TRANSACTION = 250
_LONGEST_STEP_S = 10
# A log can be ahead of its scheduler by a moment; an epilog can keep a job completing for minutes.
_TRIES_WHILE = {Phase.RUNNING: 4, Phase.COMPLETING: 60}
_TRIES_FOR_SUCCESSORS = 8
_ASKING_AGAIN = Backoff(first_s=0.2, longest_s=5)


class Case(NamedTuple):
    work: Work
    verdict: JobVerdict


class RestartStage(Stage):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("restart", store.arrived[Queue.RESTART])
        self._store = store
        self._outcomes = Outcomes(store)
        self._deadline = 0.0
        self.reload(config)

    def reload(self, config: Config) -> None:
        if Queue.RESTART not in self._store.queues:
            config = replace(config, restart=replace(config.restart, mode=Mode.OFF))
        self._config = config
        self._decider = Decider(self._store, config.restart)
        self._schedulers = Schedulers(config)
        self._actor = Actor(self._store, self._decider, self._schedulers)

    def idle(self) -> bool:
        """A restart that is backing off is on disk, and need not keep `--once` waiting."""
        return not (
            work.any_left(self._store, Queue.RESTART)
            or plans.count(self._store, Step.ACTING)
            or plans.at_step(self._store, Step.WAITING, time.time())
            or self._outcomes.pending()
        )

    def step(self) -> float:
        self._deadline = time.monotonic() + _LONGEST_STEP_S
        self._schedulers.forget_answers()
        self._resume_plans()
        # First, so that an attempt's outcome comes before the decision on it.
        self._outcomes.collect()
        batch = work.due(self._store, Queue.RESTART, time.time(), _BATCH)
        batch += work.fresh(self._store, Queue.RESTART, 0, _BATCH - len(batch))
        if batch:
            for scheduler, cases in self._screen(batch).items():
                self._ask(scheduler, cases)
        self._outcomes.poll(self._schedulers, self._config.restart.outcome_poll_s)
        if batch:
            return 0
        return 1 if self.idle() else 0.1

    def _resume_plans(self) -> None:
        now = time.time()
        if self._config.restart.mode is Mode.OFF:
            for plan in plans.at_step(self._store, Step.WAITING):
                self._actor.call_off(plan)
        # A retry that seems further off than it can be was dated before the clock was set back.
        acting = plans.at_step(self._store, Step.ACTING)
        due = [plan for plan in acting if not now < plan.due_at <= now + RETRY_S]
        for plan in due + plans.at_step(self._store, Step.WAITING, now):
            self._actor.resume(plan)
            self._outcomes.look_back()
            if time.monotonic() > self._deadline:
                break

    def _screen(self, batch: list[Work]) -> dict[Scheduler, list[Case]]:
        """Decline what needs no scheduler, and return the rest."""
        left: dict[Scheduler, list[Case]] = defaultdict(list)
        if self._config.restart.mode is Mode.OFF:
            work.finish(self._store, Queue.RESTART, batch)
            return left
        now = datetime.now(UTC)
        for start in range(0, len(batch), _A_TRANSACTION):
            declined = []
            with self._store.transaction():
                for item in batch[start : start + _A_TRANSACTION]:
                    message = decode(item.body)
                    assert isinstance(message, VerdictMessage)
                    case = Case(item, message.data)
                    if refusal := self._decider.screen(case.verdict, now):
                        declined.append(_declined(case, refusal))
                    else:
                        left[case.verdict.scheduler].append(case)
                self._finish(declined)
        return left

    def _ask(self, scheduler: Scheduler, cases: list[Case]) -> None:
        """Cases that the step has no time for stay queued."""
        control = self._schedulers.controls[scheduler]
        waiting = deque(cases)
        try:
            clusters = {case.verdict.cluster for case in cases}
            reached = set(filter(control.reaches, clusters))
            job_ids = [case.verdict.job_id for case in cases if case.verdict.cluster in reached]
            jobs = dict(self._schedulers.look_up(scheduler, job_ids))
            while waiting:
                if granted := self._decline_up_to_a_restart(waiting, reached, jobs):
                    self._grant(waiting[0], *granted)
                    waiting.popleft()
                    if time.monotonic() > self._deadline:
                        break
        except SchedulerUnavailableError as error:
            if self._schedulers.worth_retrying(scheduler, error):
                later = [case.work for case in waiting]
                work.put_off(self._store, Queue.RESTART, later, time.time() + RETRY_S)
                return
            refusal = Decline(Code.SCHEDULER_UNAVAILABLE, f"Cannot ask the scheduler: {error}.")
            self._finish([_declined(case, refusal) for case in waiting])
        else:
            if job_ids and not plans.count(self._store, Step.ACTING):
                self._schedulers.answered(scheduler)

    def _decline_up_to_a_restart(
        self, waiting: deque[Case], reached: set[str], jobs: dict[str, LiveJob]
    ) -> tuple[LiveJob, Restart] | None:
        """One transaction, without a command in it. A case that gets a restart stays first."""
        now = datetime.now(UTC)
        with self._store.transaction():
            for _ in range(min(len(waiting), _A_TRANSACTION)):
                item, verdict = case = waiting[0]
                live = jobs.get(verdict.job_id)
                answer = self._answer(verdict, live, verdict.cluster in reached, now)
                if isinstance(answer, Restart):
                    assert live is not None
                    return live, answer
                tries = _TRIES_WHILE.get(live.phase, 0) if live else 0
                if answer.code is Code.STILL_RUNNING and item.tries < tries:
                    self._ask_again(item)
                else:
                    self._decline(case, answer)
                waiting.popleft()
        return None

    def _answer(
        self, verdict: JobVerdict, live: LiveJob | None, reached: bool, now: datetime
    ) -> Restart | Decline:
        if not reached:
            reason = f"The commands on this host do not reach the cluster {verdict.cluster}."
            return Decline(Code.OTHER_CLUSTER, reason)
        control = self._schedulers.controls[verdict.scheduler]
        if live and not live.obstacle:
            live = replace(live, obstacle=control.as_recorded(verdict.ending).obstacle)
        same = live is not None and control.same_attempt(verdict.ending, live)
        return self._decider.decide(verdict, live, same, now)

    def _grant(self, case: Case, live: LiveJob, restart: Restart) -> None:
        verdict = case.verdict
        control = self._schedulers.controls[verdict.scheduler]
        successors = control.successors(live)
        if may_clear_up(successors) and case.work.tries < _TRIES_FOR_SUCCESSORS:
            self._ask_again(case.work)
            return
        if refusal := refuse_successors(successors):
            self._decline(case, refusal)
            return
        changes, warnings = control.fit(live, restart.changes)
        now = datetime.now(UTC)
        if restart.changes.memory_bytes and not changes.memory_bytes:
            self._decline(case, NO_REMEDY)
        elif self._config.restart.mode_for(verdict.cause) is Mode.DRY_RUN:
            children = control.children(live)
            changes = replace(changes, revived_jobs=children.revived)
            decision = make_decision(
                *(verdict, DecisionKind.WOULD_RESTART, restart.code, restart.reason, changes),
                warnings=[*warnings, *warn_of_stranded(children.stranded, children.remedy)],
            )
            with self._store.transaction():
                self._decider.grant(verdict, live, now)
                self._finish([(case, decision)])
        else:
            wait_until = None if control.forgets_soon else changes.not_before
            plan = Plan(
                verdict=verdict,
                live=live,
                code=restart.code.value,
                reason=restart.reason,
                changes=changes,
                warnings=warnings,
                step=Step.WAITING if wait_until else Step.ACTING,
                due_at=(wait_until or now).timestamp(),
            )
            with self._store.transaction():
                self._decider.grant(verdict, live, now)
                plans.save(self._store, plan)
                work.finish(self._store, Queue.RESTART, [case.work])
            if not wait_until:
                self._actor.start(plan)

    def _ask_again(self, item: Work) -> None:
        due_at = time.time() + _ASKING_AGAIN.pause_s(item.tries + 1)
        work.put_off(self._store, Queue.RESTART, [item], due_at)

    def _decline(self, case: Case, refusal: Decline) -> None:
        self._finish([_declined(case, refusal)])

    def _finish(self, decided: list[tuple[Case, Decision]]) -> None:
        now = datetime.now(UTC)
        with self._store.transaction():
            messages.add(self._store, [decision_message(decision, now) for _, decision in decided])
            work.finish(self._store, Queue.RESTART, [case.work for case, _ in decided])


def _declined(case: Case, refusal: Decline) -> tuple[Case, Decision]:
    return case, make_decision(case.verdict, DecisionKind.DECLINED, *refusal)

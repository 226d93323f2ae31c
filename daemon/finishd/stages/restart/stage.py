"""The restart stage: the jobs that wait, plans that are due, stops, outcomes, and new verdicts."""

import math
import time

from msgspec.structs import replace

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.model.restarts import Step
from finishd.stages.restart.cases import Cases
from finishd.stages.restart.outcomes import Outcomes
from finishd.stages.restart.schedulers import RETRY_S
from finishd.stages.restart.waiting import Waiting
from finishd.stages.stage import Stage
from finishd.store import plans, work
from finishd.store.database import Queue, Store
from finishd.store.work import Work

_BATCH = 2500
_SHARE_OF_A_STEP_S = 2
"""For each of its four kinds of command. Short, since a restart that an outage has overtaken must
be held back before the scheduler starts it."""


class RestartStage(Stage):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("restart", store.arrived[Queue.RESTART])
        self._store = store
        self._outcomes = Outcomes(store)
        self.reload(config)

    def reload(self, config: Config) -> None:
        if Queue.RESTART not in self._store.queues:
            config = replace(config, restart=replace(config.restart, mode=Mode.OFF))
        self._policy = config.restart
        self._cases = cases = Cases(self._store, config)
        self._waiting = Waiting(self._store, cases.decider, cases.schedulers, config.restart)

    def idle(self) -> bool:
        """A restart that backs off or waits is on disk, and need not keep `--once` waiting."""
        return not (
            work.any_left(self._store, Queue.RESTART)
            or plans.count(self._store, Step.ACTING)
            or plans.at_step(self._store, Step.WAITING, time.time())
            or self._outcomes.pending()
            or self._waiting.behind
        )

    def step(self) -> float:
        self._cases.schedulers.forget_answers()
        self._waiting.step(_deadline())
        self._resume_plans(_deadline())
        self._cases.stopping.step(_deadline())
        # First, so that an attempt's outcome comes before the decision on it.
        self._outcomes.collect()
        if batch := self._next_batch():
            self._cases.decide(batch, _deadline())
        self._outcomes.poll(self._cases.schedulers, self._policy.outcome_poll_s)
        if batch or self._waiting.behind:
            return 0
        return 1 if self.idle() else 0.1

    def _next_batch(self) -> list[Work]:
        """A verdict waits until it has been looked at together with the others."""
        batch = work.due(self._store, Queue.RESTART, time.time(), _BATCH)
        batch += work.fresh(self._store, Queue.RESTART, 0, _BATCH - len(batch))
        unseen = work.first_fresh(self._store, Queue.INCIDENTS) or math.inf
        return [item for item in batch if item.seq < unseen]

    def _resume_plans(self, deadline: float) -> None:
        now, actor = time.time(), self._cases.actor
        if self._policy.mode is Mode.OFF:
            for plan in plans.at_step(self._store, Step.WAITING):
                actor.call_off(plan)
        # A retry that seems further off than it can be was dated before the clock was set back.
        acting = plans.at_step(self._store, Step.ACTING)
        due = [plan for plan in acting if not now < plan.due_at <= now + RETRY_S]
        for plan in due + plans.at_step(self._store, Step.WAITING, now):
            if plan.step is Step.ACTING or not self._waiting.holds(plan):
                actor.resume(plan)
                self._outcomes.look_back()
            if time.monotonic() > deadline:
                break


def _deadline() -> float:
    return time.monotonic() + _SHARE_OF_A_STEP_S

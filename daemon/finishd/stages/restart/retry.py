"""An administrator's restart: a revised verdict, which passes the same checks as any other."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

from finishd.config.settings import Config
from finishd.errors import StateError
from finishd.model.decision import Decision, DecisionKind
from finishd.model.message import DecisionMessage, message_id, revised_message
from finishd.model.restarts import Step
from finishd.model.verdict import JobVerdict, RevisedVerdict, Revision
from finishd.policy.answers import Code
from finishd.stages.restart.cases import Cases
from finishd.stages.restart.waiting import Waiting
from finishd.store import messages, plans, work
from finishd.store.database import Queue, Store
from finishd.store.lock import exclusive
from finishd.store.work import Work

_PATIENCE_S = 60
"""For the next answer, not for all of them."""


class Retry:
    """The daemon does the work, with its rights. If none is running, this process does."""

    def __init__(self, store: Store, config: Config, by: str) -> None:
        self._store, self._by = store, by
        self._cases = cases = Cases(store, config)
        self._waiting = Waiting(store, cases.decider, cases.schedulers, config.restart)

    def preview(self, verdicts: Sequence[JobVerdict]) -> Iterator[Decision]:
        """Asks the scheduler, and changes nothing."""
        return self._cases.preview([self._revised(each) for each in verdicts])

    def run(self, verdicts: Sequence[JobVerdict]) -> Iterator[Decision]:
        left, now = [self._revised(each) for each in verdicts], datetime.now(UTC)
        with ExitStack() as lock:
            alone = False
            with suppress(StateError):
                lock.enter_context(exclusive(self._store.path.parent))
                alone = True
            messages.add(self._store, [revised_message(each, now) for each in left])
            deadline = time.monotonic() + _PATIENCE_S
            try:
                while left and time.monotonic() < deadline:
                    if alone:
                        self._serve(left)
                    answers = [self._answer(each) for each in left]
                    left = [each for each, said in zip(left, answers, strict=True) if not said]
                    if any(answers):
                        deadline = time.monotonic() + _PATIENCE_S
                    yield from filter(None, answers)
                    time.sleep(0.2 if left else 0)
            finally:
                # A request must not take effect long after its author has gone.
                work.finish(self._store, Queue.RESTART, self._queued(left))
        if left:
            raise StateError(
                f"no answer came for {len(left)} of the jobs, such as {left[0].job_id}; see "
                "`finishd status`, and make sure that the daemon's restart.mode is not off"
            )

    def _revised(self, verdict: JobVerdict) -> RevisedVerdict:
        revision = Revision(
            revision_id=f"retry-{time.time_ns() // 10**6}",
            retry_by=self._by,
            previous_cause=verdict.cause,
            previous_summary=verdict.summary,
        )
        return RevisedVerdict.revising(verdict, revision)

    def _queued(self, verdicts: Sequence[RevisedVerdict]) -> list[Work]:
        ids = {message_id(v.attempt_id, "revised", v.revision.revision_id) for v in verdicts}
        return [
            item for item in work.of_kind(self._store, Queue.RESTART, "revised") if item.id in ids
        ]

    def _serve(self, verdicts: Sequence[RevisedVerdict]) -> None:
        now, deadline = time.time(), time.monotonic() + _PATIENCE_S / 10
        self._cases.decide(
            [item for item in self._queued(verdicts) if item.due_at <= now], deadline
        )
        self._waiting.tell(deadline)
        for verdict in verdicts:
            plan = plans.find(self._store, verdict.attempt_id)
            if plan and plan.step is not Step.WATCHING and plan.due_at <= time.time():
                self._cases.actor.resume(plan)

    def _answer(self, verdict: RevisedVerdict) -> Decision | None:
        revision_id = verdict.revision.revision_id
        store, attempt_id = self._store, verdict.attempt_id
        # In this order, since the daemon moves on from the queue to a plan to a decision.
        asked_id = message_id(attempt_id, "revised", revision_id)
        if work.is_queued(store, Queue.RESTART, verdict.job_id, asked_id):
            return None
        plan = plans.find(store, attempt_id)
        said = messages.find(store, verdict.job_id, message_id(attempt_id, "decision", revision_id))
        if isinstance(said, DecisionMessage):
            return said.data
        if plan and plan.step is not Step.WATCHING:
            return None
        reason = "It had been restarted already, and now waits for nothing but the scheduler."
        return self._cases.decider.decision(verdict, DecisionKind.RESTARTED, Code.RETRY, reason)

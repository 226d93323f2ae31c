"""See queued verdicts through to their decisions, with one look-up for a batch."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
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
from finishd.model.message import RevisedMessage, VerdictMessage, decision_message, decode
from finishd.model.restarts import Plan, Step
from finishd.model.verdict import JobVerdict, Revision, revision_of
from finishd.policy.answers import Code, Decline, Restart
from finishd.policy.chains import may_clear_up, refuse_successors, warn_of_stranded
from finishd.policy.decide import NO_REMEDY
from finishd.policy.screen import retry_by, screen
from finishd.stages.restart.actor import Actor
from finishd.stages.restart.decider import Decider
from finishd.stages.restart.schedulers import RETRY_S, Schedulers
from finishd.stages.restart.stopping import Stopping
from finishd.store import messages, plans, waits, work
from finishd.store.database import Queue, Store
from finishd.store.work import Work

_A_TRANSACTION = 250
# A log can be ahead of its scheduler by a moment; an epilog can keep a job completing for minutes.
_TRIES_WHILE = {Phase.RUNNING: 4, Phase.COMPLETING: 60}
_TRIES_FOR_SUCCESSORS = 8
_ASKING_AGAIN = Backoff(first_s=0.2, longest_s=5)


class Case(NamedTuple):
    work: Work
    verdict: JobVerdict


class Cases:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._policy = config.restart
        self.decider = Decider(store, config.restart)
        self.schedulers = Schedulers(config)
        self.actor = Actor(store, self.decider, self.schedulers)
        self.stopping = Stopping(store, self.decider, self.schedulers)

    def decide(self, batch: list[Work], deadline: float) -> None:
        """Those that there is no time for stay queued."""
        for scheduler, cases in self._screen(batch).items():
            self._ask(scheduler, cases, deadline)

    def preview(self, verdicts: Sequence[JobVerdict]) -> Iterator[Decision]:
        """What the checks say of restarts that a person asks for. Stores nothing."""
        for scheduler in dict.fromkeys(each.scheduler for each in verdicts):
            control = self.schedulers.controls[scheduler]
            own = [each for each in verdicts if each.scheduler is scheduler]
            jobs = control.look_up([each.job_id for each in own if control.reaches(each.cluster)])
            for verdict in own:
                live, same = self._as_of(verdict, jobs.get(verdict.job_id))
                refusal = screen(verdict, self._policy, datetime.now(UTC))
                if not refusal and not control.reaches(verdict.cluster):
                    refusal = _out_of_reach(verdict)
                if not refusal and not plans.find(self._store, verdict.attempt_id):
                    refusal = self.decider.confirm(verdict, live, same)
                    if live and not refusal:
                        refusal = refuse_successors(control.successors(live))
                kind = DecisionKind.DECLINED if refusal else DecisionKind.WOULD_RESTART
                said = refusal or (Code.RETRY, "Nothing stands in its way.")
                yield self.decider.decision(verdict, kind, *said)

    def _screen(self, batch: list[Work]) -> dict[Scheduler, list[Case]]:
        """Decline what needs no scheduler, and return the rest."""
        left: dict[Scheduler, list[Case]] = defaultdict(list)
        now = datetime.now(UTC)
        for start in range(0, len(batch), _A_TRANSACTION):
            decided, moot = [], []
            with self._store.transaction():
                for item in batch[start : start + _A_TRANSACTION]:
                    message = decode(item.body)
                    assert isinstance(message, VerdictMessage | RevisedMessage)
                    case = Case(item, message.data)
                    if self._needs_no_decision(case.verdict):
                        moot.append(item)
                    elif decision := self.stopping.conclude(case.verdict):
                        decided.append((case, decision))
                    elif refusal := self.decider.screen(case.verdict, now):
                        decided.append(self._declined(case, refusal))
                    else:
                        left[case.verdict.scheduler].append(case)
                self._finish(decided)
                work.finish(self._store, Queue.RESTART, moot)
        return left

    def _needs_no_decision(self, verdict: JobVerdict) -> bool:
        """A verdict can be revised when its attempt has a restart, which then stands."""
        revision = revision_of(verdict)
        if revision and (plan := plans.find(self._store, verdict.attempt_id)):
            if revision.retry_by:
                self._hurry(plan, revision)
            return True
        return self._policy.mode is Mode.OFF and not retry_by(verdict)

    def _hurry(self, plan: Plan, retry: Revision) -> None:
        """End its wait and its back-off. A restart that has yet to be made becomes the retry."""
        now = datetime.now(UTC)
        wait = waits.find(self._store, plan.verdict.attempt_id)
        wait = wait or self.decider.wait_for(Code.RETRY, plan.verdict, plan.live, now)
        released = replace(wait, released_at=now.timestamp(), not_before=0, incident_id=None)
        waits.save(self._store, released)
        if plan.step is not Step.WATCHING:
            reason = f"{plan.reason} {retry.retry_by} let it go."
            plan = replace(plan, code=Code.RETRY.value, reason=reason, revision=retry)
        plans.save(self._store, plan)

    def _ask(self, scheduler: Scheduler, cases: list[Case], deadline: float) -> None:
        control = self.schedulers.controls[scheduler]
        waiting = deque(cases)
        try:
            clusters = {case.verdict.cluster for case in cases}
            reached = set(filter(control.reaches, clusters))
            job_ids = [case.verdict.job_id for case in cases if case.verdict.cluster in reached]
            asked_at = time.monotonic()
            jobs = dict(self.schedulers.look_up(scheduler, job_ids))
            # The rest would be looked up again, so a slow answer is used for as long as it took.
            deadline = max(deadline, 2 * time.monotonic() - asked_at)
            while waiting:
                if granted := self._decline_up_to_a_restart(waiting, reached, jobs):
                    self._grant(waiting[0], *granted)
                    waiting.popleft()
                    if time.monotonic() > deadline:
                        break
        except SchedulerUnavailableError as error:
            if self.schedulers.worth_retrying(scheduler, error):
                later = [case.work for case in waiting]
                work.put_off(self._store, Queue.RESTART, later, time.time() + RETRY_S)
                return
            refusal = Decline(Code.SCHEDULER_UNAVAILABLE, f"Cannot ask the scheduler: {error}.")
            self._finish([self._declined(case, refusal) for case in waiting])
        else:
            if job_ids and not plans.count(self._store, Step.ACTING):
                self.schedulers.answered(scheduler)

    def _decline_up_to_a_restart(
        self, waiting: deque[Case], reached: set[str], jobs: dict[str, LiveJob]
    ) -> tuple[LiveJob, Restart] | None:
        """One transaction, without a command in it. A case that gets a restart stays first."""
        now = datetime.now(UTC)
        with self._store.transaction():
            for _ in range(min(len(waiting), _A_TRANSACTION)):
                item, verdict = case = waiting[0]
                if self._needs_no_decision(verdict):
                    work.finish(self._store, Queue.RESTART, [waiting.popleft().work])
                    continue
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
            return _out_of_reach(verdict)
        return self.decider.decide(verdict, *self._as_of(verdict, live), now)

    def _as_of(self, verdict: JobVerdict, live: LiveJob | None) -> tuple[LiveJob | None, bool]:
        """The job with what its record adds, and whether it is still at the verdict's attempt."""
        control = self.schedulers.controls[verdict.scheduler]
        if live and not live.obstacle:
            live = replace(live, obstacle=control.as_recorded(verdict.ending).obstacle)
        return live, live is not None and control.same_attempt(verdict.ending, live)

    def _grant(self, case: Case, live: LiveJob, restart: Restart) -> None:
        verdict = case.verdict
        control = self.schedulers.controls[verdict.scheduler]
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
        elif self._policy.mode_for(verdict.cause) is Mode.DRY_RUN and not retry_by(verdict):
            children = control.children(live)
            restart = restart._replace(changes=replace(changes, revived_jobs=children.revived))
            warnings += tuple(warn_of_stranded(children.stranded, children.remedy))
            with self._store.transaction():
                decision = self.decider.dry_decision(verdict, live, restart, now, warnings)
                self._finish([(case, decision)])
        else:
            self._plan(case, live, restart._replace(changes=changes), warnings)

    def _plan(self, case: Case, live: LiveJob, restart: Restart, warnings: tuple[str, ...]) -> None:
        verdict, changes, now = case.verdict, restart.changes, datetime.now(UTC)
        start_at, wait = changes.not_before, None
        if restart.waits_for:
            wait = self.decider.wait_for(restart.waits_for, verdict, live, now)
            wait = replace(wait, not_before=(start_at or now).timestamp(), told=wait.until)
            start_at = datetime.fromtimestamp(wait.until, UTC)
        if self.schedulers.controls[verdict.scheduler].forgets_soon:
            changes, start_at = replace(changes, not_before=start_at), None
        plan = Plan(
            verdict=verdict,
            live=live,
            code=restart.code.value,
            reason=restart.reason,
            changes=changes,
            warnings=warnings,
            step=Step.WAITING if start_at else Step.ACTING,
            due_at=(start_at or now).timestamp(),
            waits_for=wait.code if wait else None,
            revision=revision_of(verdict),
        )
        with self._store.transaction():
            self.decider.grant(verdict, live, None if wait or plan.retry_by else now)
            plans.save(self._store, plan)
            waits.drop(self._store, [verdict.attempt_id])
            if wait:
                waits.save(self._store, wait)
            work.finish(self._store, Queue.RESTART, [case.work])
        if not start_at:
            self.actor.start(plan)

    def _ask_again(self, item: Work) -> None:
        due_at = time.time() + _ASKING_AGAIN.pause_s(item.tries + 1)
        work.put_off(self._store, Queue.RESTART, [item], due_at)

    def _decline(self, case: Case, refusal: Decline) -> None:
        self._finish([self._declined(case, refusal)])

    def _finish(self, decided: list[tuple[Case, Decision]]) -> None:
        now = datetime.now(UTC)
        with self._store.transaction():
            messages.add(self._store, [decision_message(decision, now) for _, decision in decided])
            work.finish(self._store, Queue.RESTART, [case.work for case, _ in decided])

    def _declined(self, case: Case, refusal: Decline) -> tuple[Case, Decision]:
        return case, self.decider.decision(case.verdict, DecisionKind.DECLINED, *refusal)


def _out_of_reach(verdict: JobVerdict) -> Decline:
    reason = f"The commands on this host do not reach the cluster {verdict.cluster}."
    return Decline(Code.OTHER_CLUSTER, reason)

"""Find out what became of the jobs that were restarted. Each restart gets exactly one outcome.

The rerun's ending tells best. Where its date leaves doubt, or none comes, the scheduler is asked.
"""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from finishd.errors import SchedulerUnavailableError
from finishd.model.decision import Result
from finishd.model.ending import Ending, Scheduler, State
from finishd.model.live import LiveJob, Phase
from finishd.model.restarts import PastAttempt, Plan, Step
from finishd.model.verdict import JobVerdict
from finishd.policy.budget import went_further
from finishd.schedulers import SCHEDULERS
from finishd.schedulers.base import Control
from finishd.stages.restart.schedulers import Schedulers
from finishd.store import messages, past_attempts, plans
from finishd.store.database import Store

_POLLS_TO_WAIT = 5
"""How often the scheduler calls a rerun over before its ending is no longer waited for."""


@dataclass
class _Watch:
    """What has been learnt about one restart since this process began."""

    doubtful: dict[str, Ending | JobVerdict] = field(default_factory=dict)
    """By attempt: old news that came late, or the rerun under a clock that was set back."""
    awaits_verdict: bool = False
    seen_over: int = 0


class Outcomes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen_seq = 0
        self._polled_at = time.monotonic()
        self._watches: dict[str, _Watch] = defaultdict(_Watch)
        self._to_ask: dict[str, Plan] = {}

    def look_back(self) -> None:
        """After a crash, the next ending may be stored before the restart is recorded."""
        self._seen_seq = 0

    def pending(self) -> bool:
        """Whether a message that `collect` has not seen may be about a watched job."""
        unseen = messages.last_seq(self._store) > self._seen_seq
        return unseen and plans.count(self._store, Step.WATCHING) > 0

    def collect(self) -> None:
        """From the endings and verdicts in the store."""
        last_seq = messages.last_seq(self._store)
        if last_seq == self._seen_seq:
            return
        closed = set()
        for plan, news in plans.news_of_watched(self._store, self._seen_seq):
            if plan.verdict.attempt_id not in closed and self._consider(plan, news):
                closed.add(plan.verdict.attempt_id)
        self._seen_seq = last_seq

    def poll(self, schedulers: Schedulers, interval_s: float) -> None:
        """Ask about new doubts at once, and about every watched job each `interval_s`."""
        asked, self._to_ask = list(self._to_ask.values()), {}
        if regular := time.monotonic() - self._polled_at >= interval_s:
            self._polled_at = time.monotonic()
            asked = plans.at_step(self._store, Step.WATCHING)
            for gone in self._watches.keys() - {plan.verdict.attempt_id for plan in asked}:
                del self._watches[gone]
        groups: dict[tuple[Scheduler, str], list[Plan]] = defaultdict(list)
        for plan in asked:
            groups[plan.verdict.scheduler, plan.verdict.cluster].append(plan)
        for (scheduler, cluster), group in groups.items():
            control = schedulers.controls[scheduler]
            try:
                if not control.reaches(cluster):
                    continue
                jobs = control.look_up([plan.verdict.job_id for plan in group])
            except SchedulerUnavailableError:
                continue
            for plan in group:
                live = jobs.get(plan.verdict.job_id)
                if live and _is_namesake(plan, live.user, live.first_submitted_at):
                    live = None
                if not self._settle_doubts(plan, control, live) and regular:
                    self._take_schedulers_word(plan, control, live)

    def _consider(self, plan: Plan, news: Ending | JobVerdict) -> bool:
        """Whether this closed the plan."""
        ending = _ending_of(news)
        if not _may_be_rerun(plan, ending):
            return False
        watch, later = self._watches[plan.verdict.attempt_id], _is_later(plan, ending)
        if isinstance(news, Ending) and ending.state is not State.COMPLETED:
            watch.awaits_verdict |= later
            return False
        if later:
            self._close_by(plan, news)
        else:
            watch.doubtful[ending.attempt_id] = news
            self._to_ask[plan.verdict.attempt_id] = plan
        return later

    def _settle_doubts(self, plan: Plan, control: Control, live: LiveJob | None) -> bool:
        """An ending is the rerun's if the job is at that attempt, or was when we restarted it."""
        for attempt_id, news in self._watches[plan.verdict.attempt_id].doubtful.items():
            restarted = plans.of_job(self._store, plan.verdict.job_id)
            if any(each.verdict.attempt_id == attempt_id for each in restarted) or (
                live and _is_over(live) and control.same_attempt(_ending_of(news), live)
            ):
                self._close_by(plan, news)
                return True
        return False

    def _take_schedulers_word(self, plan: Plan, control: Control, live: LiveJob | None) -> None:
        watch = self._watches[plan.verdict.attempt_id]
        if watch.awaits_verdict or (live and not _is_over(live)):
            watch.seen_over = 0
            return
        watch.seen_over += 1
        waited = watch.seen_over >= _POLLS_TO_WAIT
        attempt_id = control.attempt_id(plan.verdict.cluster, live) if live else None
        state = live.state if live else None
        if state is State.COMPLETED and (waited or not self._log_is_followed(plan)):
            plans.close(self._store, plan, Result.RECOVERED, attempt_id, state)
        elif waited:
            plans.close(self._store, plan, Result.UNKNOWN, attempt_id, state)

    def _log_is_followed(self, plan: Plan) -> bool:
        """A completion has no verdict to reach a restarter by, and may leave no word in output."""
        from_record = "output_file" not in plan.verdict.ending.details
        return from_record and plans.has_ending(self._store, plan)

    def _close_by(self, plan: Plan, news: Ending | JobVerdict) -> None:
        ending, result, cause = _ending_of(news), Result.RECOVERED, None
        if isinstance(news, JobVerdict) and ending.state is not State.COMPLETED:
            attempt, cause = PastAttempt.of(news), news.cause
            until = max(attempt.ended_at, plan.verdict.ending.ended_at.timestamp())
            others = past_attempts.others(self._store, news, plan.live)
            earlier = [each for each in others if each.ended_at <= until]
            result = Result.PROGRESSED if went_further(attempt, earlier) else Result.FAILED_AGAIN
        plans.close(self._store, plan, result, ending.attempt_id, ending.state, cause)
        self._to_ask.pop(plan.verdict.attempt_id, None)


def _ending_of(news: Ending | JobVerdict) -> Ending:
    return news.ending if isinstance(news, JobVerdict) else news


def _is_over(live: LiveJob) -> bool:
    return live.phase is Phase.ENDED or (live.phase is Phase.HELD and live.state is not None)


def _is_namesake(plan: Plan, user: str | None, first_submitted_at: datetime | None) -> bool:
    """Whether this is another job that has been given the same id."""
    before = plan.verdict.ending
    later = first_submitted_at is not None and first_submitted_at > before.ended_at
    return later or user not in (None, plan.live.user)


def _may_be_rerun(plan: Plan, ending: Ending) -> bool:
    before = plan.verdict.ending
    renewed = SCHEDULERS[ending.scheduler].renews_submit_time
    first_submitted_at = None if renewed else ending.submitted_at
    # Another record of the restarted attempt. A job that never ran again may still have its start.
    same_run = (
        ending.started_at is not None
        and ending.started_at == before.started_at
        and ending.state not in (State.COMPLETED, State.CANCELLED)
    )
    return (
        (ending.scheduler, ending.cluster) == (before.scheduler, before.cluster)
        and not _is_namesake(plan, ending.user, first_submitted_at)
        # HTCondor writes an eviction before the event that tells, or else runs the job again.
        and ending.state is not State.EVICTED
        and not (same_run and before.started_at != before.ended_at)
    )


def _is_later(plan: Plan, ending: Ending) -> bool:
    """Whether the dates alone show it. The restarted attempt was the job's latest."""
    before = plan.verdict.ending
    if ending.state in (State.COMPLETED, State.CANCELLED):
        return ending.ended_at >= before.ended_at
    if ending.started_at is None:
        return ending.ended_at > before.ended_at
    return ending.started_at >= before.ended_at and ending.started_at != before.started_at

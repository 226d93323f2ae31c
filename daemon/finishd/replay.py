"""Run old endings through triage, the search for incidents and the policy, as if just now."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.model.decision import Decision, DecisionKind
from finishd.model.ending import Ending, Scheduler, State
from finishd.model.incident import Incident
from finishd.model.story import Story, bare_verdict
from finishd.model.verdict import JobVerdict, revision_of
from finishd.policy.answers import Code, Decline, Restart
from finishd.schedulers import make_control
from finishd.stages.incidents.past import Past, scratch_store, slim
from finishd.stages.restart.decider import Decider
from finishd.stages.triage.pipeline import verdicts_of
from finishd.store import incidents, waits

_RAN_AGAIN = Decline(Code.SCHEDULER_RESTARTS, "The log shows that the scheduler ran the job again.")
_MOVED_ON = Decline(Code.SUPERSEDED, "The job had run again by the time of the revision.")

_Job = tuple[Scheduler, str, str]


class Replay:
    """Its history lives in a temporary store, and it gives no command that changes a job."""

    def __init__(self, endings: Iterable[Ending], config: Config, *, assume_consent: bool) -> None:
        self.total = 0
        """The number of endings, clean completions included."""
        self.incidents: list[Incident] = []
        """Those that `stories` has found, oldest first."""
        self._config = config
        self._controls = {each: make_control(each, config) for each in Scheduler}
        self._policy = replace(config.restart, mode=Mode.DRY_RUN)
        if assume_consent:
            self._policy = replace(self._policy, opt_in_users=("*",))
        self._failures: list[Ending] = []
        self._completions: list[Ending] = []
        self._last_ends: dict[_Job, datetime] = {}
        self._ends_so_far: dict[_Job, datetime] = {}
        for ending in endings:
            self.total += 1
            if ending.needs_verdict:
                self._failures.append(ending)
            else:
                self._completions.append(slim(ending))
            key = _job(ending)
            if ending.needs_verdict or key in self._last_ends:
                self._last_ends[key] = max(
                    ending.ended_at, self._last_ends.get(key, ending.ended_at)
                )
        self._failures.sort(key=lambda ending: ending.ended_at)

    def stories(self) -> list[Story]:
        """One for each ending but the clean completions, oldest first.

        Each has the last verdict and decision, which a later failure may have changed.
        """
        told: dict[str, Story] = {}
        with scratch_store() as store:
            past = Past(store, self._config, self._completions)
            decider = Decider(store, self._policy)
            for verdict in verdicts_of(self._failures, self._config):
                now = verdict.ending.ended_at
                self._ends_so_far[_job(verdict.ending)] = now
                revised = past.consider(verdict)
                waits.tidy(store, now.timestamp())
                for each in (verdict, *revised):
                    told[each.attempt_id] = self._tell(
                        decider, each, told.get(each.attempt_id), now
                    )
            past.finish()
            self.incidents = incidents.since(store)
            return [
                replace(story, incident_id=incidents.id_of_attempt(store, attempt_id))
                for attempt_id, story in told.items()
            ]

    def _tell(
        self, decider: Decider, verdict: JobVerdict, before: Story | None, now: datetime
    ) -> Story:
        """A restart that an attempt has been given stands, whatever becomes of its verdict."""
        decision = before.decision if before else None
        if decision is None or decision.decision is DecisionKind.DECLINED:
            decision = self._decide(decider, verdict, now)
        return Story(
            ending=verdict.ending,
            verdict=bare_verdict(verdict),
            decision=decision,
            revision=revision_of(verdict),
        )

    def _decide(self, decider: Decider, verdict: JobVerdict, now: datetime) -> Decision:
        ending = verdict.ending
        live = self._controls[verdict.scheduler].as_recorded(ending)
        answer: Restart | Decline | None = decider.screen(verdict, now)
        if answer is None and ending.state in (State.NODE_FAIL, State.PREEMPTED):
            answer = _RAN_AGAIN if self._last_ends[_job(ending)] > ending.ended_at else None
        if answer is None and self._ends_so_far[_job(ending)] > ending.ended_at:
            answer = _MOVED_ON
        answer = answer or decider.decide(verdict, live, same_attempt=True, now=now)
        if isinstance(answer, Decline):
            return decider.decision(verdict, DecisionKind.DECLINED, *answer)
        return decider.dry_decision(verdict, live, answer, now)


def _job(ending: Ending) -> _Job:
    return ending.scheduler, ending.cluster, ending.job_id

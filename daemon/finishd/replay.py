"""Run old endings through triage and the policy, as if each had just happened."""

import tempfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.model.decision import Decision, DecisionKind
from finishd.model.ending import Ending, Scheduler, State
from finishd.model.story import Story, bare_verdict
from finishd.model.verdict import JobVerdict
from finishd.policy.answers import Code, Decline, Restart
from finishd.schedulers import make_control
from finishd.schedulers.base import Control
from finishd.stages.restart.decider import Decider
from finishd.stages.triage.pipeline import verdicts_of
from finishd.store.database import Store

_RAN_AGAIN = Decline(Code.SCHEDULER_RESTARTS, "The log shows that the scheduler ran the job again.")


class Replay:
    """Its history lives in a temporary store, and it gives no command that changes a job."""

    def __init__(self, endings: Iterable[Ending], config: Config, *, assume_consent: bool) -> None:
        self.total = 0
        """The number of endings, clean completions included."""
        self._config = config
        self._policy = replace(config.restart, mode=Mode.DRY_RUN)
        if assume_consent:
            self._policy = replace(self._policy, opt_in_users=("*",))
        self._failures: list[Ending] = []
        self._last_ends: dict[tuple[Scheduler, str, str], datetime] = {}
        for ending in endings:
            self.total += 1
            if ending.needs_verdict:
                self._failures.append(ending)
            key = ending.scheduler, ending.cluster, ending.job_id
            if ending.needs_verdict or key in self._last_ends:
                self._last_ends[key] = max(
                    ending.ended_at, self._last_ends.get(key, ending.ended_at)
                )
        self._failures.sort(key=lambda ending: ending.ended_at)

    def stories(self) -> Iterator[Story]:
        """One for each ending but the clean completions, oldest first."""
        controls = {each: make_control(each, self._config) for each in Scheduler}
        with (
            tempfile.TemporaryDirectory(prefix="finishd-replay-") as folder,
            Store(Path(folder)) as store,
            store.transaction(),
        ):
            decider = Decider(store, self._policy)
            for verdict in verdicts_of(self._failures, self._config):
                decision = self._decide(decider, controls[verdict.scheduler], verdict)
                yield Story(ending=verdict.ending, verdict=bare_verdict(verdict), decision=decision)

    def _decide(self, decider: Decider, control: Control, verdict: JobVerdict) -> Decision:
        ending = verdict.ending
        live, now = control.as_recorded(ending), ending.ended_at
        answer: Restart | Decline | None = decider.screen(verdict, now)
        if answer is None and ending.state in (State.NODE_FAIL, State.PREEMPTED):
            last_end = self._last_ends[ending.scheduler, ending.cluster, ending.job_id]
            answer = _RAN_AGAIN if last_end > now else None
        answer = answer or decider.decide(verdict, live, same_attempt=True, now=now)
        if isinstance(answer, Decline):
            return decider.decision(verdict, DecisionKind.DECLINED, *answer)
        return decider.dry_decision(verdict, live, answer, now)

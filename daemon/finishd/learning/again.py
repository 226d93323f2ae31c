"""Put stored attempts to the rules again: their logs, or where those are gone their evidence."""

import contextlib
import functools
import io
from collections.abc import Sequence

from msgspec.structs import replace

from finishd.asking.judge import Judge, Judgement
from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler, State
from finishd.model.live import LiveJob
from finishd.model.story import Story
from finishd.model.verdict import Cause, DecidedBy, Evidence, Verdict
from finishd.schedulers import fact_of, make_control
from finishd.stages.triage.requests import is_same_job
from finishd.store import stories
from finishd.store.database import Store
from finishd.triage.combine import Reading, combine
from finishd.triage.logs import Log, Scanner, SchedulerView, analyze
from finishd.triage.rules.rule import Role, Rule, Trait

_STAND = (DecidedBy.PERSON, DecidedBy.INCIDENT)
_PUT_BACK = (State.REQUEUED, State.EVICTED)


class Again:
    def __init__(
        self, config: Config, rules: Sequence[Rule], store: Store, chosen: Sequence[Story]
    ) -> None:
        """Asks the schedulers about `chosen`, since they know where a recent job's files are."""
        self._store = store
        self._rules = {rule.id: rule for rule in rules}
        self._judges = {name: Judge(config, name, rules) for name in Scheduler}
        self._lives: dict[str, LiveJob] = {}
        for name, judge in self._judges.items():
            endings = [each.ending for each in chosen if each.ending.scheduler is name]
            control = make_control(name, config)
            with contextlib.suppress(SchedulerUnavailableError):
                ours = [it for it in endings if control.available() and control.reaches(it.cluster)]
                jobs = control.look_up(list({each.job_id for each in ours})) if ours else {}
                for each in ours:
                    if (live := jobs.get(each.job_id)) and is_same_job(each, live):
                        self._lives[each.attempt_id] = live
            judge.expect((each, self._lives.get(each.attempt_id)) for each in endings)

    def from_logs(self, story: Story) -> Judgement:
        ending, evidence = story.ending, story.verdict.evidence if story.verdict else ()
        quoted = [each.file for each in evidence if each.file and each.file.startswith("/")]
        live = self._lives.get(ending.attempt_id)
        attempts = (each.ending for each in stories.of_job(self._store, ending.job_id))
        return self._judges[ending.scheduler].ended(ending, live, quoted, attempts)

    def verdict(self, story: Story) -> Verdict | None:
        """None if there is nothing left to go by."""
        judged = self.from_logs(story)
        if judged.logs:
            return judged.verdict
        return self.from_lines(story, story.verdict.evidence if story.verdict else ())

    def from_lines(self, story: Story, lines: Sequence[Evidence]) -> Verdict | None:
        """A few lines are enough for a rule that names a cause, but not to overturn one."""
        ordered = sorted(lines, key=lambda each: (each.file or "", each.line))
        text = "".join(" ".join(each.text.splitlines()) + "\n" for each in ordered)
        log = Log(io.BytesIO(text.encode(errors="replace")), "evidence")
        found = analyze(self._scanner, [log], SchedulerView(failed=True), one_cycle=True).verdict
        rule = self._rules.get(found.rule or "")
        if not (ordered and story.verdict and rule and rule.role is Role.CAUSE):
            return None
        quoted = tuple(ordered[each.line - 1] for each in found.evidence)
        old = story.verdict
        former = self._rules.get(old.rule or "")
        if former and Trait.GUESS not in former.traits and old.evidence[:1] != quoted[:1]:
            return None
        found = replace(found, evidence=quoted, progress=old.progress, resumable=old.resumable)
        live = self._lives.get(story.ending.attempt_id)
        return combine(story.ending, fact_of(story.ending, live), Reading(verdict=found))

    def changed(self, story: Story) -> Verdict | None:
        """The new verdict, if it should take the place of the stored one."""
        old = story.verdict
        # A job that finishd stopped looks requeued, and only the watch saw why.
        if old is None or old.decided_by in _STAND or story.ending.state in _PUT_BACK:
            return None
        if old.cause is Cause.COMPLETED and old.decided_by is DecidedBy.SCHEDULER:
            return None
        new = self.verdict(story)
        if new is None or (new.cause, new.rule) == (old.cause, old.rule):
            return None
        if new.decided_by is not DecidedBy.RULE and old.decided_by is not DecidedBy.RULE:
            return None
        rule = self._rules.get(new.rule or "")
        # The scheduler no longer says that the job was granted a GPU.
        return None if rule and new.rule == old.rule and Trait.NO_GPU in rule.traits else new

    @functools.cached_property
    def _scanner(self) -> Scanner:
        return Scanner(self._rules.values())

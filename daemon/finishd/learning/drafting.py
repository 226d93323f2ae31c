"""Draft the rule that would have given a corrected verdict, and try it on the job."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from finishd.config.settings import Config
from finishd.errors import InputError
from finishd.learning.again import Again
from finishd.model.story import Story
from finishd.model.verdict import Action, Cause, DecidedBy, Evidence, Verdict
from finishd.model.words import counted
from finishd.schedulers import fact_of
from finishd.store import stories
from finishd.store.database import Store
from finishd.store.query import Query
from finishd.triage.rules.draft import Draft, pattern_for, rule_id
from finishd.triage.rules.load import SITE_PRIORITY, load_rules
from finishd.triage.rules.rule import Role, Rule, Trait
from finishd.triage.rules.samples import winning_rule
from finishd.triage.scan.scanner import Scanner

_MOST_SAMPLES = 3
_MOST_COMPARED = 5000
_MOST_GUESSES = 3
_GUESSED = (
    "No line of the log complains, so the first of these is a GUESS. If healthy jobs print it too, "
    "choose another with --line."
)
_NO_FAULT = (Cause.UNKNOWN, Cause.COMPLETED)
_OF_ANY_FAILURE = (Role.SYMPTOM, Role.ENDING, Role.REPORT, Role.HARMLESS)


class NoDraftError(InputError):
    """The correction stands all the same."""


class Drafter:
    def __init__(self, config: Config, store: Store, story: Story) -> None:
        self._config, self._store, self._story = config, store, story
        self._rules = load_rules(config.triage.rules_path)
        self._scanner = Scanner(self._rules)
        self._now = Again(config, self._rules, store, [story]).from_logs(story)
        assert story.verdict
        self._evidence = story.verdict.evidence

    def line_named(self, wanted: str) -> Evidence:
        """By its number, or by some of its text. Other text is taken for the line itself."""
        known = [*self._evidence, *reversed(self._now.last_lines)]
        numbered = wanted.isascii() and wanted.isdigit()
        for line in known:
            if str(line.line) == wanted if numbered else wanted in line.text:
                return line
        if numbered:
            raise InputError(f"line {wanted} is not among those that finishd has; give its text")
        return Evidence(line=1, text=wanted)

    def draft(self, wanted: Verdict, line: Evidence | None) -> Draft:
        """Raises NoDraftError."""
        fact = fact_of(self._story.ending)
        if fact.firm:
            raise NoDraftError(f"no rule can outweigh what the scheduler says: {fact.summary}")
        guesses = []
        if line is None and (line := self._telling_line(wanted.cause)) is None:
            guesses = self._last_words()
            line = guesses[0]
        if (made := pattern_for(line.text)) is None:
            raise NoDraftError("the line has too few words that another job would print too")
        pattern, words = made
        others = [
            it
            for it in stories.newest_first(self._store, Query(failed=True), _MOST_COMPARED)
            if it.ending.attempt_id != self._story.ending.attempt_id
        ]
        causes, samples = _reach(pattern, others)
        rival = winning_rule(line.text, self._scanner)
        draft = Draft(
            id=rule_id(words, {rule.id for rule in self._rules}),
            pattern=pattern,
            cause=None if wanted.cause in _NO_FAULT else wanted.cause,
            summary=wanted.summary,
            advice=wanted.advice,
            matches=list(dict.fromkeys([line.text, *samples]))[:_MOST_SAMPLES],
            priority=rival.priority + 1 if rival and rival.priority >= SITE_PRIORITY else None,
        )
        remarks = [
            f"Drafted from job {self._story.ending.job_id}.",
            self._tried(draft, wanted, line),
        ]
        if guesses:
            remarks += [_GUESSED, *(f"  {it.line}: {it.text[:100]}" for it in guesses)]
        if causes:
            tally = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
            remarks.append(
                f"It matches the evidence of {counted(causes.total(), 'other attempt')}: {tally}."
            )
        if wanted.action is Action.RESTART:
            remarks.append(
                "Jobs that fail with this line will be restarted, if they have opted in."
            )
        return draft._replace(remarks=remarks)

    def _telling_line(self, cause: Cause) -> Evidence | None:
        """Never one that launchers print after any failure."""
        first = self._now.verdict if self._now.logs else self._story.verdict
        assert first
        if cause in _NO_FAULT:
            if not (first.evidence and winning_rule(first.evidence[0].text, self._scanner)):
                raise NoDraftError("no rule has misread its log")
            return first.evidence[0]
        told = self._story.verdict
        by_model = told and told.decided_by is DecidedBy.LLM
        lines = [it for it in (self._evidence if by_model else first.evidence) if self._is_own(it)]
        has_root = by_model or first.decided_by is DecidedBy.RULE
        if lines and not has_root:
            # Of two complaints, the one that says more.
            lines.sort(key=_fixed_words, reverse=True)
        return lines[0] if lines else None

    def _last_words(self) -> list[Evidence]:
        """The one that says most comes first, since a script often ends with a bare farewell."""
        lines = [it for it in reversed(self._now.last_lines) if self._is_own(it)][:_MOST_GUESSES]
        if not lines:
            raise NoDraftError("finishd has no line of its log that tells; give one with --line")
        return sorted(lines, key=_fixed_words, reverse=True)

    def _is_own(self, line: Evidence) -> bool:
        rule = winning_rule(line.text, self._scanner)
        general = rule and (rule.role in _OF_ANY_FAILURE or Trait.LAUNCHER in rule.traits)
        return not general and pattern_for(line.text) is not None

    def _tried(self, draft: Draft, wanted: Verdict, line: Evidence) -> str:
        again = Again(self._config, self._with(draft), self._store, [self._story])
        judged = again.from_logs(self._story)
        if not judged.logs:
            return "It could not be tried on the job's log, which is gone or closed to you."
        got = judged.verdict
        if got.cause is wanted.cause:
            return f"Tried on the job's log, it gives {got.cause}."
        by = f" by the rule {got.rule}" if got.rule else ""
        return (
            f"It does NOT mend this job, whose log still gives {got.cause}{by}. Choose another "
            f"line with --line; `finishd analyze --trace {line.file or judged.logs[0]}` says why."
        )

    def _with(self, draft: Draft) -> Sequence[Rule]:
        with tempfile.TemporaryDirectory(prefix="finishd-draft-") as folder:
            if site := self._config.triage.rules_path:
                for file in site.glob("[!.]*.[tT][oO][mM][lL]"):
                    shutil.copyfile(file, Path(folder, file.name))
            Path(folder, "~draft.toml").write_text(draft.toml(), encoding="utf-8")
            return load_rules(Path(folder))


def _fixed_words(line: Evidence) -> int:
    return len((pattern_for(line.text) or ("", []))[1])


def _reach(pattern: str, others: Sequence[Story]) -> tuple[Counter[Cause], list[str]]:
    """The causes of the attempts whose evidence it matches, and those lines."""
    expression = re.compile(pattern, re.ASCII)
    causes: Counter[Cause] = Counter()
    samples = []
    for verdict in filter(None, (each.verdict for each in others)):
        if lines := [each.text for each in verdict.evidence if expression.search(each.text)]:
            causes[verdict.cause] += 1
            samples.append(lines[0])
    return causes, samples

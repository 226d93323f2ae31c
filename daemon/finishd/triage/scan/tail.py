"""What one of a log's last lines says, whether or not a rule matches it."""

import functools
import re

from finishd.model.verdict import Action, Cause, Evidence
from finishd.triage.rules.rule import Role, Rule, Trait
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.hit import RECORD_BYTES, Hit
from finishd.triage.scan.matcher import Matcher
from finishd.triage.scan.prefixes import speaker_of, without_prefix
from finishd.triage.scan.scanner import Scanner
from finishd.triage.scan.traits import (
    Severity,
    complaint_in,
    failure_in,
    is_nvrx_chatter,
    is_quoted,
    severity_of,
)

_LINE_CHARS = 1000
_WORD = re.compile(r"[A-Za-z]{2,}")
_match = Matcher().search


class TailLine:
    """Its words are read only as far as they are asked about."""

    def __init__(self, line: Evidence | Hit, scanner: Scanner) -> None:
        self.file, self.line = line.file, line.line
        self._text = line.text
        self._scanner = scanner

    def hint(self, *, continues: bool = False) -> Hit | None:
        """What it hints at. `continues` says that it is a further line of a complaint."""
        prose = TERMS["tail.path"].regex.sub(
            lambda path: "_" * len(path[0]), self._text[:_LINE_CHARS]
        )
        complains = continues or complaint_in(prose) is not None
        if TERMS["tail.advice"].is_in(without_prefix(prose)):
            return None
        hits = (
            self._hit(rule, match)
            for rule in self._scanner.hints
            if complains is not (rule.cause is Cause.COMPLETED)
            and (match := _match(rule.pattern, prose))
            and not (rule.unless and _match(rule.unless, prose))
            and not (rule.cause.action is Action.RESTART and TERMS["tail.lasting"].is_in(prose))
        )
        return max(filter(None, hits), key=lambda hit: hit.rule.priority, default=None)

    @property
    def complains(self) -> bool:
        return self._is_meant(self._complaint)

    @property
    def complains_or_warns(self) -> bool:
        return self._complaint is not None and not is_quoted(self._text, self._complaint.start())

    @property
    def is_alarm(self) -> bool:
        """It sounds like a failure, though no rule matches it."""
        failure = failure_in(self._text)
        return self._is_meant(failure) and not self._scanner.matching_rules(self._text)

    @property
    def is_alarm_or_fatal(self) -> bool:
        """As `is_alarm`, but a rule may match it that names no cause."""
        rules = self._is_meant(failure_in(self._text)) and self._scanner.matching_rules(self._text)
        return (
            rules is not False
            and not self.is_stack
            and all(rule.cause is Cause.UNKNOWN and rule.priority < 0 for rule in rules)
        )

    def is_message(self, head: Hit) -> bool:
        """Whether it says what `head` only announces. A traceback ends unindented."""
        if not head.speaker.may_be(speaker_of(self._text)) or self.is_stack:
            return False
        return not (head.has(Trait.HEADER) and self.is_indented_after_prefix)

    def resembles(self, other: str) -> bool:
        return _first_words(other) == self._first_words

    @functools.cached_property
    def _first_words(self) -> list[str]:
        return _first_words(self._text)

    @property
    def is_border(self) -> bool:
        return TERMS["tail.box"].is_in(self._text)

    @property
    def is_refusal(self) -> bool:
        refusal = TERMS["tail.refusal"].search(self._text, 0, _LINE_CHARS)
        return self._is_meant(refusal) and not TERMS["tail.chore"].is_in(self._text)

    @property
    def is_calm(self) -> bool:
        """Ordinary output, which shows that the job went on."""
        return not (TERMS["tail.filler"].is_in(without_prefix(self._text)) or self._complaint)

    @property
    def is_stack(self) -> bool:
        return TERMS["tail.stack"].is_in(self._text)

    @property
    def is_excused(self) -> bool:
        """Scripts go on after a chore fails, and NVRx quotes the errors that it handles."""
        if TERMS["tail.chore"].is_in(self._text) or is_nvrx_chatter(self._text):
            return True
        return any(rule.role is Role.HARMLESS for rule in self._scanner.matching_rules(self._text))

    @property
    def is_aside(self) -> bool:
        """It does not tell how the job went."""
        text, end = self._text, len(self._text)
        if self.is_stack or severity_of(text, end) is Severity.MILD:
            return True
        return is_quoted(text, end) or self.is_excused

    @property
    def announces(self) -> bool:
        return self._text.endswith(":")

    @property
    def is_indented(self) -> bool:
        return self._text[:1].isspace()

    @property
    def is_indented_after_prefix(self) -> bool:
        return without_prefix(self._text)[:1].isspace()

    @functools.cached_property
    def _complaint(self) -> re.Match[str] | None:
        return complaint_in(self._text)

    def _is_meant(self, words: re.Match[str] | None) -> bool:
        """Whether the words are there, and neither quoted nor only a warning."""
        if words is None or is_quoted(self._text, words.start()):
            return False
        return severity_of(self._text, words.end()) is not Severity.MILD

    def _hit(self, rule: Rule, match: re.Match[str]) -> Hit | None:
        severity = severity_of(self._text, match.end())
        mild = severity is Severity.MILD and not rule.warnings_count
        if mild or is_quoted(self._text, match.start()):
            return None
        hit = Hit.of(rule, match, self._text, severity)
        hit.line, hit.file = self.line, self.file
        return hit


def record_of(hit: Hit) -> tuple[list[Evidence], list[Evidence]]:
    """The lines just above and below a hit. The farthest of each may be cut, and is left out."""
    above, below = hit.above.decode().split("\n")[:-1], hit.below.decode().split("\n")[1:]
    start = hit.line - len(above)
    numbered = (
        list(enumerate(above, start))[len(hit.above) >= RECORD_BYTES :],
        list(enumerate(below, hit.line + 1))[: -1 if len(hit.below) >= RECORD_BYTES else None],
    )
    first, second = (
        [
            Evidence(line=number, text=text, file=hit.file)
            for number, row in rows
            if (text := row.rstrip().rpartition("\r")[2])
        ]
        for rows in numbered
    )
    return first, second


def _first_words(text: str) -> list[str]:
    return _WORD.findall(TERMS["progress.logged"].regex.split(text[:_LINE_CHARS])[-1])[:2]

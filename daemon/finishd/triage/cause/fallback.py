"""What a log's last complaints are about, when no rule knows their exact words.

Rules of the role `hint` hold words too common to seek in a whole log. They are tried only on the
last lines, and only where the ranking found nothing or a catch-all.
"""

import itertools
import re
from collections.abc import Iterator

from finishd.model.verdict import Action, Cause, Evidence
from finishd.triage.cause.choose import Finding
from finishd.triage.rules.rule import Role, Rule, named_in
from finishd.triage.scan import kinds
from finishd.triage.scan.prefixes import without_prefix
from finishd.triage.scan.scanner import Hit, Line, Scanner
from finishd.triage.scan.search import Matcher
from finishd.triage.scan.traits import (
    EXCEPTION,
    Severity,
    complaint_in,
    failure_in,
    is_quoted,
    severity_of,
)
from finishd.triage.timeline.builder import Timeline
from finishd.triage.timeline.cycles import is_nvrx_chatter

_CALM_LINES = 15
"""After so many lines of ordinary output, the job has outlived a complaint."""
_CLOSING_LINES = 5
_MESSAGE_LINES = 3
_LINE_CHARS = 1000
_LOOSE = (Cause.DATA, Cause.CONFIGURATION, Cause.USER_CODE)
"""Causes whose words are also said of what follows from any other."""
_BENEATH = (Cause.GPU_HARDWARE, Cause.NODE_FAILURE, Cause.GPU_OOM, Cause.HOST_OOM, Cause.DISK_FULL)
_PATH = re.compile(
    r"(?<![\w/.~+-])(?:[\w.~+-]*/[\w.~+-]*/[^\s:,)\]]*|[\w+-]+\.(?:py|[ch]|c[cu]|[ch]pp|so)\b)"
)
_TRACE = re.compile(r"\s|\W*$|#\d|frame #|.*\b0x[0-9a-f]{4}|.*[-=*]{10}")
_STACK = re.compile(r"(?i)traceback|backtrace|stack ?trace|\b0x[0-9a-f]{4}|^\s*(?:at |File \"|#\d)")
_CHORE = re.compile(r"\b(?:rm|rmdir|ls|mkdir|ln|chmod|chown|which|kill|pkill|find|du|df|grep): ")
_LASTING = re.compile(
    r"(?i)invalid|illegal|unsupported|not (?:supported|found|set|installed|allowed|defined|enabled)"
    r"|no such|not exist|denied|forbidden|\bmust\b|mismatch|incompatible|unrecogni[sz]ed|missing"
    r"|unknown (?!error)|deprecated|localhost|127\.0\.0\.1|certificate|\b40[0134]\b"
)
_REFUSAL = re.compile(
    r"(?i)not ?found|no ?such|(?:not|n't) exist|denied|forbidden|unauthori[sz]ed|credentials"
    r"|(?:error|status|code|http)\W{1,4}40[0134]\b"
)
_match = Matcher().search


def hint_of(text: str, scanner: Scanner, *, continues: bool = False) -> Hit | None:
    """What one line hints at. `continues` says that it is a further line of a complaint."""
    prose = _PATH.sub(lambda path: "_" * len(path[0]), text[:_LINE_CHARS])
    complains = continues or complaint_in(prose) is not None
    hits = (
        _hit(rule, match, text)
        for rule in scanner.hints
        if complains is not (rule.cause is Cause.COMPLETED)
        and (match := _match(rule.pattern, prose))
        and not (rule.unless and _match(rule.unless, prose))
        and not (rule.cause.action is Action.RESTART and _LASTING.search(prose))
    )
    return max(filter(None, hits), key=lambda hit: hit.rule.priority, default=None)


def best_hint(
    finding: Finding, timeline: Timeline, scanner: Scanner, failed: bool | None
) -> Hit | None:
    """A hint that says more than the finding's root does."""
    root = finding.root
    if root and root.cause is Cause.STEP_CANCELLED:
        root = None
    if failed is False or finding.conflict:
        return None
    if root and not kinds.is_vague(root):
        return _before_symptom(root, timeline, scanner) if _is_echo(root) else None
    ends_badly = any(_complains(line.text) for line in timeline.tail[-1:])
    failure = root or finding.failed or ends_badly
    lines = _last_words(timeline, _CALM_LINES if failure else _CLOSING_LINES)
    if root and not any(_is_at(root, line) for line in lines):
        lines.insert(0, Evidence(line=root.line, text=root.text, file=root.file))
    hints = [hint for hint in _hints(lines, timeline, scanner) if not _was_refused(hint, lines)]
    if root and kinds.is_own(root):
        hints = [hint for hint in hints if _explains_own(hint, root)]
    if hint := _choose(hints, finding):
        return None if root and hint.cause is Cause.USER_CODE else hint
    return None if root or finding.failed else _finished(lines, finding, timeline, scanner)


def _was_refused(hint: Hit, lines: list[Evidence]) -> bool:
    """A service that says no has answered, and the reason is often on a line of its own."""
    return hint.cause is Cause.SERVICE and any(
        line.file == hint.file
        and -_MESSAGE_LINES <= line.line - hint.line <= _CALM_LINES
        and (reason := _REFUSAL.search(line.text, 0, _LINE_CHARS))
        and not is_quoted(line.text, reason.start())
        and not _CHORE.search(line.text)
        and severity_of(line.text, reason.end()) is not Severity.MILD
        for line in lines
    )


def _is_echo(hit: Hit) -> bool:
    return hit.role is Role.SYMPTOM and hit.cause in kinds.CONTAGIOUS


def _before_symptom(symptom: Hit, timeline: Timeline, scanner: Scanner) -> Hit | None:
    """A complaint that says why the other ranks then timed out or lost their connections."""
    earlier = [
        line
        for line in timeline.tail
        if line.file == symptom.file and 0 < symptom.line - line.line <= _CALM_LINES
    ]
    hints = _hints(earlier, timeline, scanner)
    return next((hint for hint in hints if _is_firm(hint) or hint.cause in _BENEATH), None)


def _is_firm(hint: Hit) -> bool:
    return hint.cause.action is Action.STOP and hint.cause not in _LOOSE


def _is_at(hit: Hit, line: Hit | Evidence) -> bool:
    return (hit.file, hit.line) == (line.file, line.line)


def _explains_own(hint: Hit, exception: Hit) -> bool:
    """A program's own exception stands, but for its own words or a fault beneath the program."""
    if hint.file != exception.file or hint.cause in _LOOSE:
        return False
    if hint.line < exception.line:
        return hint.cause in _BENEATH
    return hint.line == exception.line or (
        hint.line - exception.line <= _MESSAGE_LINES and hint.text[0].isspace()
    )


def _hit(rule: Rule, match: re.Match[str], text: str) -> Hit | None:
    severity = severity_of(text, match.end())
    if is_quoted(text, match.start()) or (severity is Severity.MILD and not rule.warnings_count):
        return None
    node, rank = named_in(match, "node"), named_in(match, "rank")
    return Hit(rule=rule, text=text, span=match.span(), severity=severity, node=node, rank=rank)


def _last_words(timeline: Timeline, calm_lines: int) -> list[Evidence]:
    known = {(hit.file, hit.line) for hit in timeline.hits}
    kept: list[Evidence] = []
    for _, lines in itertools.groupby(reversed(timeline.tail), key=lambda line: line.file):
        calm = 0
        for line in lines:
            calm += not (
                (line.file, line.line) in known
                or _TRACE.match(without_prefix(line.text))
                or complaint_in(line.text)
            )
            if calm <= calm_lines:
                kept.append(line)
    return kept[::-1]


def _hints(lines: list[Evidence], timeline: Timeline, scanner: Scanner) -> Iterator[Hit]:
    known = {(hit.file, hit.line): hit for hit in timeline.hits}
    head: Evidence | None = None
    for line in lines:
        continues = head is not None and _continues(line, head)
        if hit := known.get((line.file, line.line)):
            if hit.severity is Severity.MILD or kinds.is_from_launcher(hit) or not _is_open(hit):
                head = None
                continue
        elif not (continues or _complains(line.text, warnings=True)) or _is_excused(line, scanner):
            head = None
            continue
        if not continues:
            head = line if _complains(line.text) and not _STACK.search(line.text) else None
        hint = hint_of(line.text, scanner, continues=continues)
        if hint and hint.cause is not Cause.COMPLETED:
            yield _placed(hint, line)


def _complains(text: str, *, warnings: bool = False) -> bool:
    word = complaint_in(text)
    if word is None or is_quoted(text, word.start()):
        return False
    return warnings or severity_of(text, word.end()) is not Severity.MILD


def _continues(line: Evidence, head: Evidence) -> bool:
    """A message goes on in indented lines, or in the line after a colon."""
    distance = line.line - head.line
    if line.file != head.file or distance > _MESSAGE_LINES or _STACK.search(line.text):
        return False
    announced = distance == 1 and head.text.endswith(":")
    return announced or without_prefix(line.text)[:1].isspace()


def _is_open(hit: Hit) -> bool:
    return kinds.is_vague(hit) or (hit.role is Role.SYMPTOM and hit.cause is Cause.UNKNOWN)


def _is_excused(line: Evidence, scanner: Scanner) -> bool:
    """Scripts go on after a chore fails, and NVRx quotes the errors that it handles."""
    as_scanned = Line(text=line.text, hit=None, markers={}, start=0, end=0)
    if _CHORE.search(line.text) or is_nvrx_chatter(as_scanned):
        return True
    return any(rule.role is Role.HARMLESS for rule in scanner.matching_rules(line.text))


def _placed(hint: Hit, line: Evidence) -> Hit:
    hint.line, hint.file = line.line, line.file
    return hint


def _choose(found: list[Hit], finding: Finding) -> Hit | None:
    """The first that names a fault, but no restart where anything else puts it in doubt."""
    named = [hint for hint in found if hint.cause is not Cause.USER_CODE]
    if not named:
        return found[0] if found else None
    first = named[0]
    firm = [hint for hint in named if _is_firm(hint)]
    if firm or first.cause.action is Action.STOP:
        return (firm or named)[0]
    for hit in finding.others:
        earlier = hit.file != first.file or hit.line < first.line
        if hit.severity is Severity.MILD or _is_at(hit, first):
            continue
        if kinds.is_bug(hit) or kinds.is_crash(hit):
            return None
        # Once a process has failed by itself, its peers complain of anything.
        if earlier and (
            kinds.is_task_exit(hit) or (EXCEPTION.search(hit.text) and kinds.is_own(hit))
        ):
            return None
    return first


def _finished(
    lines: list[Evidence], finding: Finding, timeline: Timeline, scanner: Scanner
) -> Hit | None:
    """A closing word after which, and shortly before which, nothing went wrong."""
    if any(hit.severity is not Severity.MILD for hit in finding.others):
        return None
    said = [line for line in lines if not _is_aside(line, timeline, scanner)]
    if any(_complains(line.text) for line in said):
        return None
    said = [line for line in said if not line.text[0].isspace()]
    start = lines.index(said[-_CLOSING_LINES]) if len(said) > _CLOSING_LINES else 0
    for line in reversed(lines[start:]):
        if (hint := hint_of(line.text, scanner)) and hint.cause is Cause.COMPLETED:
            return _placed(hint, line)
    return None


def _is_aside(line: Evidence, timeline: Timeline, scanner: Scanner) -> bool:
    end = len(line.text)
    if any(_is_at(hit, line) for hit in timeline.hits) or _STACK.search(line.text):
        return True
    return (
        severity_of(line.text, end) is Severity.MILD
        or is_quoted(line.text, end)
        or _is_excused(line, scanner)
    )


def find_alarms(timeline: Timeline, scanner: Scanner) -> list[Evidence]:
    """Lines near the end that sound like a failure, though no rule matches them."""
    known = {(hit.file, hit.line) for hit in timeline.hits}
    return [
        line
        for line in timeline.tail
        if (line.file, line.line) not in known
        and (word := failure_in(line.text))
        and severity_of(line.text, word.end()) is not Severity.MILD
        and not is_quoted(line.text, word.start())
        and not scanner.matching_rules(line.text)
    ]

"""What a log's last complaints are about, when no rule knows their exact words.

Rules of the role `hint` hold words too common to seek in a whole log. They are tried only on the
last lines, and only where the ranking found nothing or a catch-all.
"""

import itertools
from collections.abc import Iterator

from finishd.model.verdict import Action, Cause, Evidence
from finishd.triage.cause.choose import Finding
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import CONTAGIOUS, Hit
from finishd.triage.scan.scanner import Scanner
from finishd.triage.scan.tail import TailLine
from finishd.triage.timeline.builder import Timeline

_CALM_LINES = 15
"""After so many lines of ordinary output, the job has outlived a complaint."""
_CLOSING_LINES = 5
_MESSAGE_LINES = 3
_LOOSE = (Cause.DATA, Cause.CONFIGURATION, Cause.USER_CODE)
"""Causes whose words are also said of what follows from any other."""
_BENEATH = (Cause.GPU_HARDWARE, Cause.NODE_FAILURE, Cause.GPU_OOM, Cause.HOST_OOM, Cause.DISK_FULL)


def best_hint(
    finding: Finding, timeline: Timeline, scanner: Scanner, failed: bool | None
) -> Hit | None:
    """A hint that says more than the finding's root does."""
    root = finding.root
    if root and root.cause is Cause.STEP_CANCELLED:
        root = None
    if failed is False or finding.conflict:
        return None
    if root and not root.has(Trait.VAGUE):
        return _before_symptom(root, timeline, scanner) if _is_echo(root) else None
    tail = [TailLine(line, scanner) for line in timeline.tail]
    ends_badly = any(line.complains for line in tail[-1:])
    failure = root or finding.failed or ends_badly
    lines = _last_words(tail, timeline, _CALM_LINES if failure else _CLOSING_LINES)
    if root and not any(_is_at(root, line) for line in lines):
        lines.insert(0, TailLine(root, scanner))
    hints = [hint for hint in _hints(lines, timeline) if not _was_refused(hint, lines)]
    if root and root.has(Trait.OWN):
        hints = [hint for hint in hints if _explains_own(hint, root)]
    if hint := _choose(hints, finding):
        return None if root and hint.cause is Cause.USER_CODE else hint
    return None if root or finding.failed else _finished(lines, finding, timeline)


def find_alarms(timeline: Timeline, scanner: Scanner) -> list[Evidence]:
    """Lines near the end that sound like a failure, though no rule matches them."""
    known = {(hit.file, hit.line) for hit in timeline.hits}
    unknown = (line for line in timeline.tail if (line.file, line.line) not in known)
    return [line for line in unknown if TailLine(line, scanner).is_alarm]


def _was_refused(hint: Hit, lines: list[TailLine]) -> bool:
    """A service that says no has answered, and the reason is often on a line of its own."""
    return hint.cause is Cause.SERVICE and any(
        line.file == hint.file
        and -_MESSAGE_LINES <= line.line - hint.line <= _CALM_LINES
        and line.is_refusal
        for line in lines
    )


def _is_echo(hit: Hit) -> bool:
    return hit.role is Role.SYMPTOM and hit.cause in CONTAGIOUS


def _before_symptom(symptom: Hit, timeline: Timeline, scanner: Scanner) -> Hit | None:
    """A complaint that says why the other ranks then timed out or lost their connections."""
    earlier = [
        TailLine(line, scanner)
        for line in timeline.tail
        if line.file == symptom.file and 0 < symptom.line - line.line <= _CALM_LINES
    ]
    hints = _hints(earlier, timeline)
    return next((hint for hint in hints if _is_firm(hint) or hint.cause in _BENEATH), None)


def _is_firm(hint: Hit) -> bool:
    return hint.cause.action is Action.STOP and hint.cause not in _LOOSE


def _is_at(hit: Hit, line: Hit | TailLine) -> bool:
    return (hit.file, hit.line) == (line.file, line.line)


def _explains_own(hint: Hit, exception: Hit) -> bool:
    """A program's own exception stands, but for its own words or a fault beneath the program."""
    if hint.file != exception.file or hint.cause in _LOOSE:
        return False
    if hint.line < exception.line:
        return hint.cause in _BENEATH
    return hint.line == exception.line or (
        hint.line - exception.line <= _MESSAGE_LINES and hint.has(Trait.INDENTED)
    )


def _last_words(tail: list[TailLine], timeline: Timeline, calm_lines: int) -> list[TailLine]:
    known = {(hit.file, hit.line) for hit in timeline.hits}
    kept: list[TailLine] = []
    for _, lines in itertools.groupby(reversed(tail), key=lambda line: line.file):
        calm = 0
        for line in lines:
            calm += (line.file, line.line) not in known and line.is_calm
            if calm > calm_lines:
                break
            kept.append(line)
    return kept[::-1]


def _hints(lines: list[TailLine], timeline: Timeline) -> Iterator[Hit]:
    known = {(hit.file, hit.line): hit for hit in timeline.hits}
    head: TailLine | None = None
    for line in lines:
        continues = head is not None and _continues(line, head)
        if hit := known.get((line.file, line.line)):
            if hit.is_mild or hit.has(Trait.LAUNCHER) or not _is_open(hit):
                head = None
                continue
        elif not (continues or line.complains_or_warns) or line.is_excused:
            head = None
            continue
        if not continues:
            head = line if line.complains and not line.is_stack else None
        hint = line.hint(continues=continues)
        if hint and hint.cause is not Cause.COMPLETED:
            yield hint


def _continues(line: TailLine, head: TailLine) -> bool:
    """A message goes on in indented lines, or in the line after a colon."""
    distance = line.line - head.line
    if line.file != head.file or distance > _MESSAGE_LINES or line.is_stack:
        return False
    return (distance == 1 and head.announces) or line.is_indented_after_prefix


def _is_open(hit: Hit) -> bool:
    return hit.has(Trait.VAGUE) or (hit.role is Role.SYMPTOM and hit.cause is Cause.UNKNOWN)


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
        if hit.is_mild or _is_at(hit, first):
            continue
        if hit.has(Trait.BUG) or hit.has(Trait.CRASH):
            return None
        # Once a process has failed by itself, its peers complain of anything.
        if earlier and (
            hit.has(Trait.TASK_EXIT) or (hit.has(Trait.EXCEPTION) and hit.has(Trait.OWN))
        ):
            return None
    return first


def _finished(lines: list[TailLine], finding: Finding, timeline: Timeline) -> Hit | None:
    """A closing word after which, and shortly before which, nothing went wrong."""
    if not all(hit.is_mild for hit in finding.others):
        return None
    known = {(hit.file, hit.line) for hit in timeline.hits}
    said = [line for line in lines if (line.file, line.line) not in known and not line.is_aside]
    if any(line.complains for line in said):
        return None
    said = [line for line in said if not line.is_indented]
    start = lines.index(said[-_CLOSING_LINES]) if len(said) > _CLOSING_LINES else 0
    for line in reversed(lines[start:]):
        if (hint := line.hint()) and hint.cause is Cause.COMPLETED:
            return hint
    return None

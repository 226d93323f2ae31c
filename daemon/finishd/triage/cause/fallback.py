"""What a log's last complaints are about, when no rule knows their exact words.

Rules of the role `hint` hold words too common to seek in a whole log. They are tried only on the
last lines, and only where the ranking found nothing or a catch-all.
"""

import itertools
from collections.abc import Container, Iterator

from finishd.model.verdict import Action, Cause, Evidence
from finishd.triage.cause.finding import Finding
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import CONTAGIOUS, Hit
from finishd.triage.scan.scanner import Scanner
from finishd.triage.scan.tail import TailLine, record_of
from finishd.triage.timeline.aftermath import FEW_LINES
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
    if root and (root.cause is Cause.STEP_CANCELLED or finding.doubtful):
        root = None
    if failed is False or finding.conflict:
        return None
    if root and not root.has(Trait.VAGUE):
        return _before_symptom(root, timeline, scanner) if _is_echo(root) else None
    tail = [TailLine(line, scanner) for line in timeline.tail]
    ends_badly = any(line.complains for line in tail[-1:])
    failure = root or finding.failed or ends_badly
    lines = _last_words(tail, timeline, _CALM_LINES if failure else _CLOSING_LINES)
    if root:
        lines = _with_record(root, lines, scanner)
    hints = [hint for hint in _hints(lines, timeline) if not _was_refused(hint, lines)]
    if root and root.has(Trait.OWN):
        hints = [hint for hint in hints if _explains_own(hint, root)]
    if root and _gave_up(root):
        hints = [h for h in hints if h.cause not in CONTAGIOUS or h.line < root.line]
    if hint := _choose(hints, finding):
        if hint.cause is Cause.USER_CODE:
            if any(_is_at(hint, hit) and _gave_up(hit) for hit in finding.others):
                return None
            return None if finding.root and finding.root.cause is not Cause.STEP_CANCELLED else hint
        # An error that the job seemed to survive is still enough to forbid a restart.
        return (
            None
            if finding.doubtful
            and finding.root
            and finding.root.is_grave
            and hint.cause.action is Action.RESTART
            else hint
        )
    return None if root or finding.failed else _finished(lines, finding, timeline)


def find_alarms(timeline: Timeline, scanner: Scanner) -> list[Evidence]:
    """Lines near the end that sound like a failure, though no rule matches them."""
    known = {(hit.file, hit.line) for hit in timeline.hits}
    unknown = (line for line in timeline.tail if (line.file, line.line) not in known)
    return [line for line in unknown if TailLine(line, scanner).is_alarm]


def reason_of(root: Hit, scanner: Scanner) -> Evidence | None:
    """The line of its record that says what went wrong, if the root's own does not."""
    if not root.has(Trait.VAGUE) or root.role is Role.HINT:
        return None
    above, below = record_of(root)
    if root.has(Trait.HEADER) or root.has(Trait.ANNOUNCES):
        said = (line for line in below if TailLine(line, scanner).is_message(root))
        return next(said, None)
    if root.has(Trait.OWN) or root.cause is not Cause.USER_CODE:
        return None
    near = (line for line in reversed(above[-_CALM_LINES:]))
    return next((line for line in near if TailLine(line, scanner).is_alarm_or_fatal), None)


def _with_record(root: Hit, lines: list[TailLine], scanner: Scanner) -> list[TailLine]:
    """Thousands of ranks may have written since, so its own lines need not be among the last."""
    above, below = record_of(root)
    record: list[Evidence | Hit] = [*above[-_CALM_LINES:], root, *below[:_MESSAGE_LINES]]
    there = {line.line for line in lines if line.file == root.file}
    more = [TailLine(line, scanner) for line in record if line.line not in there]
    return sorted(
        [*more, *lines], key=lambda line: (line.file != root.file, line.file or "", line.line)
    )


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
    since = (
        timeline.last_step.line
        if timeline.last_step and timeline.last_step.file == symptom.file
        else 0
    )
    earlier = [
        TailLine(line, scanner)
        for line in record_of(symptom)[0]
        if line.line >= max(symptom.line - _CALM_LINES, since, timeline.first_line)
    ]
    hints = _hints(earlier, timeline)
    return next((hint for hint in hints if _is_firm(hint) or hint.cause in _BENEATH), None)


def _is_firm(hint: Hit) -> bool:
    return hint.cause.action is Action.STOP and hint.cause not in _LOOSE


def _is_at(hit: Hit, line: Hit | TailLine) -> bool:
    return (hit.file, hit.line) == (line.file, line.line)


def _explains_own(hint: Hit, exception: Hit) -> bool:
    """A program's own exception stands, but for its own words or a fault beneath the program."""
    announced = hint.line == exception.line + 1 and exception.has(Trait.ANNOUNCES)
    if hint.file != exception.file or (hint.cause in _LOOSE and not announced):
        return False
    if hint.line < exception.line:
        return hint.cause in _BENEATH
    distance = hint.line - exception.line
    return distance == 0 or announced or (distance <= _MESSAGE_LINES and hint.has(Trait.INDENTED))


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
    for line in _without_help(lines, known.keys()):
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
        if hint and hint.cause is not Cause.COMPLETED and not hint.has(Trait.LOST_PEER):
            yield hint


def _without_help(
    lines: list[TailLine], known: Container[tuple[str | None, int]]
) -> Iterator[TailLine]:
    """A launcher's message stands in a box, the rest of which lists what might have happened."""
    borders = [at for at, line in enumerate(lines) if line.is_border]
    boxed = {
        at
        for top, bottom in itertools.pairwise(borders)
        if (lines[top + 1].file, lines[top + 1].line) in known
        for at in range(top + 2, bottom)
    }
    return (line for at, line in enumerate(lines) if at not in boxed)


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
        if earlier and first.cause in CONTAGIOUS and _gave_up(hit):
            return None
        # Once a process has failed by itself, its peers complain of anything.
        if earlier and (
            hit.has(Trait.TASK_EXIT) or (hit.has(Trait.EXCEPTION) and hit.has(Trait.OWN))
        ):
            return None
    return first


def _gave_up(hit: Hit) -> bool:
    return hit.role is Role.SYMPTOM and hit.cause is Cause.USER_CODE


def _finished(lines: list[TailLine], finding: Finding, timeline: Timeline) -> Hit | None:
    """A closing word after which, and shortly before which, nothing went wrong."""
    if not all(
        hit.is_mild or hit.calm >= FEW_LINES or hit.has(Trait.SETUP) for hit in finding.others
    ):
        return None
    known = {(hit.file, hit.line) for hit in timeline.hits}
    said = [line for line in lines if (line.file, line.line) not in known and not line.is_aside]
    if any(line.complains for line in said):
        return None
    said = [line for line in said if not line.is_indented]
    start = lines.index(said[-_CLOSING_LINES]) if len(said) > _CLOSING_LINES else 0
    last = next((line for line in reversed(said) if line.is_calm), None)
    for line in reversed(lines[start:]):
        hint = None if (line.file, line.line) in known else line.hint()
        if hint is None or hint.cause is not Cause.COMPLETED:
            continue
        if not hint.has(Trait.LAST_LINE) or (line is last and _is_new(line, timeline)):
            return hint
    return None


def _is_new(last: TailLine, timeline: Timeline) -> bool:
    """A loop that was cut off ends in a line like those before."""
    return sum(map(last.resembles, timeline.before_the_end)) <= 1

"""What one cycle of one log says, kept in bounded memory."""

import functools
import re
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from finishd.model.verdict import Action, Cause, Evidence, Progress
from finishd.triage.rules.rule import Role, Trait, named_in
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.chunks import DIGITS
from finishd.triage.scan.hit import RECORD_BYTES, Hit
from finishd.triage.scan.markers import Marker
from finishd.triage.scan.prefixes import speaker_of
from finishd.triage.scan.scanner import Line
from finishd.triage.scan.steps import Step, StepSearch, step_named_in
from finishd.triage.scan.traits import Severity
from finishd.triage.timeline.aftermath import LONG_S, Aftermath, opening_of
from finishd.triage.timeline.exits import Exit, Exits
from finishd.triage.timeline.last_lines import LastLines
from finishd.triage.timeline.progress import Span, Steps

_HITS_PER_RULE = 16
_CLOCK_SLACK_S = 300
_TRACEBACK_LINES = 300
_MESSAGE_LINES = 12
_BANNERS = (Marker.JOB_START, Marker.START)
_SAME_ENDING = timedelta(seconds=5)
_VISIBLE = re.compile(rb"\S")
_CANCELLED_AT = re.compile(r"CANCELLED AT (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)")


class Known(NamedTuple):
    """What the scheduler knows of the attempt. Its start is in the zone of Slurm's lines."""

    started_at: datetime | None = None
    elapsed_s: float | None = None
    slurm_id: int | None = None


@dataclass(kw_only=True)
class Timeline:
    """The hits, progress and last lines of a cycle that is over."""

    hits: list[Hit] = field(default_factory=list)
    report: list[Hit] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)
    ends: list[LastLines] = field(default_factory=list)
    """Of each log. They are read only if no rule explains the cycle."""
    last_place: int = 0
    empty: bool = True
    follows_another: bool = False
    """Whether the lines before it are known to be another job's, or an earlier attempt's."""
    progress: Progress | None = None
    steps: list[Step] = field(default_factory=list)
    """The last few."""
    last_step: Evidence | None = None
    iterated: bool = False
    saved: bool = False
    loaded: bool = False
    reason: str | None = None
    first_line: int = 1
    """Where the attempt was found to begin."""

    @functools.cached_property
    def tail(self) -> list[Evidence]:
        """The last lines since any progress."""
        return [line for end in self.ends for line in end.lines()]

    @property
    def before_the_end(self) -> list[str]:
        """More of the last lines, whatever progress they show."""
        return [row for end in self.ends for row in end.rows()]


class TimelineBuilder:
    """Takes a cycle's lines in order, and forgets them whenever a new attempt begins."""

    def __init__(self, file: str | None, known: Known, search: StepSearch) -> None:
        self._file = file
        self._started_at, self._slurm_id = known.started_at, known.slurm_id
        self._long_s = min(LONG_S, (known.elapsed_s or LONG_S) + _CLOCK_SLACK_S)
        self._search = search
        self._opening: bytes | None = None
        self._last_checkpoint: int | None = None
        self._resumes = False
        self.begin_attempt()

    def begin_attempt(self) -> None:
        self._timeline = Timeline()
        self._steps = Steps(self._search)
        self._exits = Exits()
        self._timeline.exits = self._exits.all
        self._aftermath: Aftermath | None = None
        self._tail = LastLines(self._file)
        self._hits: dict[tuple[str, Severity], list[tuple[int, Hit]]] = {}
        self._count = 0
        self._recent: deque[Hit] = deque(maxlen=16)
        self._awaited: deque[tuple[Marker, int, str]] = deque(maxlen=16)
        self._ending: Hit | None = None
        self._in_aftermath = False

    def text(self, span: Span) -> None:
        """Lines that matched nothing."""
        if self._timeline.empty and self._opening is None:
            self._opening = opening_of(span)
        self._keep_tail(span)
        self._steps.note(span)
        self._exits.text(span)
        if self._aftermath:
            self._aftermath.text(span)

    def line(self, line: Line, span: Span) -> None:
        if not line.hit and self._starts_anew(line):
            self.begin_attempt()
        hit = self.place(line.hit, span) if line.hit else None
        if hit and self._is_before_the_attempt(hit):
            self.begin_attempt()
            self._in_aftermath = self._timeline.follows_another = True
            return
        if self._in_aftermath and hit and hit.role is Role.SYMPTOM:
            self._catch_up()
            if not self._steps.count and hit.cause is Cause.UNKNOWN:
                return
        self._keep_tail(span)
        for marker, match in line.markers.items():
            if not (hit and marker in _BANNERS):
                self._note(marker, match, span.chunk.line_at(span.start))
        if line.saved:
            self._steps.note(span)
            self._checkpoint(line.saved)
        if hit:
            self._add(hit)

    def place(self, hit: Hit, span: Span) -> Hit:
        """A copy of the scanner's hit, which several timelines may be given."""
        chunk, start, end = span
        above, below = chunk.rows(start - RECORD_BYTES, start), chunk.rows(end, end + RECORD_BYTES)
        return hit.placed(self._file, chunk.line_at(start), above, below)

    def report(self, hits: list[Hit]) -> None:
        self._timeline.report = hits
        self._timeline.empty = False

    def close(self) -> Timeline:
        timeline, steps = self._timeline, self._steps
        steps.catch_up(counting=bool(self._hits))
        timeline.hits = [
            hit for _, hit in sorted(each for kept in self._hits.values() for each in kept)
        ]
        for hit in timeline.hits:
            hit.steps, hit.iterations = steps.count - hit.steps, steps.iterations - hit.iterations
        if self._aftermath:
            self._aftermath.annotate(timeline.hits)
        timeline.steps = list(steps.recent)
        if steps.recent:
            timeline.last_step = Evidence(
                line=steps.last_line, text=steps.recent[-1].text, file=self._file
            )
        self._tail.since_line = steps.last_line
        timeline.ends = [self._tail]
        timeline.last_place = last[0].line if (last := self._tail.lines(1)) else steps.last_line
        timeline.progress = steps.progress(self._last_checkpoint)
        timeline.iterated = steps.iterations > 0
        timeline.loaded = self._resumes
        return timeline

    def _starts_anew(self, line: Line) -> bool:
        """Slurm appends an attempt's output to the last one's with nothing in between.

        After a mere task's exit, the surviving ranks may still be starting up.
        """
        if Marker.ATTEMPT in line.markers:
            return True
        if Marker.JOB_START in line.markers:
            return bool(self._ending or self._timeline.exits)
        return Marker.START in line.markers and self._ending is not None

    def _is_before_the_attempt(self, hit: Hit) -> bool:
        named = self._slurm_id and TERMS["foreign.slurm_job"].search(hit.text)
        if named and int(named_in(named, "job") or 0) != self._slurm_id:
            return True
        at = cancelled_at(hit)
        if at is None or self._started_at is None:
            return False
        return at < self._started_at - _SAME_ENDING

    def _checkpoint(self, saved: re.Match[str]) -> None:
        self._timeline.saved = self._resumes = True
        if (number := step_named_in(saved)) is None:
            self._catch_up()
            number = self._steps.last_overall
        self._last_checkpoint = self._last_checkpoint if number is None else number

    def _note(self, marker: Marker, match: re.Match[str], number: int) -> None:
        text = match.string
        if marker is Marker.LOADED:
            self._resumes = True
        elif marker is Marker.SLURM_REASON:
            self._timeline.reason = text[match.end() :].strip("* ")[:200]
        elif marker in (Marker.WHILE_HANDLING, Marker.WRAPPED, Marker.IGNORED, Marker.TRY_FAILED):
            self._awaited.append((marker, number, text))
            if marker is Marker.WHILE_HANDLING:
                self._soften(
                    [hit for hit in self._just_before(text, number) if hit.has(Trait.PROBE)]
                )
        elif marker is Marker.RETRIED:
            self._soften([hit for hit in self._just_before(text, number) if _can_retry(hit)])
        elif marker in _BANNERS:
            if self._aftermath:
                self._aftermath.banner(number)
        else:
            self._catch_up()
            self._exits.note(marker, match, number)

    def _catch_up(self) -> None:
        before = self._steps.iterations
        self._steps.catch_up(counting=bool(self._hits))
        if self._steps.iterations > before + 1:
            self._timeline.exits.clear()

    def _just_before(self, text: str, number: int) -> list[Hit]:
        speaker = speaker_of(text)
        return [
            hit for hit in self._recent if number - hit.line <= 3 and speaker.may_be(hit.speaker)
        ]

    @staticmethod
    def _soften(hits: list[Hit]) -> None:
        for hit in hits:
            hit.severity = Severity.MILD

    def _add(self, hit: Hit) -> None:
        self._catch_up()
        hit.steps, hit.iterations = self._steps.count, self._steps.iterations
        if hit.role is Role.ENDING and hit.cause is not Cause.STEP_CANCELLED:
            self._forget_earlier_ending(hit)
            self._ending = hit
        if self._awaited and hit.has(Trait.EXCEPTION):
            self._link(hit)
        self._aftermath = self._aftermath or Aftermath(self._opening, self._long_s)
        self._recent.append(hit)
        self._count += 1
        kept = self._hits.setdefault((hit.rule.id, hit.severity), [])
        kept.append((self._count, hit))
        if len(kept) > _HITS_PER_RULE:
            del kept[0 if kept[0][1].steps < hit.steps else _least_telling([h for _, h in kept])]

    def _forget_earlier_ending(self, hit: Hit) -> None:
        earlier = self._ending
        then, now = cancelled_at(earlier) if earlier else None, cancelled_at(hit)
        if earlier and then and now and now - then > _SAME_ENDING:
            for kept in self._hits.values():
                kept[:] = [each for each in kept if each[1].line > earlier.line]

    def _link(self, hit: Hit) -> None:
        """Tie an exception to the line that announced its traceback."""
        speaker = hit.speaker
        for awaited in reversed(self._awaited):
            marker, number, text = awaited
            if 0 < hit.line - number < _TRACEBACK_LINES and speaker.may_be(speaker_of(text)):
                self._awaited.remove(awaited)
                if marker in (Marker.WHILE_HANDLING, Marker.WRAPPED):
                    hit.wraps = self._raised_before(hit, number)
                elif marker is Marker.IGNORED or (_can_retry(hit) and self._follows(hit, number)):
                    hit.severity = Severity.MILD
                return

    def _raised_before(self, hit: Hit, number: int) -> Hit | None:
        earlier = (each for each in reversed(self._recent) if each.line < number)
        alike = (each for each in earlier if hit.speaker.may_be(each.speaker))
        return next((each for each in alike if number - each.line <= _MESSAGE_LINES), None)

    def _follows(self, hit: Hit, number: int) -> bool:
        """Whether its traceback begins right below that line."""
        headers = [each.line for each in self._recent if each.has(Trait.HEADER)]
        return hit.line == number + 1 or headers[-1:] == [number + 1]

    def _keep_tail(self, span: Span) -> None:
        chunk, start, end = span
        if self._timeline.empty:
            self._timeline.empty = not _VISIBLE.search(chunk.data, start, end)
            self._timeline.first_line = chunk.line_at(start)
        self._tail.add(span)


def _least_telling(hits: list[Hit]) -> int:
    """Which to forget: one from the middle that only repeats another, if there is such."""
    shapes = [_shape(hit.text) for hit in hits]
    middle = len(hits) // 2
    return next((n for n in range(middle, len(hits) - 1) if shapes[n] in shapes[:n]), middle)


@functools.lru_cache(maxsize=4 * _HITS_PER_RULE)
def _shape(text: str) -> bytes:
    return text.encode(errors="replace").translate(None, DIGITS)


def _can_retry(hit: Hit) -> bool:
    if hit.role is Role.GENERAL:
        return not hit.has(Trait.BUG)
    return hit.role is not Role.ENDING and (
        hit.cause.action is Action.RESTART or hit.cause is Cause.GPU_OOM
    )


def cancelled_at(hit: Hit) -> datetime | None:
    found = _CANCELLED_AT.search(hit.text)
    try:
        return datetime.fromisoformat(found[1]) if found else None
    except ValueError:
        return None

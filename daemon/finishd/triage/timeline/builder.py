"""What one cycle of one log says, kept in bounded memory."""

import dataclasses
import re
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from finishd.model.verdict import Action, Cause, Evidence, Progress
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import Hit
from finishd.triage.scan.markers import EXITS, Marker
from finishd.triage.scan.prefixes import speaker_of
from finishd.triage.scan.scanner import Line
from finishd.triage.scan.traits import Severity
from finishd.triage.timeline.progress import Span, Steps
from finishd_parsers.joblog.iterations import parse_saved_checkpoint, saved_the_current_step

_HITS_PER_RULE = 16
_EXITS = 256
_TAIL_LINES = 60
_TRACEBACK_LINES = 300
_SAME_ENDING = timedelta(seconds=5)
_CANCELLED_AT = re.compile(r"CANCELLED AT (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)")


@dataclass(frozen=True, kw_only=True)
class Exit:
    """A launcher's word that a process failed. `ranks` may be a list such as `0-3,7`."""

    marker: Marker
    node: str | None
    ranks: str | None
    local_rank: str | None = None


@dataclass(kw_only=True)
class Timeline:
    """The hits, progress and last lines of a cycle that is over."""

    hits: list[Hit] = field(default_factory=list)
    report: list[Hit] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)
    tail: list[Evidence] = field(default_factory=list)
    """The last lines since any progress."""
    last_place: int = 0
    empty: bool = True
    progress: Progress | None = None
    iterated: bool = False
    saved: bool = False
    loaded: bool = False
    reason: str | None = None


class TimelineBuilder:
    """Takes a cycle's lines in order, and forgets them whenever a new attempt turns out to begin.

    `started_at` is the attempt's start, in the local time that Slurm's lines are written in.
    """

    def __init__(self, file: str | None, started_at: datetime | None) -> None:
        self._file = file
        self._started_at = started_at
        self._last_checkpoint: int | None = None
        self._resumes = False
        self.begin_attempt()

    def begin_attempt(self) -> None:
        self._timeline = Timeline()
        self._steps = Steps()
        self._tail: deque[Span] = deque(maxlen=_TAIL_LINES)
        self._hits: dict[tuple[str, Severity], list[tuple[int, Hit]]] = {}
        self._count = 0
        self._recent: deque[Hit] = deque(maxlen=16)
        self._awaited: deque[tuple[Marker, int, str]] = deque(maxlen=16)
        self._ending: Hit | None = None
        self._in_aftermath = False
        self._root_host: str | None = None
        self._root_line = -_TRACEBACK_LINES

    def text(self, span: Span) -> None:
        """Lines that matched nothing."""
        self._keep_tail(span)
        self._steps.note(span)

    def line(self, line: Line, span: Span) -> None:
        if not line.hit and self._starts_anew(line):
            self.begin_attempt()
        hit = self.place(line.hit, span) if line.hit else None
        if hit and self._is_before_the_attempt(hit):
            self.begin_attempt()
            self._in_aftermath = True
            return
        if self._in_aftermath and hit and hit.role is Role.SYMPTOM:
            self._catch_up()
            if not self._steps.count and hit.cause is Cause.UNKNOWN:
                return
        self._keep_tail(span)
        for marker, match in line.markers.items():
            if marker is Marker.SAVED:
                self._checkpoint(line.text)
            else:
                self._note(marker, match, span.chunk.line_at(span.start))
        if hit:
            self._add(hit)

    def place(self, hit: Hit, span: Span) -> Hit:
        """A copy of the scanner's hit, which several timelines may be given."""
        number = span.chunk.line_at(span.start)
        return dataclasses.replace(hit, line=number, place=number, file=self._file)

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
        timeline.tail = self._last_lines()
        timeline.last_place = timeline.tail[-1].line if timeline.tail else steps.last_line
        timeline.progress = steps.progress(self._last_checkpoint)
        timeline.iterated = steps.iterations > 0
        timeline.loaded = self._resumes
        return timeline

    def _starts_anew(self, line: Line) -> bool:
        """Slurm appends an attempt's output to the last one's with nothing in between.

        After a mere task's exit, the surviving ranks may still be starting up.
        """
        if Marker.JOB_START in line.markers:
            return bool(self._ending or self._timeline.exits)
        return Marker.START in line.markers and self._ending is not None

    def _is_before_the_attempt(self, hit: Hit) -> bool:
        cancelled_at = _cancelled_at(hit)
        if cancelled_at is None or self._started_at is None:
            return False
        return cancelled_at < self._started_at - _SAME_ENDING

    def _checkpoint(self, text: str) -> None:
        saved = parse_saved_checkpoint(text)
        self._timeline.saved = self._resumes = True
        if saved and saved.iteration is not None:
            self._last_checkpoint = saved.iteration
        elif saved_the_current_step(text):
            self._catch_up()
            self._last_checkpoint = self._steps.last_number or self._last_checkpoint

    def _note(self, marker: Marker, match: re.Match[str], number: int) -> None:
        text, groups = match.string, match.groupdict()
        if marker is Marker.LOADED:
            self._resumes = True
        elif marker is Marker.SLURM_REASON:
            self._timeline.reason = text[match.end() :].strip("* ")[:200]
        elif marker in (Marker.WHILE_HANDLING, Marker.WRAPPED, Marker.IGNORED):
            self._awaited.append((marker, number, text))
            if marker is Marker.WHILE_HANDLING:
                self._soften(
                    [hit for hit in self._just_before(text, number) if hit.has(Trait.PROBE)]
                )
        elif marker is Marker.RETRIED:
            self._soften([hit for hit in self._just_before(text, number) if _can_retry(hit)])
        elif marker is Marker.TORCHRUN_ROOT:
            self._root_line, self._root_host = number, None
        elif marker is Marker.TORCHRUN_HOST:
            self._root_host = groups["node"]
        elif marker is Marker.TORCHRUN_RANK and number - self._root_line < 30:
            self._exit(
                Exit(
                    marker=Marker.TORCHRUN_ROOT,
                    node=self._root_host,
                    ranks=groups["rank"],
                    local_rank=groups["local"],
                )
            )
            self._root_line = -_TRACEBACK_LINES
        elif marker in EXITS or marker in (Marker.TORCHRUN_FAILED, Marker.LOST_NODE):
            self._exit(Exit(marker=marker, node=groups.get("node"), ranks=groups.get("rank")))

    def _catch_up(self) -> None:
        before = self._steps.iterations
        self._steps.catch_up(counting=bool(self._hits))
        if self._steps.iterations > before + 1:
            self._timeline.exits.clear()

    def _exit(self, exit_: Exit) -> None:
        self._catch_up()
        if len(self._timeline.exits) < _EXITS:
            self._timeline.exits.append(exit_)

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
        self._recent.append(hit)
        self._count += 1
        kept = self._hits.setdefault((hit.rule.id, hit.severity), [])
        kept.append((self._count, hit))
        if len(kept) > _HITS_PER_RULE:
            del kept[0 if kept[0][1].steps < hit.steps else _HITS_PER_RULE // 2]

    def _forget_earlier_ending(self, hit: Hit) -> None:
        earlier = self._ending
        then, now = _cancelled_at(earlier) if earlier else None, _cancelled_at(hit)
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
                if marker is Marker.IGNORED:
                    hit.severity = Severity.MILD
                else:
                    hit.chained = True
                return

    def _keep_tail(self, span: Span) -> None:
        chunk, start, end = span
        if self._timeline.empty:
            self._timeline.empty = not chunk.data[start:end].strip()
        if self._tail and self._tail[-1].chunk is chunk and start - self._tail[-1].end <= 1:
            start = self._tail.pop().start
        self._tail.append(Span(chunk, start, end))
        if len(self._tail) > 2 and self._tail[-2].chunk is not chunk:
            while len({id(each.chunk) for each in self._tail}) > 2:
                self._tail.popleft()

    def _last_lines(self) -> list[Evidence]:
        lines: list[Evidence] = []
        for chunk, start, end in reversed(self._tail):
            end = start + len(chunk.data[start:end].rstrip())
            while end > start and len(lines) < _TAIL_LINES:
                low, _ = chunk.bounds(end - 1)
                number, text = chunk.line_at(low), chunk.text(low, end)
                if number < self._steps.last_line:
                    return lines[::-1]
                if text.strip() and not (lines and lines[-1].line == number):
                    lines.append(Evidence(line=number, text=text.rstrip(), file=self._file))
                end = low - 1
        return lines[::-1]


def _can_retry(hit: Hit) -> bool:
    if hit.role is Role.GENERAL:
        return not hit.has(Trait.BUG)
    return hit.role is not Role.ENDING and (
        hit.cause.action is Action.RESTART or hit.cause is Cause.GPU_OOM
    )


def _cancelled_at(hit: Hit) -> datetime | None:
    found = _CANCELLED_AT.search(hit.text)
    try:
        return datetime.fromisoformat(found[1]) if found else None
    except ValueError:
        return None

"""Divide a log into cycles and attempts, and keep LSF's report apart from the job's output."""

import string
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from finishd.triage.rules.rule import Role
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.hit import Hit
from finishd.triage.scan.markers import Marker
from finishd.triage.scan.scanner import Line
from finishd.triage.timeline.builder import Timeline, TimelineBuilder
from finishd.triage.timeline.progress import Span
from finishd_parsers.joblog.cycles import parse_cycle_marker

MAX_CYCLES = 1000
_REPORT_HITS = 16
_LSF_RULE = TERMS["foreign.lsf_rule"]
_LSF_POSTSCRIPT = TERMS["foreign.lsf_postscript"]

Result = TypeVar("Result")


class Division(Generic[Result]):
    """A log divided at one kind of marker. Each cycle but the last is concluded as it ends."""

    def __init__(
        self,
        divider: Marker | None,
        conclude: Callable[[int, Timeline], Result],
        new_builder: Callable[[], TimelineBuilder],
    ) -> None:
        self.number: int | None = None
        self.earlier: deque[Result] = deque(maxlen=MAX_CYCLES - 1)
        self._divider = divider
        self._conclude = conclude
        self._new_builder = new_builder
        self._builder = self._new_builder()
        self._report: list[Hit] | None = None
        self._rules_left = 0
        self._reported = False
        self._over = False

    def feed(self, chunk: Chunk, lines: list[Line]) -> None:
        done = 0
        for line in lines:
            self._text(Span(chunk, done, line.start))
            self._line(line, Span(chunk, line.start, line.end))
            done = max(done, line.end)
        self._text(Span(chunk, done, len(chunk.data)))

    def close(self) -> Timeline:
        if self._report is not None:
            self._end_report(heads_output=self._reported)
        return self._builder.close()

    def _text(self, span: Span) -> None:
        if span.end - span.start <= 1:
            return
        if self._report is not None:
            if self._rules_left:
                self._rules_left = max(self._rules_left - sum(map(_LSF_RULE.is_in, span.rows)), 0)
            return
        if self._over:
            if all(not r.strip(string.whitespace) or _LSF_POSTSCRIPT.is_in(r) for r in span.rows):
                return
            self._begin_attempt()
        self._builder.text(span)

    def _line(self, line: Line, span: Span) -> None:
        if Marker.LSF_START in line.markers or (
            Marker.LSF_SCRIPT in line.markers and self._report is None
        ):
            self._report, self._rules_left = [], 0
        if self._report is not None:
            self._report_line(self._report, line, span)
            return
        if self._over:
            self._begin_attempt()
        if self._divider in line.markers:
            self._mark(line.text)
        self._builder.line(line, span)

    def _mark(self, text: str) -> None:
        if self._divider is Marker.CYCLE:
            number = parse_cycle_marker(text)
        else:
            number = 0 if self.number is None else self.number + 1
        if number is None or (self.number is not None and number <= self.number):
            return
        if self.number is not None:
            self.earlier.append(self._conclude(self.number, self._builder.close()))
            self._builder = self._new_builder()
        self.number = number

    def _report_line(self, report: list[Hit], line: Line, span: Span) -> None:
        if Marker.LSF_OUTPUT_FOLLOWS in line.markers or Marker.LSF_OUTPUT_ABOVE in line.markers:
            self._end_report(heads_output=Marker.LSF_OUTPUT_FOLLOWS in line.markers)
            self._over = Marker.LSF_OUTPUT_ABOVE in line.markers
        elif Marker.LSF_SCRIPT in line.markers:
            report.clear()
            self._rules_left = 2  # The user's script stands between two dashed rules.
        elif line.hit and len(report) < _REPORT_HITS:
            # A report that someone has shortened may lack the script, rules and all.
            no_script = self._rules_left == 2 and line.hit.role is Role.REPORT
            if no_script or not self._rules_left:
                report.append(self._builder.place(line.hit, span))

    def _end_report(self, *, heads_output: bool) -> None:
        if heads_output or self._over:
            self._begin_attempt()
        self._builder.report(self._report or [])
        self._report, self._reported = None, True

    def _begin_attempt(self) -> None:
        self._builder.begin_attempt()
        self._over = self._reported = False

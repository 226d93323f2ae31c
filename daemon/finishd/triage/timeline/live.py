"""A cheap look at the new bytes of a growing log: is there anything worth an analysis?"""

import io
from enum import StrEnum

import msgspec

from finishd.model.verdict import Cause
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.hit import DEEP
from finishd.triage.scan.markers import Marker
from finishd.triage.scan.scanner import Line, Scanner
from finishd_parsers.joblog.cycles import parse_cycle_marker


class EndKind(StrEnum):
    FATAL = "fatal"
    """An error that may well end the job. Only an analysis of what follows can tell."""
    ENDING = "ending"
    """The scheduler is ending the job or a step, or training has finished or left."""
    CYCLE = "cycle"
    """A marker. Many ranks print one, so only a higher number starts a cycle."""


class EndLine(msgspec.Struct, frozen=True, kw_only=True):
    """A line at which an attempt or a cycle may have ended."""

    kind: EndKind
    offset: int
    """Where it starts in the bytes that were given."""
    cause: Cause | None = None
    cycle: int | None = None
    """None for a marker that has no number and always starts a cycle."""


def find_end_lines(scanner: Scanner, data: bytes) -> list[EndLine]:
    """`data` is whole lines. Of a flood of like errors only a few are given."""
    chunk = Chunk(data, first_line=0)
    raw, passed = io.BytesIO(data), 0
    found = []
    for line in scanner.scan(chunk):
        if kind := _kind(line):
            number = chunk.line_at(line.start)
            for _ in range(number - passed):
                raw.readline()
            passed = number
            found.append(
                EndLine(
                    kind=kind,
                    offset=raw.tell(),
                    cause=line.hit.cause if line.hit else None,
                    cycle=parse_cycle_marker(line.text),
                )
            )
    return found


def _kind(line: Line) -> EndKind | None:
    if Marker.CYCLE in line.markers or Marker.RUN in line.markers:
        return EndKind.CYCLE
    hit = line.hit
    if hit is None or hit.role is Role.SUCCESS or line.is_nvrx_chatter:
        return None
    if hit.role in (Role.ENDING, Role.REPORT, Role.FINISHED, Role.PAUSED):
        return EndKind.ENDING
    if hit.is_mild or hit.has(Trait.HEADER):
        return None
    grave = hit.is_fatal or hit.cause in DEEP or hit.cause is Cause.HANG
    return EndKind.FATAL if grave else None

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


class SignKind(StrEnum):
    FATAL = "fatal"
    """An error that may well end the job. Only an analysis of what follows can tell."""
    ENDING = "ending"
    """The scheduler is ending the job or a step, or training has finished or left."""
    CYCLE = "cycle"
    """A marker. Many ranks print one, so only a higher number starts a cycle."""


class Sign(msgspec.Struct, frozen=True, kw_only=True):
    kind: SignKind
    offset: int
    """Where its line starts in the bytes that were given."""
    lines_before: int
    cause: Cause | None = None
    cycle: int | None = None
    """None for a marker that has no number and always starts a cycle."""


def find_signs(scanner: Scanner, data: bytes) -> list[Sign]:
    """The signs in some whole lines, in order. Of a flood of like errors only a few are given."""
    chunk = Chunk(data, first_line=0)
    raw, passed = io.BytesIO(data), 0
    signs = []
    for line in scanner.scan(chunk):
        if kind := _kind(line):
            number = chunk.line_at(line.start)
            for _ in range(number - passed):
                raw.readline()
            passed = number
            signs.append(
                Sign(
                    kind=kind,
                    offset=raw.tell(),
                    lines_before=number,
                    cause=line.hit.cause if line.hit else None,
                    cycle=parse_cycle_marker(line.text),
                )
            )
    return signs


def _kind(line: Line) -> SignKind | None:
    if Marker.CYCLE in line.markers or Marker.RUN in line.markers:
        return SignKind.CYCLE
    hit = line.hit
    if hit is None or hit.role is Role.SUCCESS or line.is_nvrx_chatter:
        return None
    if hit.role in (Role.ENDING, Role.REPORT, Role.FINISHED, Role.PAUSED):
        return SignKind.ENDING
    if hit.is_mild or hit.has(Trait.HEADER):
        return None
    grave = hit.is_fatal or hit.cause in DEEP or hit.cause is Cause.HANG
    return SignKind.FATAL if grave else None

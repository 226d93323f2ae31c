"""What is known of one output file, and how its new bytes change that."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from datetime import datetime, tzinfo

import msgspec

from finishd.follow.mark import SAMPLE_BYTES, Mark, continues, mark_at
from finishd.follow.opened import OpenLog, Signature, signature
from finishd.model.verdict import Cause
from finishd.schedulers.slurm.output import Stretch
from finishd.triage.scan.scanner import Scanner
from finishd.triage.timeline.live import EndKind, EndLine, find_end_lines
from finishd_parsers.times import parse_time

_BLOCK_BYTES = 2**20
_TURN_S = 0.2
_CLOCK_SLACK_S = 86400
_LAST_WORDS_S = 100
"""Errors this soon after an ending are its aftermath. Slurm waits longer before a new attempt."""
_ONE_CANCEL_S = 5
_RUNS_AGAIN = (Cause.PREEMPTED, Cause.REQUEUED, Cause.NODE_FAILURE, Cause.TIME_LIMIT)
_CANCELLED_AT = re.compile(rb"CANCELLED AT (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)")


def has_sound_time(status: os.stat_result) -> bool:
    """Its owner can give a file any time of writing, but not any time of change."""
    return 0 <= status.st_mtime <= status.st_ctime + _CLOCK_SLACK_S


class Track(msgspec.Struct, kw_only=True, omit_defaults=True):
    """`seen_end` is the strongest evidence, since `start`, that the current attempt is over."""

    mark: Mark = Mark()
    file: Signature | None = None
    """The file as it was when it had been read to its end."""
    uid: int = 0
    written_at: float = 0
    first_line: str = ""
    attempts: int = 0
    start: int = 0
    cycle: int | None = None
    # Tracks are stored, so these two keep their keys.
    seen_end: EndKind | None = msgspec.field(default=None, name="sign")
    seen_end_offset: int = msgspec.field(default=0, name="sign_end")
    cancelled_at: float | None = None
    runs_again: bool = False
    last_ended_at: float = 0
    submitted_at: datetime | None = None
    """Set while Slurm knows the current attempt and it has not been reported."""
    reported_submit: datetime | None = None
    job_id: str | None = None
    """The job that was submitted at the later of those two times."""

    @property
    def size(self) -> int:
        """What has been read, with a last line that lacks its newline."""
        return self.file[1] if self.file else self.mark.offset

    def end_attempt(self, end: int | None = None) -> Stretch:
        """The current attempt, up to `end` or all that was read. The next one starts there."""
        end = self.mark.offset if end is None else end
        stretch = Stretch(
            key=f"output {self.attempts} {self.first_line}",
            start=min(self.start, end),
            end=end,
            ended_at=self.cancelled_at or self.written_at,
            submitted_at=self.submitted_at,
            job_id=self.job_id if self.submitted_at else None,
            dated=self.cancelled_at is not None,
        )
        self.attempts += 1
        self.last_ended_at = self.written_at
        self.reported_submit = self.submitted_at or self.reported_submit
        self.start, self.cycle, self.submitted_at = end, None, None
        self.forget_end()
        return stretch

    def resume(self, stretch: Stretch) -> None:
        """The stretch's attempt goes on after all."""
        self.job_id, self.submitted_at = stretch.job_id, stretch.submitted_at
        self.reported_submit, self.last_ended_at = None, 0

    def forget_end(self) -> None:
        self.seen_end, self.cancelled_at, self.runs_again = None, None, False

    def read(self, log: OpenLog, scanner: Scanner, zone: tzinfo) -> Iterator[Stretch]:
        """Read on for one turn, and yield what the new bytes put an end to."""
        status = log.status()
        start = log.read(0, SAMPLE_BYTES)
        if self.mark.offset and not continues(log, start, self.mark):
            # Slurm truncates the file when the next attempt starts.
            if self.start < self.mark.offset and (self.seen_end or not self.last_ended_at):
                yield self.end_attempt(0)
            self.mark, self.start, self.cycle, self.last_ended_at = Mark(), 0, None, 0
        self.uid, self.file = status.st_uid, None
        self.written_at = status.st_mtime if has_sound_time(status) else status.st_ctime
        self.first_line = hashlib.blake2b(start.partition(b"\n")[0], digest_size=8).hexdigest()
        offset = self.mark.offset
        turn_end = time.monotonic() + _TURN_S
        while offset == self.mark.offset or time.monotonic() < turn_end:
            block = log.read(offset, _BLOCK_BYTES)
            at_end = len(block) < _BLOCK_BYTES
            whole = block.rfind(b"\n") + 1 or (0 if at_end else len(block))
            # A last line without its newline may be all that a killed job left, so it is scanned
            # now, and again when it is whole.
            for line in find_end_lines(scanner, block if at_end else block[:whole]):
                if line.offset < whole or line.kind is not EndKind.CYCLE:
                    yield from self._note(line, block, offset, zone)
            offset += whole
            if at_end:
                self.file = signature(status)
                break
        self.mark = mark_at(log, offset)

    def _note(self, line: EndLine, block: bytes, offset: int, zone: tzinfo) -> Iterator[Stretch]:
        line_end = block.find(b"\n", line.offset) + 1 or len(block)
        if offset + line.offset < self.start:
            return
        if line.kind is EndKind.CYCLE:
            yield from self._begin_cycle(line.cycle, offset + line.offset)
            return
        aftermath = self.written_at - self.last_ended_at < _LAST_WORDS_S
        if line.kind is EndKind.FATAL or line.cause is Cause.STEP_CANCELLED:
            if not aftermath and self.seen_end is not EndKind.ENDING:
                self.seen_end = line.kind
            return
        said = _CANCELLED_AT.search(block, line.offset, line_end)
        moment = said and parse_time(said[1].decode(), zone)
        at = moment.timestamp() if moment else None
        at = at if at and 0 < at < time.time() + _CLOCK_SLACK_S else None
        if self.runs_again and at and self.cancelled_at and at - self.cancelled_at > _ONE_CANCEL_S:
            yield self.end_attempt(self.seen_end_offset)
        self.seen_end, self.seen_end_offset = EndKind.ENDING, offset + line_end
        self.runs_again = line.cause in _RUNS_AGAIN
        self.cancelled_at = at

    def _begin_cycle(self, number: int | None, offset: int) -> Iterator[Stretch]:
        if number is None:
            number = 0 if self.cycle is None else self.cycle + 1
        if self.cycle is not None and number <= self.cycle:
            return
        if self.runs_again:
            yield self.end_attempt(self.seen_end_offset)
        elif self.cycle is not None:
            yield Stretch(
                key=f"output {self.attempts} {self.first_line} cycle {self.cycle}",
                start=self.start,
                end=offset,
                ended_at=self.cancelled_at or self.written_at,
                cycle=self.cycle,
            )
            self.start = offset
            self.forget_end()
        self.cycle, self.last_ended_at = number, 0

"""Why did an attempt end? The one way in, for `finishd analyze` and for the daemon.

scanner = Scanner(load_rules(site_dir))  # once
analysis = analyze(scanner, [Log(stdout, "job.out"), Log(stderr, "job.err")], SchedulerView(...))
"""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from finishd.model.verdict import Action, Cause, DecidedBy, Evidence, Progress, Verdict
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.markers import Marker
from finishd.triage.scan.scanner import Line, Scanner
from finishd.triage.scan.stream import Limits, Log, LogStream
from finishd.triage.timeline.builder import Known, Timeline, TimelineBuilder
from finishd.triage.timeline.cycles import Division
from finishd.triage.verdict.build import Cycle, build_verdict
from finishd_parsers.joblog.cycles import cycle_in_name

__all__ = ["Analysis", "Cycle", "Limits", "Log", "Scanner", "SchedulerView", "analyze"]

_CHUNKS_SEEN_WHOLE = 3
_REPEATS_TO_STOP = 3
_NOT_FAULTS = (Cause.PREEMPTED, Cause.REQUEUED)


class SchedulerView(msgspec.Struct, frozen=True, kw_only=True):
    """What the scheduler knows of the attempt."""

    failed: bool | None = None
    """False for a completed attempt."""
    slurm_id: int | None = None
    """The number by which Slurm's own lines name the job."""
    started_at: datetime | None = None
    """Converted to the cluster's own time zone, in which Slurm writes to a job's log."""
    elapsed_s: int | None = None
    timed_out_at: datetime | None = None
    """When its time ran out, if it did, in the same zone."""
    nodes: tuple[str, ...] = ()


class Analysis(msgspec.Struct, frozen=True, kw_only=True):
    cycles: tuple[Cycle, ...]
    """At least one, in order."""
    timed_out: bool = False
    notes: tuple[str, ...] = ()
    """What was not read, and why."""

    @property
    def verdict(self) -> Verdict:
        return self.cycles[-1].verdict

    @property
    def excerpt(self) -> tuple[Evidence, ...]:
        """What to show a model, if the attempt failed and no rule explains it."""
        return self.cycles[-1].excerpt

    @property
    def is_guess(self) -> bool:
        return Trait.GUESS in self.cycles[-1].traits

    @property
    def fingerprint(self) -> str | None:
        return self.verdict.fingerprint


def analyze(
    scanner: Scanner,
    logs: Sequence[Log],
    known: SchedulerView | None = None,
    limits: Limits | None = None,
    *,
    one_cycle: bool = False,
    exclude_nvrx: bool = True,
    on_read: Callable[[int], None] | None = None,
) -> Analysis:
    """Explain the last attempt in `logs`. Raises InputError if one cannot be read.

    `on_read` is told the size of each block that is read.
    """
    known, limits = known or SchedulerView(), limits or Limits()
    deadline = time.monotonic() + (math.inf if limits.timeout_s is None else limits.timeout_s)
    started_at = known.started_at and known.started_at.replace(tzinfo=None)
    attempt = Known(started_at, known.elapsed_s, known.slurm_id)

    def conclude(number: int, timeline: Timeline) -> Cycle:
        return replace(build_verdict(number, timeline, scanner, nodes=known.nodes), trace=())

    streams = [LogStream(log, limits.max_bytes, deadline, on_read) for log in logs]
    divisions = []
    for log, stream in zip(logs, streams, strict=True):
        dividers = [None] if one_cycle else [Marker.CYCLE, Marker.RUN]
        new_builder = functools.partial(TimelineBuilder, log.name, attempt, scanner.steps)
        ways = [Division(divider, conclude, new_builder) for divider in dividers]
        divisions.append(_divide(scanner, stream, ways, exclude_nvrx and not one_cycle))

    longest = max(divisions, key=lambda division: len(division.earlier), default=None)
    number = longest.number if longest else None
    # A log that stopped in an earlier cycle says nothing about the last.
    timelines = [each.close() for each in divisions if each.number in (number, None)]
    if number is None:
        number = next((cycle_in_name(log.name or "") for log in logs), None) or 0
    last = build_verdict(
        number,
        _merge(timelines),
        scanner,
        failed=known.failed,
        nodes=known.nodes,
        timed_out_at=known.timed_out_at and known.timed_out_at.replace(tzinfo=None),
    )
    notes = tuple(note for stream in streams for note in stream.notes)
    if not all(stream.whole for stream in streams):
        last = Cycle(number=number, verdict=_unread(notes), failed=True)
    return Analysis(
        cycles=_in_context([*(longest.earlier if longest else ()), last]),
        timed_out=any(stream.timed_out for stream in streams),
        notes=notes,
    )


def _divide(
    scanner: Scanner, stream: LogStream, ways: list[Division[Cycle]], exclude_nvrx: bool
) -> Division[Cycle]:
    """The first way of dividing the log that gives several cycles. Only its end can tell which."""
    scans: Iterator[tuple[Chunk, list[Line]]] = ((chunk, scanner.scan(chunk)) for chunk in stream)
    first = list(itertools.islice(scans, _CHUNKS_SEEN_WHOLE + 1))
    has_runs = any(Marker.RUN in line.markers for _, lines in first for line in lines)
    if len(first) <= _CHUNKS_SEEN_WHOLE and not has_runs:
        del ways[1:]  # A short log is seen whole, and this one cannot be divided into runs.
    scans = itertools.chain(iter(first), scans)
    del first  # Its chunks are freed once they have been fed.
    for chunk, lines in scans:
        if exclude_nvrx:
            lines = [line for line in lines if not line.is_nvrx_chatter]
        for way in ways:
            way.feed(chunk, lines)
        if ways[0].earlier:
            del ways[1:]
    return next((way for way in ways if way.earlier), ways[0])


def _merge(timelines: list[Timeline]) -> Timeline:
    """Logs end to end, with the one that the scheduler ended last: their true order is unknown."""
    merged = Timeline()
    for timeline in sorted(
        timelines, key=lambda each: any(h.role is Role.ENDING for h in each.hits)
    ):
        # Each log has its own last burst, however much output closes it.
        last_burst = timeline.hits[-1].burst if timeline.hits and len(timelines) > 1 else 0
        for hit in timeline.hits:
            hit.place += merged.last_place
            hit.burst -= last_burst
        merged.first_line = max(merged.first_line, timeline.first_line)
        merged.hits += timeline.hits
        merged.report += timeline.report
        merged.exits += timeline.exits
        merged.ends += timeline.ends
        merged.last_place += timeline.last_place
        merged.empty &= timeline.empty
        merged.follows_another |= timeline.follows_another
        if merged.progress is None or (timeline.iterated and not merged.iterated):
            merged.progress = timeline.progress
            merged.steps, merged.last_step = timeline.steps, timeline.last_step
        merged.iterated |= timeline.iterated
        merged.saved |= timeline.saved
        merged.loaded |= timeline.loaded
        merged.reason = merged.reason or timeline.reason
    return merged


def _unread(notes: tuple[str, ...]) -> Verdict:
    return Verdict(
        action=Action.UNKNOWN,
        cause=Cause.UNKNOWN,
        summary=f"The end of the log was not reached: {notes[-1]}.",
        advice="Analyse it again with higher limits.",
        decided_by=DecidedBy.NONE,
    )


def _in_context(cycles: list[Cycle]) -> tuple[Cycle, ...]:
    """Add what only the earlier cycles can tell: a checkpoint to resume from, and repetition."""
    result = []
    furthest, repeats, previous = -1, 0, None
    checkpoint, resumable = None, False
    for cycle in cycles:
        verdict = cycle.verdict
        progress = verdict.progress or Progress()
        reached = max(progress.last_iteration or -1, progress.last_checkpoint or -1)
        advanced = reached > furthest or (cycle.checkpoint_saved and reached < 0)
        repeats = repeats + 1 if verdict.fingerprint == previous and not advanced else 1
        furthest, previous = max(furthest, reached), verdict.fingerprint
        if progress.last_checkpoint is None and checkpoint is not None:
            verdict = replace(verdict, progress=replace(progress, last_checkpoint=checkpoint))
        checkpoint = verdict.progress.last_checkpoint if verdict.progress else None
        resumable = resumable or bool(verdict.resumable)
        if resumable and verdict.cause is not Cause.COMPLETED:
            verdict = _resuming(verdict, checkpoint, paused=not cycle.failed)
        faulty = verdict.action is Action.RESTART and verdict.cause not in _NOT_FAULTS
        if faulty and repeats > 1:
            verdict = replace(verdict, repeats=repeats)
        if faulty and repeats >= _REPEATS_TO_STOP:
            verdict = replace(
                verdict,
                action=Action.STOP,
                summary=f"{verdict.summary} This is cycle {repeats} to fail so without progress.",
                advice="Restarting has not helped, so find the fault before the job runs again.",
            )
        result.append(replace(cycle, verdict=verdict))
    return tuple(result)


def _resuming(verdict: Verdict, checkpoint: int | None, *, paused: bool) -> Verdict:
    if verdict.cause is Cause.TIME_LIMIT or (paused and verdict.rule):
        which = (
            "its checkpoint" if checkpoint is None else f"the checkpoint of iteration {checkpoint}"
        )
        verdict = replace(verdict, advice=f"Submit the job again: it can resume from {which}.")
    return replace(verdict, resumable=True)

"""The geometry of the charts, in percent. They are SVG, whose sizes need no inline style."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from finishd.web.records import Job

Key = TypeVar("Key")

_LEAST = 0.5
"""So that the briefest attempt can be seen."""


class Span(NamedTuple):
    start: float
    size: float


class Lane(NamedTuple):
    queued: Span | None
    ran: Span


class Timeline(NamedTuple):
    """A lane for each attempt, and then for each that is running."""

    start: datetime
    end: datetime
    lanes: list[Lane]


def timeline(job: Job, now: datetime) -> Timeline | None:
    times = [
        (it.submitted_at, it.started_at or it.ended_at, it.ended_at)
        for it in (story.ending for story in job.attempts)
    ]
    times += [(None, each.standing.started_at, now) for each in job.running]
    if not times:
        return None
    moments = [moment for each in times for moment in each if moment]
    start, end = min(moments), max(moments)
    whole_s = max((end - start).total_seconds(), 1)

    def span(since: datetime, until: datetime) -> Span:
        size = max(100 * (until - since).total_seconds() / whole_s, _LEAST)
        offset = min(100 * (since - start).total_seconds() / whole_s, 100 - size)
        return Span(round(offset, 2), round(size, 2))

    lanes, free_at = [], start
    for submitted_at, started_at, ended_at in times:
        # A job that is run again may keep its first time of submission.
        queued_at = submitted_at and max(submitted_at, free_at)
        queued = span(queued_at, started_at) if queued_at and queued_at < started_at else None
        lanes.append(Lane(queued, span(started_at, ended_at)))
        free_at = ended_at
    return Timeline(start, end, lanes)


def stacked(parts: Mapping[Key, int], whole: int) -> list[tuple[Key, Span]]:
    """The parts end to end, as shares of `whole`."""
    spans, start = [], 0.0
    for key, count in parts.items():
        if count:
            spans.append((key, Span(round(start, 2), round(100 * count / whole, 2))))
            start += 100 * count / whole
    return spans


def sparkline(counts: Sequence[int], height: int) -> str:
    """The path of its bars, each 3 wide and 4 apart."""
    highest = max(*counts, 1)
    return "".join(
        f"M{4 * slot} {height}v-{max(height * count / highest, 2):.1f}h3V{height}z"
        for slot, count in enumerate(counts)
        if count
    )

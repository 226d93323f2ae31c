"""The figures of a run, without its warm-up."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from finishd.model.words import counted
from finishd.reports.megatron.log import Run
from finishd_parsers.joblog.iterations import CheckpointTimer, Iteration


class WarmUp(msgspec.Struct, frozen=True, kw_only=True):
    """Skip the first `records` of every attempt, or keep the last `records` of the run."""

    rule: Literal["skip", "last"] = "skip"
    records: int = 20

    def __str__(self) -> str:
        if self.rule == "skip":
            return f"skipping the first {self.records} after each start"
        return f"keeping the last {self.records}"


class Spread(msgspec.Struct, frozen=True, kw_only=True):
    """`std` is the population's deviation."""

    avg: float
    median: float
    min: float
    max: float
    std: float


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """A record is one line of the log: the mean over `log_interval` iterations."""

    run: str
    iteration_time_ms: Spread | None
    tflops_per_gpu: Spread | None
    warm_up: WarmUp
    includes_warm_up: bool
    records: int
    records_used: int
    log_interval: int | None
    restarts: int
    checkpoints: list[CheckpointTimer]


def steady_ranges(run: Run, warm_up: WarmUp) -> list[range] | None:
    """For each attempt, which of its records count. None if the rule would leave none."""
    counts = [len(attempt.records) for attempt in run.attempts]
    long = [index for index, count in enumerate(counts) if count > warm_up.records]
    if not long:
        return None
    if warm_up.rule == "skip":
        return [range(warm_up.records, count) for count in counts]
    # The last records of a short last attempt would be its warm-up.
    return [
        range(count - warm_up.records, count) if index == long[-1] else range(0)
        for index, count in enumerate(counts)
    ]


def summarize(name: str, run: Run, warm_up: WarmUp) -> Summary:
    attempts = [attempt.records for attempt in run.attempts]
    ranges = steady_ranges(run, warm_up)
    if ranges is None:
        used = [record for records in attempts for record in records]
        used = used[-warm_up.records :] if warm_up.rule == "last" else used
    else:
        used = [each[index] for each, kept in zip(attempts, ranges, strict=True) for index in kept]
    return Summary(
        run=name,
        iteration_time_ms=_spread([record.time_ms for record in used]),
        tflops_per_gpu=_spread(_steady_tflops(run, ranges, warm_up)),
        warm_up=warm_up,
        includes_warm_up=ranges is None and bool(used),
        records=sum(map(len, attempts)),
        records_used=len(used),
        log_interval=_log_interval(attempts),
        restarts=max(len(attempts) - 1, 0),
        checkpoints=sorted(run.timers, key=lambda timer: timer.kind != "save"),
    )


def _steady_tflops(run: Run, ranges: list[range] | None, warm_up: WarmUp) -> list[float]:
    """TFLOP/s may have lines of their own, so the rule is applied to them anew."""
    series = [attempt.tflops for attempt in run.attempts]
    if ranges is None:
        values = [value for each in series for value in each]
    elif warm_up.rule == "skip":
        values = [value for each in series for value in each[warm_up.records :]]
    else:
        values = [
            value for each, kept in zip(series, ranges, strict=True) if kept for value in each
        ]
    values = values[-warm_up.records :] if warm_up.rule == "last" else values
    return [value for value in values if value is not None]


def warnings(summary: Summary, run: Run) -> Iterator[str]:
    """What the reader must know before trusting the figures."""
    if summary.includes_warm_up:
        yield _too_short(summary)
    count = len(_steady_tflops(run, steady_ranges(run, summary.warm_up), summary.warm_up))
    if count < summary.records_used and any(attempt.tflops for attempt in run.attempts):
        yield (
            f"{summary.run} gives TFLOP/s for only {count:,} of the "
            f"{counted(summary.records_used, 'record')} that are used."
        )


def _too_short(summary: Summary) -> str:
    text = (
        f"{summary.run} is too short for {summary.warm_up}: it has only "
        f"{counted(summary.records, 'record')}"
        f"{f' in {summary.restarts + 1} attempts' if summary.restarts else ''}, "
        "so the figures include warm-up."
    )
    if (summary.log_interval or 1) > 1:
        text += f" A record is the mean of {summary.log_interval} iterations; --skip 2 may do."
    return text


def _spread(values: Sequence[float]) -> Spread | None:
    if not values:
        return None
    return Spread(
        avg=statistics.mean(values),
        median=statistics.median(values),
        min=min(values),
        max=max(values),
        std=statistics.pstdev(values),
    )


def _log_interval(attempts: list[list[Iteration]]) -> int | None:
    steps = [
        later.number - earlier.number
        for records in attempts
        for earlier, later in itertools.pairwise(records)
        if earlier.number is not None and later.number is not None
    ]
    return statistics.median_high(steps) if steps else None

"""Real logs with times, replayed through the watch: whole, and cut off as if the job had hung."""

import itertools
import os
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.measure import Figure
from benchmarks.timed_logs import Run, runs_in
from finishd.model.job_words import Word
from finishd.triage.rules.load import load_rules
from finishd.triage.scan.scanner import Scanner
from tests.support.watching import Job

TIMEOUT_S = 900
TIMEOUT = "a fixed 15 minutes without output"
CUTS = (0.25, 0.5, 0.75)
YOUNG_S = 1800
PATIENCE_S = 2 * 3600


@dataclass
class Tally:
    runs: int = 0
    hours: float = 0
    warnings: int = 0
    stopped: int = 0
    timeouts: int = 0
    timed_out: int = 0
    cuts: list[tuple[float, float | None]] = field(default_factory=list)
    """The job's age at its last line, and the delay. None if it was never reported."""


def run(scratch: Path) -> Iterator[Figure]:
    folder = os.environ.get("TIMED_LOGS")
    if not folder or not (logs := sorted(Path(folder).glob("*.log"))):
        print("Hangs skipped: set TIMED_LOGS to a folder of *.log files.", file=sys.stderr)
        return
    steps, tally = Scanner(load_rules(None)).steps, Tally()
    for data, log in {log.read_bytes(): log for log in logs}.items():
        for each in runs_in(data, steps):
            job = replay(each, scratch, tally)
            if job.warnings:
                hours = ", ".join(f"{at / 3600:.2f}" for at in job.warnings[:5])
                said = f"{len(job.warnings)} warnings, {len(job.stops)} stops, at hour {hours}"
                print(f"{log.name}: {said}", file=sys.stderr)
    yield from figures(tally)


def replay(lines: Run, scratch: Path, tally: Tally) -> Job:
    (scratch / "job.out").unlink(missing_ok=True)
    job, length_s = Job(scratch, stall=Word.AUTO), lines[-1][0]
    cuts_s = [share * length_s for share in CUTS]
    for at, together in itertools.groupby(lines, key=lambda line: line[0]):
        while cuts_s and cuts_s[0] < at:
            tally.cuts.append((job.age_s, delay_s(job)))
            cuts_s.pop(0)
        job.wait(at - job.age_s)
        job.print(b"".join(line for _, line in together))
    timeouts = sum(b - a > TIMEOUT_S for (a, _), (b, _) in itertools.pairwise(lines))
    tally.runs += 1
    tally.hours += length_s / 3600
    tally.warnings += len(job.warnings)
    tally.stopped += bool(job.stops)
    tally.timeouts += timeouts
    tally.timed_out += bool(timeouts)
    return job


def delay_s(job: Job) -> float | None:
    """If it hung now. The job is left as it was."""
    before, hung_at = dict(vars(job)), job.age_s
    job.warnings, job.stops = [], []
    while not job.trail.rhythm.stalled_at and job.age_s < hung_at + PATIENCE_S:
        job.wait(60)
    found_s = job.warnings[0] - hung_at if job.warnings else None
    vars(job).update(before)
    return found_s


def figures(tally: Tally) -> Iterator[Figure]:
    rate = 100 * tally.warnings / tally.hours
    yield Figure(
        work=f"Of {tally.runs} real runs, those stopped while healthy",
        unit="",
        ours=tally.stopped,
        baseline=tally.timed_out,
        baseline_name=TIMEOUT,
        target="none",
        met=not tally.stopped,
    )
    yield Figure(
        work=f"False warnings in their {tally.hours:,.0f} hours",
        unit="in 100 job-hours",
        ours=rate,
        baseline=100 * tally.timeouts / tally.hours,
        baseline_name=TIMEOUT,
        target="under 1",
        met=rate < 1,
    )
    for when, young in (("in", True), ("after", False)):
        if delays := [delay for age_s, delay in tally.cuts if (age_s < YOUNG_S) is young]:
            work = f"Of {len(delays)} cuts {when} a run's first half hour, those reported"
            share = 100 * len(list(filter(None, delays))) / len(delays)
            yield Figure(work=work, unit="%", ours=share, baseline=100, baseline_name=TIMEOUT)
    if not (found := sorted(delay for _, delay in tally.cuts if delay)):
        return
    for name, each_s in (
        ("median", statistics.median(found)),
        ("90th percentile", found[len(found) * 9 // 10]),
    ):
        yield Figure(
            work=f"From the last line to the warning, {name}",
            unit="min",
            ours=each_s / 60,
            baseline=TIMEOUT_S / 60,
            baseline_name=TIMEOUT,
        )

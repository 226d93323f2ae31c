"""Bytes to endings, per CPU second, beside a bare csv reader and HTCondor's own reader."""

import csv
import time
from collections.abc import Callable, Iterator
from datetime import UTC
from pathlib import Path

from benchmarks.measure import Figure
from finishd.schedulers.offline import read_endings
from tests.support.records import condor_events, lsf_record, slurm_record

JOBS = 20_000
EVENTS_PER_JOB = 4
CONDOR_FIELDS = (
    "ReturnValue",
    "TerminatedBySignal",
    "MemoryUsage",
    "RequestMemory",
    "Memory",
    "Cpus",
)


def per_second(count: int, work: Callable[[], int]) -> float:
    """The best of three runs, each of which must find every job."""
    times_s = []
    for _ in range(3):
        started = time.process_time()
        assert work() == JOBS
        times_s.append(time.process_time() - started)
    return count / min(times_s)


def write(path: Path, make: Callable[..., bytes]) -> Path:
    path.write_bytes(b"".join(make(job, exit_code=job % 5 // 4) for job in range(1, JOBS + 1)))
    return path


def ours(path: Path) -> int:
    return sum(1 for _ in read_endings([path], zone=UTC, on_malformed=print))


def only_split(path: Path) -> int:
    with path.open() as file:
        return sum(1 for _ in csv.reader(file, delimiter=" ", skipinitialspace=True))


def official(path: Path) -> int:
    import htcondor2

    endings = [
        (event.cluster, event.proc, event.timestamp, *map(event.get, CONDOR_FIELDS))
        for event in htcondor2.JobEventLog(str(path)).events(stop_after=0)
        if event.type == htcondor2.JobEventType.JOB_TERMINATED
    ]
    return len(endings)


def run(scratch: Path) -> Iterator[Figure]:
    acct = write(scratch / "lsb.acct", lsf_record)
    rate = per_second(JOBS, lambda: ours(acct))
    yield Figure(
        work="Parse lsb.acct",
        unit="records/s",
        ours=rate,
        baseline=per_second(JOBS, lambda: only_split(acct)),
        baseline_name="csv.reader alone",
        target="25,000 records/s",
        met=rate >= 25_000,
    )

    jobcomp = write(scratch / "jobcomp.log", slurm_record)
    yield Figure(
        work="Parse jobcomp",
        unit="records/s",
        ours=per_second(JOBS, lambda: ours(jobcomp)),
        baseline=per_second(JOBS, lambda: only_split(jobcomp)),
        baseline_name="csv.reader alone",
    )

    log, events = write(scratch / "jobs.log", condor_events), JOBS * EVENTS_PER_JOB
    rate = per_second(events, lambda: ours(log))
    try:
        baseline = per_second(events, lambda: official(log))
    except ModuleNotFoundError:
        baseline = None
    yield Figure(
        work="Parse an HTCondor text log",
        unit="events/s",
        ours=rate,
        baseline=baseline,
        baseline_name="htcondor2.JobEventLog",
        target="as fast as the baseline" if baseline else "install the bench extra for a baseline",
        met=rate >= baseline if baseline else None,
    )

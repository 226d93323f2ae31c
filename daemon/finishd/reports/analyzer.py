"""The Python interface of slurm-job-analyzer, on top of our own reports. Unknown is None."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from finishd.config.zone import find_zone
from finishd.reports import accounting, jobs, memory, snapshots
from finishd.reports.export import read_export
from finishd.reports.remarks import Remarks
from finishd_parsers.hostlist import expand_hostlist

_GB = 2**30


@dataclass
class SacctRow:
    """An attempt of a job. `max_rss_gb` is the largest of its steps; times are epoch seconds."""

    job_id: str
    job_name: str
    partition: str
    state: str
    elapsed_s: float
    alloc_cpus: int | None
    alloc_gpus: int | None
    req_mem_gb: float | None
    max_rss_gb: float | None
    node_list: str
    submit_s: int | None = None
    start_s: int | None = None
    end_s: int | None = None
    peak_mem_gb: float | None = field(default=None, compare=False)
    peak_mem_limit_gb: float | None = field(default=None, compare=False)

    @property
    def gpu_hours(self) -> float | None:
        return None if self.alloc_gpus is None else self.alloc_gpus * self.elapsed_s / 3600

    @property
    def mem_efficiency(self) -> float | None:
        """The fullest node's peak over its memory, at most 1. None if it may be half or not."""
        least, most = self._peaks_gb
        if not self.req_mem_gb or not least or not most:
            return None
        if least < memory.LOW_USE * self.req_mem_gb <= most:
            return None
        return min(least / self.req_mem_gb, 1.0)

    @property
    def _peaks_gb(self) -> tuple[float | None, float | None]:
        """A row that a caller made is taken to have one task on each node."""
        if self.peak_mem_gb is not None or not self.max_rss_gb:
            return self.peak_mem_gb, self.peak_mem_limit_gb
        try:
            peak = self.max_rss_gb * max(len(expand_hostlist(self.node_list)), 1)
        except ValueError:
            return self.max_rss_gb, math.inf
        return peak, math.inf if self.state in memory.PEAK_UNSEEN else peak


@dataclass
class GpuSnapshot:
    """A sample of one GPU. `timestamp_s` is epoch seconds, or seconds since the job began."""

    timestamp_s: int
    node: str
    gpu_index: int
    utilization_pct: float | None
    temperature_c: float | None
    power_w: float | None
    memory_used_mib: float | None
    memory_total_mib: float | None


@dataclass
class GpuWasteReport:
    """A row of `finishd report gpu-waste`."""

    job_id: str
    job_name: str
    alloc_gpus: int
    elapsed_h: float
    gpu_hours_allocated: float
    avg_util_pct: float | None
    peak_util_pct: float | None
    idle_gpu_count: int | None
    mem_efficiency: float | None
    verdict: str
    idle_gpu_hours: float | None = None
    samples: int = 0
    shared_samples: int = 0
    matched_by: str | None = None


def read_sacct_tsv(path: str | PathLike[str], *, timezone: str | None = None) -> list[SacctRow]:
    """The jobs of an export with any delimiter. Rows that cannot be read cause one warning."""
    with _reading(path) as remarks:
        needs = ("Partition", "State", "Elapsed")
        frame = read_export(Path(path), remarks, needs=needs, zone=find_zone(timezone))
    frame = frame.with_columns(
        pl.col("job_name", "node_list").fill_null(""),
        (pl.col("^.*_bytes$") / _GB).name.replace("_bytes", "_gb"),
    )
    return [SacctRow(*row) for row in frame.select(SacctRow.__match_args__).iter_rows()]


def read_gpu_snapshots(
    path: str | PathLike[str], *, node: str | None = None, timezone: str | None = None
) -> list[GpuSnapshot]:
    """The samples of a snapshot CSV or, given its `node`, of nvidia-smi's own."""
    with _reading(path) as remarks:
        frame = snapshots.read_snapshots([Path(path)], remarks, zone=find_zone(timezone), node=node)
    return [GpuSnapshot(*row) for row in frame.iter_rows()]


def summarize_by_partition(rows: Iterable[SacctRow]) -> list[dict[str, Any]]:
    """The rows of `finishd report sacct`."""
    return accounting.partition_summary(_job_frame(rows), Remarks()).to_dicts()


def gpu_waste_report(
    sacct_rows: Iterable[SacctRow],
    snapshots: Iterable[GpuSnapshot],
    idle_threshold_pct: float = 20.0,
) -> list[GpuWasteReport]:
    """A verdict on each GPU job, from the samples on its nodes while it ran."""
    frame = accounting.gpu_jobs(_job_frame(sacct_rows), Remarks())
    table = accounting.gpu_waste(frame, _sample_frame(snapshots), idle_threshold_pct, Remarks())
    return [GpuWasteReport(*row) for row in table.iter_rows()]


def queue_wait_summary(rows: Iterable[SacctRow]) -> dict[str, Any]:
    """`gpu_jobs`, `total_gpu_hours`, and the rows of `finishd report queue-wait` by partition."""
    frame = _job_frame(rows)
    on_gpus = accounting.gpu_jobs(frame, Remarks())
    table = accounting.queue_wait(on_gpus, _sample_frame([]), 0, Remarks()).to_dicts()
    return accounting.gpu_totals(frame) | {
        "partitions": {row.pop("partition"): row for row in table}
    }


@contextmanager
def _reading(path: str | PathLike[str]) -> Iterator[Remarks]:
    if str(path) != "-":
        # Callers of these functions catch FileNotFoundError.
        Path(path).stat()
    remarks = Remarks()
    yield remarks
    if remarks.unread:
        places = "; ".join(map(str, remarks.unread[:10]))
        advice = f". {jobs.UNREAD_TIMES}" if jobs.UNREAD_TIMES in remarks.notes else ""
        warnings.warn(f"{remarks.unread_count} could not be read: {places}{advice}", stacklevel=4)


def _job_frame(rows: Iterable[SacctRow]) -> pl.DataFrame:
    rows = list(rows)
    schema = {name.replace("_bytes", "_gb"): kind for name, kind in jobs.SCHEMA.items()}
    peaks = [row._peaks_gb for row in rows]
    frame = _frame(rows, pl.Schema(schema)).with_columns(
        peak_mem_gb=pl.Series([least for least, _ in peaks], dtype=pl.Float64, strict=False),
        peak_mem_limit_gb=pl.Series([most for _, most in peaks], dtype=pl.Float64, strict=False),
    )
    return frame.with_columns((pl.col("^.*_gb$") * _GB).name.replace("_gb", "_bytes"))


def _sample_frame(samples: Iterable[GpuSnapshot]) -> pl.DataFrame:
    return _frame(samples, snapshots.SCHEMA)


def _frame(records: Iterable[object], schema: pl.Schema) -> pl.DataFrame:
    records = list(records)
    columns = {name: list(map(attrgetter(name), records)) for name in schema}
    return pl.DataFrame(columns, schema, strict=False)

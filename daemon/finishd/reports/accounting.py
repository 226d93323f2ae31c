"""The accounting reports: totals by partition, a verdict on each GPU job, and queue waits."""

from typing import Any

import polars as pl

from finishd.model.words import counted
from finishd.reports import memory
from finishd.reports.attempts import state_in, with_parts
from finishd.reports.jobs import COMMAND, UNREAD_TIMES
from finishd.reports.matching import job_usage
from finishd.reports.nodes import node_batches
from finishd.reports.remarks import Remarks

VERDICTS = ("EFFICIENT", "MEM_OVERALLOC", "UNDERUTILIZED", "IDLE_WASTE", "UNKNOWN")

_EFFICIENT_PCT = 80
_FAILED = ("FAILED", "TIMEOUT", "CANCELLED", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE")

_GPU_HOURS = pl.col("alloc_gpus") * pl.col("elapsed_s") / 3600
_HAS_GPUS = pl.col("alloc_gpus") > 0
_JOBS = pl.col("last").sum()
_SOME_JOBS = pl.when(_JOBS > 0).then(_JOBS)
_PARTITION = pl.col("partition").fill_null("").replace("", "unknown")


def partition_summary(jobs: pl.DataFrame, remarks: Remarks) -> pl.DataFrame:
    """One row a partition, over all jobs."""
    jobs = with_parts(jobs).with_columns(_PARTITION)
    lists = jobs.filter(_HAS_GPUS).select("partition", "node_list").unique()
    nodes = pl.DataFrame(schema={"partition": pl.String, "node": pl.String})
    for batch in node_batches(lists["node_list"], remarks):
        used = lists.join(batch, on="node_list").select(nodes.columns)
        nodes = pl.concat([nodes, used]).unique()
    totals = jobs.group_by("partition").agg(
        jobs=_JOBS,
        total_wall_h=pl.col("elapsed_s").sum() / 3600,
        avg_wall_min=pl.col("elapsed_s").sum() / _SOME_JOBS / 60,
        completed_pct=state_in(jobs, "COMPLETED").sum() / _SOME_JOBS,
        total_gpu_hours=_sum_if_known(_GPU_HOURS),
        gpu_nodes=pl.when(_HAS_GPUS.any().not_(), pl.col("alloc_gpus").count() > 0).then(0),
    )
    counts = nodes.group_by("partition").agg(counted=pl.len())
    if len(jobs) and not jobs["node_list"].count():
        _lacks(remarks, "NodeList", "gpu_nodes is unknown")
    _mind_no_gpus(jobs, remarks)
    return (
        totals.join(counts, on="partition", how="left")
        .with_columns(pl.col(pl.Float64).round(4), gpu_nodes=pl.coalesce("gpu_nodes", "counted"))
        .drop("counted")
        .sort("partition")
    )


def gpu_jobs(jobs: pl.DataFrame, remarks: Remarks) -> pl.DataFrame:
    _mind_no_gpus(jobs, remarks)
    return jobs.filter(_HAS_GPUS)


def gpu_waste(
    jobs: pl.DataFrame, samples: pl.DataFrame, idle_threshold_pct: float, remarks: Remarks
) -> pl.DataFrame:
    """A row for each of `jobs`, which are all the GPU jobs."""
    used = pl.col("avg_util_pct")
    verdict = (
        pl.when(used.is_null() | (pl.col("thin") & (used < _EFFICIENT_PCT)))
        .then(pl.lit("UNKNOWN"))
        .when(used >= _EFFICIENT_PCT, memory.EFFICIENCY < memory.LOW_USE)
        .then(pl.lit("MEM_OVERALLOC"))
        .when(used >= _EFFICIENT_PCT)
        .then(pl.lit("EFFICIENT"))
        .when(used >= idle_threshold_pct)
        .then(pl.lit("UNDERUTILIZED"))
        .otherwise(pl.lit("IDLE_WASTE"))
    )
    _mind_no_memory(jobs, remarks)
    usage = job_usage(jobs, samples, idle_threshold_pct, remarks)
    _mind_open_memory(jobs, remarks)
    return jobs.hstack(usage).select(
        "job_id",
        "job_name",
        "alloc_gpus",
        (pl.col("elapsed_s") / 3600).round(4).alias("elapsed_h"),
        _GPU_HOURS.round(4).alias("gpu_hours"),
        pl.col("avg_util_pct", "peak_util_pct").round(1),
        "idle_gpus",
        memory.EFFICIENCY.round(3).alias("mem_efficiency"),
        verdict.alias("verdict"),
        pl.col("idle_gpu_hours").round(4),
        "samples",
        "shared_samples",
        "matched_by",
    )


def queue_wait(
    jobs: pl.DataFrame, samples: pl.DataFrame, idle_threshold_pct: float, remarks: Remarks
) -> pl.DataFrame:
    """One row a partition. `jobs` are all the GPU jobs, and perhaps others."""
    on_gpus = jobs.with_columns(node_list=pl.when(_HAS_GPUS).then("node_list"))
    usage = job_usage(on_gpus, samples, idle_threshold_pct, remarks)
    # sacct shows the expected start of a pending job, and its end as the start of one never run.
    never_ran = state_in(jobs, "PENDING") | (pl.col("node_list") == "None assigned").fill_null(
        False
    )
    jobs = with_parts(jobs).with_columns(
        _PARTITION,
        wait_min=pl.when(~never_ran, "first").then((pl.col("start_s") - pl.col("submit_s")) / 60),
        idle_gpu_hours=usage["idle_gpu_hours"],
    )
    absent = [each for each in ("Submit", "Start") if not jobs[f"{each.lower()}_s"].count()]
    if len(jobs) and absent and UNREAD_TIMES not in remarks.notes:
        _lacks(remarks, f"{' and '.join(absent)} times", "the waits are unknown")
    if early := (jobs["wait_min"] < 0).sum():
        remarks.note(
            f"{counted(int(early), 'job')} started before Submit; such waits are left out."
        )
    _mind_no_memory(jobs, remarks)
    _mind_open_memory(jobs, remarks)
    wait = pl.when(pl.col("wait_min") >= 0).then("wait_min")
    low = memory.EFFICIENCY < memory.LOW_USE
    unused = pl.when(low).then(1 - memory.MOST_USE).when(~low).then(0)
    table = jobs.group_by("partition").agg(
        jobs=_JOBS,
        gpu_hours=_sum_if_known(_GPU_HOURS).round(2),
        avg_gpus_per_job=pl.when("first").then("alloc_gpus").mean().round(1),
        failed_jobs=state_in(jobs, *_FAILED).sum(),
        mem_overalloc_jobs=_sum_if_known(low),
        wasted_gpu_hours_estimate=_sum_if_known(_GPU_HOURS * unused).round(2),
        avg_wait_min=wait.mean().round(4),
        median_wait_min=wait.median().round(4),
        p95_wait_min=wait.quantile(0.95, "linear").round(4),
        max_wait_min=wait.max().round(4),
        started_jobs=pl.when(pl.col("wait_min").count() > 0).then(wait.count()),
        idle_gpu_hours=_sum_if_known(pl.col("idle_gpu_hours")).round(2),
    )
    return table.sort("partition")


def gpu_totals(jobs: pl.DataFrame) -> dict[str, Any]:
    """Unknown if the GPUs of none of `jobs` are known."""
    if len(jobs) and not jobs["alloc_gpus"].count():
        return {"gpu_jobs": None, "total_gpu_hours": None}
    hours = jobs.select(_GPU_HOURS.sum()).item()
    return {"gpu_jobs": job_count(jobs.filter(_HAS_GPUS)), "total_gpu_hours": round(hours, 2)}


def job_count(jobs: pl.DataFrame) -> int:
    return int(with_parts(jobs)["last"].sum())


def idle_total(waste: pl.DataFrame) -> float | None:
    """The measured idle GPU-hours in a table of `gpu_waste`."""
    total: float | None = waste.select(_sum_if_known(pl.col("idle_gpu_hours")).round(2)).item()
    return total


def _sum_if_known(values: pl.Expr) -> pl.Expr:
    return pl.when(values.count() > 0).then(values.sum())


def _lacks(remarks: Remarks, what: str, result: str) -> None:
    remarks.note(f"The export has no {what}, so {result}. Export the jobs with:\n  {COMMAND}")


def _mind_no_gpus(jobs: pl.DataFrame, remarks: Remarks) -> None:
    if len(jobs) and not (jobs["alloc_gpus"] > 0).any():
        remarks.note(
            "No job has gres/gpu in AllocTRES. If some used GPUs, add gres/gpu to "
            "AccountingStorageTRES in slurm.conf."
        )


def _mind_no_memory(jobs: pl.DataFrame, remarks: Remarks) -> None:
    if len(jobs) and not jobs["max_rss_bytes"].count():
        _lacks(remarks, "MaxRSS values, which are on step rows", "memory use is unknown")


def _mind_open_memory(jobs: pl.DataFrame, remarks: Remarks) -> None:
    if count := jobs.select((memory.MEASURED & memory.EFFICIENCY.is_null()).sum()).item():
        remarks.note(
            f"Memory use is unknown for {counted(count, 'job')} whose MaxRSS may be far below the "
            "peak: they are unfinished, ran out of memory, or have a step that was not measured or "
            "may have had several tasks on a node. NTasks in sacct's --format tells the tasks."
        )

"""How much host memory a job used, as far as the MaxRSS of its steps can tell.

MaxRSS is the peak of one task. Memory is asked for by the node, so the fullest node sets the need.
"""

import functools
import math

import polars as pl

from finishd.reports.attempts import UNFINISHED, state_in
from finishd.reports.cells import TEXT, Cells
from finishd.reports.remarks import Remarks
from finishd_parsers import units
from finishd_parsers.slurm import sacct

LOW_USE = 0.5
PEAK_UNSEEN = (*UNFINISHED, "RESIZING", "OUT_OF_MEMORY")
"""In these states the peak may be yet to come, or came between two of Slurm's looks."""

_LEAST = pl.col("peak_mem_bytes") / pl.col("req_mem_bytes")
MOST_USE = pl.col("peak_mem_limit_bytes") / pl.col("req_mem_bytes")
MEASURED = (pl.col("req_mem_bytes") > 0) & (pl.col("peak_mem_bytes") > 0)
EFFICIENCY = pl.when(MEASURED, (_LEAST >= LOW_USE) | (MOST_USE < LOW_USE)).then(
    _LEAST.clip(upper_bound=1)
)
"""Null where the job may have used half of its memory, and may not."""

_SIZES = ("task", "node", "uncounted")
_UNDER_A_MINUTE = r"^(?:(?:00?:)?00:[0-9]{2}|[0-5]?[0-9])$"


def max_rss(cells: Cells) -> pl.Series:
    kibibytes = TEXT.str.strip_suffix("K").cast(pl.UInt32, strict=False).cast(pl.Int64)
    usual = pl.when(TEXT.str.ends_with("K")).then(kibibytes * 1024)
    return cells.convert(
        "MaxRSS", functools.partial(units.parse_size_bytes, default_unit=""), usual
    )


def step_sizes(steps: pl.DataFrame, name: str, remarks: Remarks) -> pl.DataFrame:
    """The largest sizes, in bytes, in each run of one job's steps.

    `task` is MaxRSS, and `node` is that times the step's tasks on a node. `uncounted` is the MaxRSS
    of steps whose tasks are not known, and infinite for a step that ran and was not measured.
    """
    cells = Cells(steps, name, remarks, sacct.MISSING)
    job_id, task = pl.col("JobID"), pl.col("task")
    extern = job_id.str.ends_with(".extern")
    lone = extern | job_id.str.ends_with(".batch") | job_id.str.ends_with(".interactive")
    tasks = cells.convert("NTasks", units.parse_count, TEXT.cast(pl.UInt32, strict=False))
    on_a_node: pl.Expr = pl.when(lone).then(1.0)
    if tasks.count():
        nodes = cells.text("AllocTRES").str.extract(r"(?:^|,)node=([1-9][0-9]{0,8})").cast(pl.Int64)
        on_a_node = on_a_node.fill_null((tasks / nodes.fill_null(1)).ceil())
    # Slurm looks twice a minute, so a shorter step often has no MaxRSS.
    long = ~cells.text("Elapsed").str.contains(_UNDER_A_MINUTE)
    sized = steps.with_columns(task=max_rss(cells)).select(
        "line",
        job_id.str.split(".").list.first(),
        "task",
        node=task * on_a_node,
        uncounted=pl.when(task.fill_null(0) == 0, ~extern, long)
        .then(math.inf)
        .when(on_a_node.is_null())
        .then(task),
        run=pl.col("line") - pl.int_range(pl.len()),
    )
    runs = sized.group_by("run", "JobID")
    return runs.agg(pl.col("line").min(), pl.col(_SIZES).max()).drop("run")


def with_peaks(frame: pl.DataFrame, jobs: pl.DataFrame, sizes: pl.DataFrame) -> pl.DataFrame:
    """Give `frame`, which has the values of `jobs` and their `nodes`, what `step_sizes` tell."""
    nodes = pl.col("nodes").fill_null(1)
    # A GPU job's step seldom has more tasks than GPUs. Another job's may have one for each CPU.
    gpus = pl.col("alloc_gpus")
    tasks = (pl.when(gpus > 0).then(gpus).otherwise("alloc_cpus") / nodes).ceil().clip(1)
    task = pl.max_horizontal("max_rss_bytes", "task")
    least = pl.max_horizontal(task, "node")
    most = pl.max_horizontal(least, pl.col("uncounted") * tasks.fill_null(math.inf))
    open_ended = state_in(frame, *PEAK_UNSEEN) | pl.col("nodes").is_null()
    return frame.hstack(_by_job(jobs, sizes)).with_columns(
        max_rss_bytes=task,
        peak_mem_bytes=least * nodes,
        peak_mem_limit_bytes=pl.when(least > 0).then(
            pl.when(open_ended).then(math.inf).otherwise(most * nodes)
        ),
    )


def _by_job(jobs: pl.DataFrame, sizes: pl.DataFrame) -> pl.DataFrame:
    """A step belongs to the job above it or, in a sorted table, to the job's last attempt."""
    if jobs.is_empty():
        return sizes.select(_SIZES).clear()
    sizes = sizes.with_columns(job=jobs["line"].search_sorted(sizes["line"]).clip(1) - 1)
    follows = sizes["JobID"] == jobs["JobID"].gather(sizes["job"])
    found = sizes.filter(follows).select("job", *_SIZES)
    numbered = jobs.select("JobID").with_row_index("job")
    if not follows.all():
        last = numbered.unique("JobID", keep="last")
        strays = sizes.filter(~follows).drop("job").join(last, on="JobID")
        found = pl.concat([found, strays.select("job", *_SIZES)])
    largest = found.group_by("job").max()
    return numbered.select("job").join(largest, on="job", how="left", maintain_order="left")[_SIZES]

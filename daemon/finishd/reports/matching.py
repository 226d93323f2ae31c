"""Find the job that each GPU sample belongs to, by node and time, in n log n."""

import polars as pl

from finishd.model.words import counted
from finishd.reports.nodes import node_batches
from finishd.reports.remarks import Remarks, percent
from finishd.reports.snapshots import is_dated

# Each node gets its own stretch of one number line, which is longer than any time.
_STRETCH = 2**36
# Nothing is known of the middle of a longer gap between two samples.
_LONGEST_GAP_S = 3600
# Samples of less than these shares of a job cannot show that it left its GPUs idle.
_LEAST_TIME, _LEAST_GPUS = 1 / 2, 1 / 4
_NEARLY_ALL = 0.9


def placements(jobs: pl.DataFrame, samples: pl.DataFrame, remarks: Remarks) -> pl.DataFrame:
    """A row for each sampled node of each job, which held it in `[from_s, until_s)`.

    `job` is the job's row number, and `node` is spelled as in the samples. Where the job's or the
    samples' times are no dates, `timed` is false and the job may have held the node at any time.
    """
    sampled = samples.select(pl.col("node").unique())
    # `hostname` often prints the domain too, and Slurm does not.
    short = pl.col("node").str.replace(r"\..*", "")
    spellings = sampled.select(pl.col("node").append(short).str.to_lowercase())["node"].implode()
    nodes = pl.concat(
        batch.filter(pl.col("node").str.to_lowercase().is_in(spellings))
        for batch in node_batches(jobs["node_list"], remarks)
    )
    sampled = sampled.with_columns(
        known_as=pl.when(pl.col("node").is_in(nodes["node"].unique().implode()))
        .then("node")
        .otherwise(short)
        .str.to_lowercase()
    )
    nodes = nodes.select("node_list", known_as=pl.col("node").str.to_lowercase()).unique()
    dated = is_dated(samples)
    timed = pl.col("start_s").is_not_null() & dated
    end_s = pl.coalesce("end_s", pl.col("start_s") + pl.col("elapsed_s").cast(pl.Int64))
    spans = jobs.with_row_index("job").select(
        "job",
        "node_list",
        timed=timed,
        from_s=pl.when(timed).then("start_s").otherwise(0),
        until_s=pl.when(timed)
        .then(end_s.clip("start_s", _STRETCH - 1))
        .when(pl.col("elapsed_s") == 0)
        .then(0)
        .when(dated)
        .then(_STRETCH - 1)
        .otherwise(pl.col("elapsed_s").cast(pl.Int64).clip(0, _STRETCH - 2) + 1),
    )
    held = spans.join(nodes.join(sampled, on="known_as"), on="node_list")
    return held.select("job", "node", "timed", "from_s", "until_s")


def job_usage(
    jobs: pl.DataFrame, samples: pl.DataFrame, idle_threshold_pct: float, remarks: Remarks
) -> pl.DataFrame:
    """For each row of `jobs`, what the samples that can only be its own say.

    The columns are `avg_util_pct`, `peak_util_pct`, `idle_gpus` and `idle_gpu_hours`, null where
    that is unknown, then `samples`, `shared_samples`, `matched_by`, and whether the samples are
    too `thin` to show waste.
    """
    samples = samples.select("timestamp_s", "node", "gpu_index", "utilization_pct").drop_nulls()
    held = placements(jobs if len(samples) else jobs.clear(), samples, remarks)
    held, samples = _on_one_line(held, samples)
    owned, unclaimed = _with_owners(held, samples)
    gpus = _by_gpu(owned, held, samples, idle_threshold_pct)
    first, beyond = (samples["point"].search_sorted(held[end], "left") for end in ("from", "until"))
    held = held.with_columns(claimed=beyond - first)
    claims = held.group_by("job").agg(pl.col("timed").first(), pl.col("claimed").sum())
    usage = (
        jobs.select("job_id", "alloc_gpus", "elapsed_s")
        .with_row_index("job")
        .join(claims, on="job", how="left", maintain_order="left")
        .join(_by_job(gpus, jobs, idle_threshold_pct), on="job", how="left", maintain_order="left")
        .with_columns(pl.col("claimed", "samples", "own").fill_null(0).cast(pl.Int64))
        .with_columns(shared_samples=pl.col("claimed") - pl.col("own"))
    )
    # A few samples of its own, perhaps from its start-up, do not speak for a whole job.
    its_own = (pl.col("own") > 0) & (pl.col("own") >= pl.col("shared_samples"))
    known = pl.when(its_own)
    usage = usage.with_columns(
        time_share=known.then(pl.col("covered_s") / pl.col("elapsed_s")),
        gpu_share=known.then(pl.col("sampled_gpus") / pl.col("alloc_gpus")),
    ).with_columns(thin=(pl.col("time_share") < _LEAST_TIME) | (pl.col("gpu_share") < _LEAST_GPUS))
    shown = pl.when(its_own, ~pl.col("thin") | (pl.col("idle_gpus") == 0))
    _explain(usage, len(samples), unclaimed, remarks)
    return usage.select(
        known.then(pl.col("avg_util_pct", "peak_util_pct")),
        shown.then("idle_gpus"),
        shown.then(pl.col("idle_s") / 3600).alias("idle_gpu_hours"),
        "thin",
        "samples",
        "shared_samples",
        matched_by=known.then(
            pl.when("timed").then(pl.lit("node_and_time")).otherwise(pl.lit("node"))
        ),
    )


def _on_one_line(held: pl.DataFrame, samples: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    origins = samples.select(pl.col("node").unique()).with_columns(
        origin=pl.int_range(pl.len()) * _STRETCH
    )
    origin = pl.col("origin")
    held = held.join(origins, on="node").select(
        "job",
        "timed",
        "origin",
        (origin + pl.col("from_s")).alias("from"),
        until=origin + pl.col("until_s"),
    )
    samples = samples.join(origins, on="node").select(
        "utilization_pct",
        point=origin + pl.col("timestamp_s").clip(0, _STRETCH - 2),
        gpu=origin + pl.col("gpu_index"),
    )
    return held, samples.sort("point")


def _with_owners(held: pl.DataFrame, samples: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """The samples that exactly one job claims, with that `job`, and the number that none does.

    Along the line we add up how many jobs have begun and not ended, and their numbers. Where the
    count is one, that sum is the job.
    """
    job = pl.col("job").cast(pl.Int64)
    events = pl.concat(
        [
            held.select(point="from", jobs=pl.lit(1), job=job),
            held.select(point="until", jobs=pl.lit(-1), job=-job),
        ]
    )
    running = events.sort("point").with_columns(pl.col("jobs", "job").cum_sum())
    marked = samples.join_asof(running, on="point")
    owned = marked.filter(jobs=1).with_columns(pl.col("job").cast(pl.get_index_type()))
    return owned, int((marked["jobs"].fill_null(0) == 0).sum())


def _by_gpu(
    owned: pl.DataFrame, held: pl.DataFrame, samples: pl.DataFrame, idle_threshold_pct: float
) -> pl.DataFrame:
    """A row for each GPU of each job, with `covered_s`: the time that its samples speak for.

    That is the time between them, and one more of the collector's intervals at either end.
    """
    used, point = pl.col("utilization_pct"), pl.col("point")
    follows = (pl.col("gpu").diff() == 0) & (pl.col("job") == pl.col("job").shift())
    owned = owned.sort("gpu", maintain_order=True).with_columns(
        gap=point.diff().clip(upper_bound=_LONGEST_GAP_S) * follows,
        idle=(used < idle_threshold_pct).cast(pl.Float64),
    )
    gpus = owned.group_by("job", "gpu").agg(
        count=pl.len(),
        mean=used.mean(),
        total=used.sum(),
        peak=used.max(),
        idle_share=pl.col("idle").mean(),
        first=point.min(),
        last=point.max(),
        between=pl.col("gap").sum(),
    )
    intervals = samples.group_by("gpu").agg(interval=(point.max() - point.min()) / (pl.len() - 1))
    interval = pl.col("interval").fill_nan(0).replace(0, _LONGEST_GAP_S)
    reach = interval.clip(upper_bound=_LONGEST_GAP_S / 2)
    before, after = pl.col("first") - pl.col("from"), pl.col("until") - pl.col("last")
    return (
        gpus.with_columns(origin=pl.col("gpu") // _STRETCH * _STRETCH)
        .join(held.select("job", "origin", "from", "until"), on=["job", "origin"])
        .join(intervals, on="gpu")
        .with_columns(
            covered_s=pl.col("between")
            + pl.min_horizontal(before, reach)
            + pl.min_horizontal(after, reach)
        )
        .drop("first", "last", "between", "origin", "from", "until", "interval")
    )


def _by_job(gpus: pl.DataFrame, jobs: pl.DataFrame, idle_threshold_pct: float) -> pl.DataFrame:
    elapsed_s = pl.lit(jobs["elapsed_s"]).gather(pl.col("job"))
    gpus = gpus.with_columns(pl.min_horizontal("covered_s", elapsed_s))
    # The samples cover the node, and the job may hold only some of its GPUs. The others stand
    # idle, so the job's are the busiest, and this never makes a job look worse than it is.
    gpus = gpus.sort("job", "mean", "gpu", descending=[False, True, False]).with_columns(
        held=pl.int_range(pl.len()).over("job") < pl.lit(jobs["alloc_gpus"]).gather(pl.col("job"))
    )
    own = gpus.group_by("job").agg(own=pl.col("count").sum())
    idle_s = pl.col("idle_share") * pl.col("covered_s")
    measured = gpus.filter("held").with_columns(idle_s=idle_s).group_by("job")
    return measured.agg(
        samples=pl.col("count").sum(),
        avg_util_pct=pl.col("total").sum() / pl.col("count").sum(),
        peak_util_pct=pl.col("peak").max(),
        idle_gpus=(pl.col("mean") < idle_threshold_pct).sum(),
        sampled_gpus=pl.len(),
        covered_s=pl.col("covered_s").mean(),
        idle_s=pl.col("idle_s").sum(),
    ).join(own, on="job")


def _explain(usage: pl.DataFrame, sample_count: int, unclaimed: int, remarks: Remarks) -> None:
    sharing, untimed, partial = usage.select(
        sharing=(pl.col("shared_samples") > 0).sum(),
        untimed=(~pl.col("timed") & (pl.col("claimed") > 0)).sum(),
        partial=(pl.col("own") > pl.col("samples")).sum(),
    ).row(0)
    if untimed:
        remarks.note(
            f"Samples were matched by node alone for {counted(untimed, 'job')}, and may belong to "
            "other jobs. Matching by time needs Start and End in the export, and dated samples."
        )
    _mind_coverage(usage, remarks)
    if sharing:
        remarks.note(
            f"{counted(sharing, 'job')} shared a node with other GPU jobs. Samples that may belong "
            "to several jobs are left out, and a job is UNKNOWN if most of its samples are such."
        )
    if partial:
        remarks.note(
            f"{counted(partial, 'job')} held fewer GPUs than were sampled on their nodes; "
            "the busiest were taken to be theirs."
        )
    if sample_count and unclaimed == sample_count:
        remarks.note(
            f"None of the {counted(sample_count, 'sample')} falls on a GPU job's node while it "
            "ran. Check the nodes' names, and name the export's zone with --timezone."
        )


def _mind_coverage(usage: pl.DataFrame, remarks: Remarks) -> None:
    partly = (pl.col("time_share") < _NEARLY_ALL) | (pl.col("gpu_share") < 1)
    for chosen, sentence in (
        (
            pl.col("thin"),
            "The samples cover too little of {} to show waste, so low utilization there gives "
            "UNKNOWN. That takes a coverage of half the time and a quarter of the GPUs.",
        ),
        (
            partly & ~pl.col("thin"),
            "The samples cover only part of {}. Idle GPU-hours are those of the covered part.",
        ),
    ):
        if len(jobs := usage.filter(chosen)):
            job = jobs.sort("time_share", "gpu_share", "job").row(0, named=True)
            example = (
                f"job {job['job_id']}: {percent(job['time_share'], 1)} of its time, on "
                f"{job['sampled_gpus']} of {counted(job['alloc_gpus'], 'GPU')}"
            )
            remarks.note(sentence.format(f"{counted(len(jobs), 'job')} ({example})"))

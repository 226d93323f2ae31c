"""One job's GPU samples over time."""

import polars as pl

from finishd.model.words import counted
from finishd.reports.jobs import COMMAND
from finishd.reports.matching import placements
from finishd.reports.remarks import Remarks

ORDER = ("timestamp_s", "node", "gpu_index")


def samples_of(
    attempts: pl.DataFrame, all_jobs: pl.DataFrame, samples: pl.DataFrame, remarks: Remarks
) -> pl.DataFrame:
    """The samples on the nodes of `attempts` while they ran."""
    held = placements(attempts, samples, remarks)
    if not held["timed"].all():
        remarks.note(
            "Samples are chosen by node alone, and may belong to other jobs. Choosing by time "
            f"needs dated samples, and an export with Start and End:\n  {COMMAND}"
        )
    # An attempt that outlasts a later one on the same node still covers the samples after that.
    spans = held.sort("from_s").select("node", "from_s", pl.col("until_s").cum_max().over("node"))
    others = all_jobs.filter(pl.col("alloc_gpus") > 0).join(attempts, on="job_id", how="anti")
    chosen = _within(samples, spans)
    if len(chosen):
        span = chosen.group_by("node").agg(
            first=pl.col("timestamp_s").min(), last=pl.col("timestamp_s").max()
        )
        beside = placements(others, samples, Remarks()).join(span, on="node")
        beside = beside.filter(
            pl.col("from_s") <= pl.col("last"), pl.col("until_s") > pl.col("first")
        )
        if sharing := beside["job"].n_unique():
            remarks.note(
                f"{counted(sharing, 'other GPU job')} may have run on these nodes meanwhile, "
                "so some samples may be theirs."
            )
    return chosen


def _within(samples: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    joined = samples.sort("timestamp_s").join_asof(
        spans, left_on="timestamp_s", right_on="from_s", by="node", check_sortedness=False
    )
    return joined.filter(pl.col("timestamp_s") < pl.col("until_s")).select(samples.columns)


def span_s(samples: pl.DataFrame) -> tuple[int, int]:
    """The times of the first and the last sample."""
    time = pl.col("timestamp_s")
    first, last = samples.select(time.min().alias("first"), time.max()).row(0)
    return first, last


def mean_utilization(samples: pl.DataFrame) -> list[float | None]:
    """For each GPU, in the order of `utilization_grid`."""
    means = samples.group_by("node", "gpu_index").agg(pl.col("utilization_pct").mean())
    return means.sort("node", "gpu_index")["utilization_pct"].to_list()


def utilization_grid(samples: pl.DataFrame, most_slots: int) -> dict[str, list[float | None]]:
    """For each GPU, its mean utilization in equal slots of time; None where it has no sample."""
    first, last = span_s(samples)
    time = pl.col("timestamp_s")
    gaps = samples.sort(ORDER).select(time.diff().over("node", "gpu_index")).to_series()
    usual_gap = gaps.filter(gaps > 0).median()
    step = usual_gap if isinstance(usual_gap, float) else 1.0
    slots = max(1, min(most_slots, round((last - first) / step) + 1))
    slot = ((time - first) * (slots - 1) / max(last - first, 1)).round().cast(pl.Int64)
    means = samples.group_by("node", "gpu_index", slot).agg(pl.col("utilization_pct").mean())
    grid: dict[str, list[float | None]] = {}
    for node, gpu_index, index, mean in means.sort("node", "gpu_index").iter_rows():
        if (name := f"{node}:{gpu_index}") not in grid:
            grid[name] = [None] * slots
        grid[name][index] = mean
    return grid

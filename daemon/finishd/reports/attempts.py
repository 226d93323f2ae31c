"""Tell which rows of an export are one attempt: copies from joined exports, and resized jobs."""

import contextlib
from datetime import tzinfo

import polars as pl

from finishd.errors import InputError
from finishd.model.words import counted
from finishd.reports.cells import Cells
from finishd.reports.remarks import Remarks
from finishd_parsers.slurm import sacct

KEY = ("Cluster", "JobID", "Submit", "Start")
UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING")

_RANGE = r"^([0-9]+_)\[([0-9]+).*"


def state_in(jobs: pl.DataFrame, *states: str) -> pl.Expr:
    """Goes by the first word, as in `CANCELLED by 1001`."""
    spellings = jobs["state"].drop_nulls().unique()
    chosen = [each for each in spellings if each.partition(" ")[0].rstrip("+").upper() in states]
    return pl.col("state").is_in(chosen).fill_null(False)


def with_parts(jobs: pl.DataFrame) -> pl.DataFrame:
    """Add whether each row is the `first` and the `last` of its attempt.

    When a job shrinks, Slurm ends its row as RESIZING and begins another, submitted just then.
    """
    resizing = state_in(jobs, "RESIZING")
    if not jobs.select(resizing.any()).item():
        return jobs.with_columns(first=True, last=True)
    order = [pl.col("start_s").fill_null(2**62), ~resizing]
    return jobs.with_columns(
        first=~resizing.shift(1, fill_value=False).over("job_id", order_by=order),
        last=~resizing | resizing.shift(-1).over("job_id", order_by=order).is_null(),
    )


def without_repeats(
    frame: pl.DataFrame, keys: pl.DataFrame, zone: tzinfo, remarks: Remarks
) -> pl.DataFrame:
    """Of the rows about one attempt, keep the one that knows most, wherever it stands.

    Exports of adjoining periods both hold the jobs that waited or ran across the border. `keys`
    has the `line` of each row of `frame`, and its text in the columns of `KEY` that there are.
    """
    job = [each for each in ("Cluster", "JobID") if each in keys.columns]
    # A range of waiting tasks is out of date once its first task has a row of its own.
    first_task = pl.col("JobID").str.replace(_RANGE, "${1}${2}")
    again = keys.select(first_task.hash().is_duplicated()).to_series()
    if not again.any():
        return frame
    times: list[str] = [each for each in ("Submit", "Start") if each in keys.columns]
    if times:
        rows = _in_one_spelling(keys.filter(again), times, zone).hstack(frame.filter(again))
        pending = state_in(rows, "PENDING")
        if "Submit" in times:
            # sacct shows the expected start of a pending job, which tells nothing of the attempt.
            submission = [*job[:-1], first_task, "Submit"]
            rows = rows.filter(~pending | pending.all().over(submission))
            rows = rows.with_columns(pl.when(~pending).then(pl.col("^Start$")).name.keep())
        by_knowledge = [~state_in(rows, *UNFINISHED), "elapsed_s", "max_rss_bytes", "line"]
        best = rows.sort(by_knowledge).unique([*job, *times], keep="last")
        kept = ~again | keys["line"].is_in(best["line"].implode())
        if repeats := len(kept) - int(kept.sum()):
            remarks.note(
                f"Left out {counted(repeats, 'row')} that another row repeats or brings up to date."
            )
        frame, keys = frame.filter(kept), keys.filter(kept)
    attempts, distinct = int(with_parts(frame)["last"].sum()), keys.select(job).n_unique()
    if resizes := len(frame) - attempts:
        remarks.note(
            f"The export has {counted(resizes, 'RESIZING row')}. A resized job counts once, with "
            "the hours of each size; gpu-waste has a row for each size."
        )
    if attempts > distinct:
        remarks.note(
            f"The export has {counted(distinct, 'job id')} and "
            f"{counted(attempts - distinct, 'further attempt')}; each attempt counts as a job."
            + (
                ""
                if times
                else " Without Submit or Start, so does a row that joined exports repeat."
            )
        )
    return frame


def _in_one_spelling(keys: pl.DataFrame, times: list[str], zone: tzinfo) -> pl.DataFrame:
    """Joined exports may write a time in different ways. What cannot be read stays as it is."""
    cells = Cells(keys, "", Remarks(), sacct.MISSING)
    for column in times:
        with contextlib.suppress(InputError):
            text = pl.when(~pl.col(column).is_in(sacct.MISSING)).then(column)
            seconds = cells.times(column, zone).cast(pl.String)
            keys = keys.with_columns(pl.coalesce(seconds, text).alias(column))
    return keys

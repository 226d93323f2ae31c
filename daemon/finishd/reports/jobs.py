"""The frame of jobs on which the accounting reports work, made from an export's cells."""

import re
from datetime import datetime, tzinfo

import polars as pl

from finishd.reports.cells import TEXT, Cells
from finishd.reports.memory import max_rss
from finishd.reports.nodes import node_counts
from finishd.reports.remarks import Remarks
from finishd_parsers import units
from finishd_parsers.slurm import sacct
from finishd_parsers.times import to_utc

SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("job_id", "job_name", "partition", "state", "node_list"), pl.String()),
        **dict.fromkeys(("elapsed_s", "req_mem_bytes", "max_rss_bytes"), pl.Float64()),
        **dict.fromkeys(("peak_mem_bytes", "peak_mem_limit_bytes"), pl.Float64()),
        **dict.fromkeys(("alloc_cpus", "alloc_gpus", "submit_s", "start_s", "end_s"), pl.Int64()),
    }
)
"""Times are epoch seconds. What the export does not say, or was not asked for, is null.

`peak_mem_bytes` is the memory of the fullest node times the number of nodes, and
`peak_mem_limit_bytes` is the most that it may have been.
"""

COMMAND = (
    "sacct --allusers --duplicates --parsable2 --starttime=now-30days "
    f"--format={','.join(sacct.FORMAT)}"
)
UNREAD_TIMES = (
    "Some times cannot be read, so those jobs have no known wait or span. sacct leaves out part "
    "of the date if SLURM_TIME_FORMAT tells it to. Export the jobs with:\n"
    f"  SLURM_TIME_FORMAT=standard {COMMAND}"
)


def job_values(
    jobs: pl.DataFrame, name: str, remarks: Remarks, zone: tzinfo, *, raw_elapsed: bool
) -> pl.DataFrame:
    """The columns of `SCHEMA` and a count of `nodes`, with a row for each of `jobs`."""
    cells = Cells(jobs, name, remarks, sacct.MISSING)

    def words(column: str) -> pl.Series:
        return cells.text(column).str.strip_chars()

    cpus = cells.convert("AllocCPUS", _count, TEXT.cast(pl.UInt32, strict=False))
    per = cells.text("ReqMem").str.strip_chars().str.tail(1).str.to_lowercase()
    requested = cells.convert("ReqMem", units.parse_size_bytes)
    tres = _tres_table(cells.text("AllocTRES"))
    submit_s, start_s, end_s = (cells.times(each, zone) for each in ("Submit", "Start", "End"))
    if cells.unread_columns & {"Submit", "Start", "End"}:
        remarks.note(UNREAD_TIMES)
    start_s = _second_pass(start_s, submit_s, zone)
    frame = pl.DataFrame(
        {
            "job_id": cells.text("JobID"),
            "job_name": words("JobName"),
            "partition": words("Partition"),
            "state": words("State"),
            "node_list": words("NodeList"),
            "elapsed_s": cells.convert("Elapsed", _count, vital=True)
            if raw_elapsed
            else cells.convert("Elapsed", _elapsed_s, _usual_elapsed_s(), vital=True),
            "max_rss_bytes": max_rss(cells),
            "alloc_cpus": cpus.fill_null(tres["cpus"]),
            "alloc_gpus": cells.convert("AllocTRES", _gpus, pl.lit(tres["gpus"])),
            "submit_s": submit_s,
            "start_s": start_s,
            "end_s": _second_pass(end_s, start_s, zone),
        }
    )
    nodes = tres["nodes"]
    if "MaxRSS" in jobs.columns or "ReqMem" in jobs.columns:
        nodes = nodes.fill_null(node_counts(frame["node_list"].set(nodes.is_not_null(), None)))
    times = pl.when(per == "c").then("alloc_cpus").when(per == "n").then(nodes).otherwise(1)
    # A job that ran was given something, so its blank AllocTRES does not mean that it had no GPU.
    untold = cells.text("AllocTRES").is_in(sacct.MISSING) & (frame["elapsed_s"] > 0)
    return frame.with_columns(
        req_mem_bytes=pl.coalesce(tres["memory"], times * requested),
        alloc_gpus=pl.when(~untold).then("alloc_gpus"),
        nodes=nodes,
        peak_mem_bytes=None,
        peak_mem_limit_bytes=None,
    ).cast(SCHEMA)


def _tres_table(column: pl.Series) -> pl.DataFrame:
    """What each row's AllocTRES says."""
    rows = []
    for text in column.drop_nulls().unique():
        tres = units.parse_tres(text.strip())
        cpus, nodes = (units.parse_count(tres.get(each, "")) for each in ("cpu", "node"))
        rows.append((text, _gpus(text), cpus, nodes, units.parse_size_bytes(tres.get("mem", ""))))
    schema = {"text": pl.String, **dict.fromkeys(("gpus", "cpus", "nodes", "memory"), pl.Int64)}
    table = pl.DataFrame(rows, schema, orient="row")
    return column.to_frame("text").join(table, on="text", how="left", maintain_order="left")


def _gpus(text: str) -> int | None:
    """A list that names no GPU has none, unless it is damaged or cut short."""
    if text.strip() in sacct.MISSING:
        return 0
    tres = units.parse_tres(text.strip())
    if "gres/gpu" in tres:
        return units.gpu_count(tres)
    if not sacct.fits("AllocTRES", text):
        return None
    return units.gpu_count(tres) if any(name.startswith("gres/gpu:") for name in tres) else 0


def _count(text: str) -> int | None:
    match = re.fullmatch(r"(\d{1,3}(?:[., \xa0]\d{3})+|\d+)(?:[.,]00?)?", text)
    if match:
        return units.parse_count(re.sub(r"\D", "", match[1]))
    # Some releases print 2048 CPUs as 2K.
    return units.parse_size_bytes(text) if text.endswith("K") else None


def _usual_elapsed_s() -> pl.Expr:
    hours, minutes, seconds = (
        TEXT.str.slice(start, 2).cast(pl.Int64, strict=False) for start in (-8, -5, -2)
    )
    days = TEXT.str.head(-9).cast(pl.Int64, strict=False).fill_null(0)
    usual = TEXT.str.contains(r"^(?:[0-9]{1,6}-)?[0-9]{2}:[0-5][0-9]:[0-5][0-9]$")
    return pl.when(usual).then(days * 86400 + hours * 3600 + minutes * 60 + seconds)


def _elapsed_s(text: str) -> int | None:
    # A spreadsheet may show a duration as a time of day. A bare number could be in any unit.
    if match := re.fullmatch(r"(\d\d?)(:\d\d:\d\d) ?([AP])M", text):
        text = f"{int(match[1]) % 12 + 12 * (match[3] == 'P')}{match[2]}"
    return units.parse_duration_s(text) if ":" in text else None


def _second_pass(times: pl.Series, not_before: pl.Series, zone: tzinfo) -> pl.Series:
    """Move the times that lie in the repeated hour at the end of daylight time, if they must."""
    early = (times < not_before).arg_true()
    moved = [
        int(to_utc(*(datetime.fromtimestamp(each, zone) for each in pair)).timestamp())
        for pair in zip(times.gather(early), not_before.gather(early), strict=True)
    ]
    return times.scatter(early, moved) if moved else times

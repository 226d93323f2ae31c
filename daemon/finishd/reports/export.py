"""Read a sacct export into a frame with one row for each attempt of a job."""

import itertools
from collections.abc import Collection, Iterator
from datetime import tzinfo
from pathlib import Path

import polars as pl

from finishd.errors import InputError
from finishd.model.words import counted
from finishd.reports import attempts
from finishd.reports.blocks import input_name, read_blocks
from finishd.reports.cells import numbered_lines, split_block
from finishd.reports.jobs import COMMAND, SCHEMA, job_values
from finishd.reports.memory import step_sizes, with_peaks
from finishd.reports.remarks import Progress, Remarks, no_progress
from finishd_parsers.slurm import sacct

_STAND_INS = {"JobID": "JobIDRaw", "Elapsed": "ElapsedRaw", "AllocCPUS": "NCPUS"}
_IS_STEP = pl.col("JobID").str.contains(".", literal=True) & ~pl.col("JobID").str.contains(
    "[", literal=True
)


def read_export(
    path: Path,
    remarks: Remarks,
    *,
    needs: Collection[str],
    wants: Collection[str] = sacct.COLUMNS,
    zone: tzinfo,
    progress: Progress = no_progress,
) -> pl.DataFrame:
    """The jobs, as in `jobs.SCHEMA`. A column of `needs` must be there; one of `wants` may be."""
    name = input_name(path)
    try:
        layout, first_line, blocks = _after_header(read_blocks(path, progress), name, remarks)
        helpers = {"State", *attempts.KEY, *(["NTasks"] if "MaxRSS" in wants else [])}
        wanted = _places(layout, name, needs={"JobID", *needs}, wants={*wants, *helpers})
        job_parts, sizes, has_rows = [], [], False
        for block in blocks:
            rows = _rows(block, first_line, layout, wanted, name, remarks)
            first_line += block.count(b"\n")
            has_rows |= not rows.is_empty()
            # Copied, because a filtered column would keep the text of the steps in memory too.
            job_parts.append(rows.filter(~_IS_STEP).with_columns(pl.col("^AllocTRES$") + ""))
            if "MaxRSS" in wanted:
                sizes.append(step_sizes(rows.filter(_IS_STEP), name, remarks))
    except sacct.ExportError as error:
        raise _refusal(f"{name} {error}") from None
    jobs, lost_steps = _without_lost_steps(pl.concat(job_parts))
    # The state tells which of two rows about an attempt is the later.
    asked = {"line", "JobID", "State", *needs, *wants}
    shown = jobs.select(each for each in jobs.columns if each in asked)
    frame = job_values(shown, name, remarks, zone, raw_elapsed="ElapsedRaw" in layout.columns)
    keys = jobs.select(each for each in jobs.columns if each in ("line", *attempts.KEY))
    del job_parts, jobs, shown  # The text is most of the memory.
    if "MaxRSS" in wanted:
        sizes.append(step_sizes(lost_steps, name, remarks))
        frame = with_peaks(frame, keys, pl.concat(sizes))
    frame = frame.select(SCHEMA.names())
    if not (timed := frame["elapsed_s"].is_not_null()).all():
        frame, keys = frame.filter(timed), keys.filter(timed)
    frame = attempts.without_repeats(frame, keys, zone, remarks)
    if "AllocTRES" in wanted and (untold := frame["alloc_gpus"].null_count()):
        remarks.note(
            f"AllocTRES does not tell the GPUs of {counted(untold, 'job')}, "
            "which the figures on GPUs leave out."
        )
    if frame.is_empty() and remarks.unread:
        raise _refusal(f"no job can be read from {remarks.unread[0]}")
    if frame.is_empty() and has_rows:
        raise _refusal(f"{name} has steps but no jobs")
    return frame


def attempts_of(jobs: pl.DataFrame, job_id: str, path: Path) -> pl.DataFrame:
    """The rows of one job, or of all tasks or components of an array or a heterogeneous job."""
    ids = pl.col("job_id")
    parts = ids.str.starts_with(f"{job_id}_") | ids.str.starts_with(f"{job_id}+")
    found = jobs.filter((ids == job_id) | parts)
    if found.is_empty():
        raise InputError(f"{input_name(path)} has no job {job_id}; add --jobs={job_id} to sacct")
    return found


def _refusal(problem: str) -> InputError:
    return InputError(f"{problem}. Export the jobs with:\n  {COMMAND}")


def _after_header(
    blocks: Iterator[bytes], name: str, remarks: Remarks
) -> tuple[sacct.Layout, int, Iterator[bytes]]:
    """The layout, the number of the first line below the header, and the blocks from there."""
    first = next(blocks, b"")
    layout, above = sacct.find_layout(first[: 2**18].decode(errors="replace").split("\n"))
    *skipped, first = first.split(b"\n", above)
    if not above:
        assumed = ",".join(filter(None, layout.columns))
        remarks.note(f"{name} has no header, so its columns are taken to be {assumed}.")
    for number, line in enumerate(skipped[:-1], 1):
        if sacct.split_row(layout, line.decode()):
            remarks.could_not_read(name, f"line {number}", "a job above the header")
    return layout, above + 1, _whole_rows(itertools.chain([first], blocks), layout)


def _whole_rows(blocks: Iterator[bytes], layout: sacct.Layout) -> Iterator[bytes]:
    """Start each block with a row, so that none ends in the middle of a name with a newline."""
    rest = b""
    for block in blocks:
        block = rest + block
        tail = block.rsplit(b"\n", 2 * sacct.MAX_ROW_LINES)[-2 * sacct.MAX_ROW_LINES :]
        rows = sacct.read_rows(layout, enumerate(line.decode() for line in tail))
        last = max((row.line for row in rows if isinstance(row, sacct.Row)), default=0)
        rest = b"\n".join(tail[last:])
        yield block[: len(block) - len(rest)]
    yield rest


def _places(
    layout: sacct.Layout, name: str, needs: Collection[str], wants: Collection[str]
) -> dict[str, int]:
    places = {}
    for column in (*sacct.FORMAT, "Cluster"):
        spelled = column if column in layout.columns else _STAND_INS.get(column)
        if column == "Elapsed" and "ElapsedRaw" in layout.columns:
            spelled = "ElapsedRaw"
        if spelled in layout.columns and (column in needs or column in wants):
            places[column] = layout.columns.index(spelled)
    if absent := [each for each in sacct.COLUMNS if each in needs and each not in places]:
        columns = "column" if len(absent) == 1 else "columns"
        raise _refusal(f"{name} lacks the {columns} {', '.join(absent)}")
    return places


def _rows(
    block: bytes,
    first_line: int,
    layout: sacct.Layout,
    wanted: dict[str, int],
    name: str,
    remarks: Remarks,
) -> pl.DataFrame:
    """The wanted cells of a block's rows. Lines that are not plain rows go to the parser."""
    split = split_block(block, first_line, layout.delimiter, len(layout.columns), wanted)
    plain = pl.col("whole") & pl.col("JobID").str.contains(f"^(?:{sacct.JOB_ID})$")
    if "State" in wanted:
        plain &= pl.col("State").str.contains(f"^(?:{sacct.STATE})$")
    if b'"' in block:
        plain &= ~pl.any_horizontal(pl.col(*wanted).str.contains('"', literal=True))
    if layout.padding:
        plain = pl.lit(False) & plain
    split = split.with_columns(whole=plain)
    rows = split.filter("whole").drop("whole")
    mended = []
    others = numbered_lines(block, first_line, split["line"].filter(~split["whole"]))
    for row in sacct.read_rows(layout, others):
        if isinstance(row, sacct.BadRow):
            remarks.could_not_read(name, f"line {row.line}", f"{row.reason} in {row.text[:60]!r}")
        else:
            mended.append((row.line, *(row.cells[index] for index in wanted.values())))
    if not mended:
        return rows
    return rows.merge_sorted(pl.DataFrame(mended, rows.schema, orient="row"), "line")


def _without_lost_steps(jobs: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A spreadsheet turns step 12.0 into a second job 12, which has no partition."""
    if "Partition" not in jobs.columns or not (jobs["Partition"] == "").any():
        return jobs, jobs.clear()
    named = pl.col("Partition") != ""
    lost = ~named & named.any().over("JobID")
    return jobs.filter(~lost), jobs.filter(lost)

"""Read GPU samples: the snapshot CSV, or what `nvidia-smi --format=csv` prints."""

import csv
import functools
import itertools
import re
from collections.abc import Iterable
from datetime import tzinfo
from pathlib import Path

import polars as pl

from finishd.errors import InputError
from finishd.reports.blocks import input_name, read_blocks
from finishd.reports.cells import FIRST_EPOCH_S, TEXT, Cells, numbered_lines, split_block
from finishd.reports.remarks import Progress, Remarks, no_progress

COMMAND = (
    "nvidia-smi --loop=30 --format=csv --query-gpu="
    "timestamp,index,utilization.gpu,temperature.gpu,power.draw,memory.used,memory.total"
)
# The largest value that is believed.
_MEASURES = {
    "utilization_pct": 100,
    "temperature_c": 300,
    "power_w": 10_000,
    "memory_used_mib": 10**8,
    "memory_total_mib": 10**8,
}
SCHEMA = pl.Schema(
    {
        "timestamp_s": pl.Int64(),
        "node": pl.String(),
        "gpu_index": pl.Int64(),
        **dict.fromkeys(_MEASURES, pl.Float64()),
    }
)
"""`timestamp_s` is in epoch seconds or, below `FIRST_EPOCH_S`, in seconds since a job began."""

_NEEDED = ("timestamp_s", "gpu_index", "utilization_pct")
_NAMES = {re.sub("[^a-z]", "", name): name for name in SCHEMA} | {
    "timestamp": "timestamp_s",
    "hostname": "node",
    "host": "node",
    "index": "gpu_index",
    "utilizationgpu": "utilization_pct",
    "temperaturegpu": "temperature_c",
    "powerdraw": "power_w",
    "powerdrawaverage": "power_w",
    "powerdrawinstant": "power_w",
    "memoryused": "memory_used_mib",
    "memorytotal": "memory_total_mib",
}
_MISSING = frozenset(
    {"", "-", "N/A", "NA", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "ERR!"}
    | {"[N/A]", "[Not Supported]", "[Unknown Error]", "[GPU is lost]", "[GPU requires reset]"}
    | {"[Insufficient Permissions]", "[Function Not Found]"}
)
_NUMBER = re.compile(r"\+?(\d[\d., \xa0]{0,24}?)\s*(?:%|W|MiB|°?C)?", re.ASCII)


def read_snapshots(
    paths: Iterable[Path],
    remarks: Remarks,
    *,
    zone: tzinfo,
    node: str | None = None,
    measures: Iterable[str] = tuple(_MEASURES),
    progress: Progress = no_progress,
) -> pl.DataFrame:
    """The samples, as in `SCHEMA`, with the `measures` that are asked for.

    A file without a node column is about `node`. In a folder, it is named after its node.
    """
    frames = [pl.DataFrame(schema=SCHEMA)]
    columns = {*_NEEDED, "node", *measures}
    named: list[Path] = []
    for path in paths:
        for file, default in _files(path, node):
            frame, has_nodes = _read_file(file, remarks, zone, default, columns, progress)
            frames.append(frame)
            if not has_nodes and file == path:
                named.append(file)
    if len(named) > 1:
        raise InputError(
            f"--node names one node, but {named[0]} and {named[1]} both lack a node column; "
            "put the files in a folder, each named after its node, and give that folder"
        )
    samples = pl.concat(frames)
    relative = samples["timestamp_s"] < FIRST_EPOCH_S
    if relative.any() and not relative.all():
        raise InputError(
            f"the GPU samples mix dates with seconds since a job began, such as "
            f"{samples['timestamp_s'].filter(relative)[0]}; give one kind of time"
        )
    used = pl.col("utilization_pct")
    if samples.select((used <= 1).all() & used.is_between(0, 1, "none").any()).item():
        remarks.note("No utilization is above 1. It is read as a percentage, not as a fraction.")
    return samples


def is_dated(samples: pl.DataFrame) -> bool:
    return bool((samples["timestamp_s"] >= FIRST_EPOCH_S).all())


def _files(path: Path, node: str | None) -> list[tuple[Path, str | None]]:
    if not path.is_dir():
        return [(path, node)]
    files = sorted(path.glob("*.csv")) + sorted(path.glob("*.csv.gz"))
    if not files:
        raise InputError(f"{path} holds no GPU samples, which are files such as gpu01.csv")
    return [(file, file.name.rpartition(".csv")[0]) for file in files]


def _read_file(
    path: Path,
    remarks: Remarks,
    zone: tzinfo,
    node: str | None,
    columns: set[str],
    progress: Progress,
) -> tuple[pl.DataFrame, bool]:
    name, unread_before = input_name(path), len(remarks.unread)
    blocks = read_blocks(path, progress)
    first = next(blocks, b"")
    above, delimiter, header = _find_header(first, name)
    wanted = {column: header.index(column) for column in SCHEMA if column in columns & set(header)}
    if "node" not in wanted and node is None:
        raise InputError(f"{name} has no node column; say which node it is from with --node NAME")
    parts, first_line = [], above + 1
    for block in itertools.chain([first.split(b"\n", above)[-1]], blocks):
        parts.append(_rows(block, first_line, delimiter, header, wanted, name, remarks))
        first_line += block.count(b"\n")
    cells = Cells(pl.concat(parts), name, remarks, _MISSING)
    nodes = cells.text("node").str.strip_chars()
    least_s = FIRST_EPOCH_S if cells.has_serial_dates("timestamp_s") else 0
    frame = pl.DataFrame(
        {
            "timestamp_s": cells.times("timestamp_s", zone, least_s=least_s, vital=True),
            "node": nodes if "node" in wanted else nodes.fill_null(node),
            "gpu_index": cells.convert(
                "gpu_index", _index, TEXT.cast(pl.UInt16, strict=False), vital=True
            ),
            **{column: _numbers(cells, column, most) for column, most in _MEASURES.items()},
        }
    )
    frame = frame.drop_nulls(["timestamp_s", "gpu_index"]).cast(SCHEMA)
    if not frame["utilization_pct"].count() and len(remarks.unread) > unread_before:
        raise InputError(f"no GPU sample can be read from {remarks.unread[unread_before]}")
    return frame, "node" in wanted


def _find_header(block: bytes, name: str) -> tuple[int, str, list[str]]:
    """The number of the header's line, the delimiter, and the columns by our names."""
    absent: list[str] = list(_NEEDED)
    lines = block[: 2**16].decode(errors="replace").split("\n")[:50]
    for (number, line), delimiter in itertools.product(enumerate(lines, 1), ",;\t|"):
        header = [_column(cell) for cell in _split(line, delimiter)]
        lacking = [column for column in _NEEDED if column not in header]
        if not lacking and "--query-gpu" not in line:
            return number, delimiter, header
        absent = min(absent, lacking or absent, key=len)
    raise InputError(
        f"{name} has no header with {', '.join(absent)}. Give a CSV file with the columns "
        f"{','.join(SCHEMA)}, or the output of:\n  {COMMAND}"
    )


def _column(cell: str) -> str:
    return _NAMES.get(re.sub(r"\[.*\]|[^a-z]", "", cell.lower()), "")


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _rows(
    block: bytes,
    first_line: int,
    delimiter: str,
    header: list[str],
    wanted: dict[str, int],
    name: str,
    remarks: Remarks,
) -> pl.DataFrame:
    if delimiter == ",":
        block = block.replace(b", ", b",")
    split = split_block(block, first_line, delimiter, len(header), wanted)
    plain = pl.col("whole") & pl.col("timestamp_s").str.contains(r"^[0-9]")
    if "node" in wanted:
        plain &= pl.col("node") != ""
    if b'"' in block:
        plain &= ~pl.any_horizontal(pl.col(*wanted).str.contains('"', literal=True))
    split = split.with_columns(whole=plain)
    rows = split.filter("whole").drop("whole")
    others = []
    for number, line in numbered_lines(block, first_line, split["line"].filter(~split["whole"])):
        cells = _split(line, delimiter) if line else []
        if not "".join(cells).strip():
            continue
        if _column(cells[min(wanted["timestamp_s"], len(cells) - 1)]):
            if [_column(cell) for cell in cells] == header:
                continue
            raise InputError(f"{name}, line {number}: a header with other columns; split the file")
        if len(cells) <= max(wanted.values()) or "".join(cells[len(header) :]).strip():
            reason = f"{len(cells)} of {len(header)} columns in {line[:60]!r}"
            remarks.could_not_read(name, f"line {number}", reason)
        elif "node" in wanted and not cells[wanted["node"]].strip():
            remarks.could_not_read(name, f"line {number}", "node is empty; the row is left out")
        else:
            others.append((number, *(cells[index] for index in wanted.values())))
    return rows.merge_sorted(pl.DataFrame(others, rows.schema, orient="row"), "line")


def _index(cell: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"([0-9]{1,4})(?:[.,]0+)?", cell)) else None


def _numbers(cells: Cells, column: str, most: int) -> pl.Series:
    number = TEXT.cast(pl.Float64, strict=False)
    if column.endswith("_mib"):
        # Memory is counted in whole MiB, so 40.960 has a point between its thousands.
        grouped = TEXT.str.contains(r"^[1-9]\d{0,2}\.\d{3}$")
        number = pl.when(grouped).then((number * 1000).round()).otherwise(number)
    usual = pl.when(number.is_between(0, most)).then(number)
    return cells.convert(column, functools.partial(_number, most=most), usual)


def _number(cell: str, most: int) -> float | None:
    """A number with its unit, a decimal comma or groups of thousands."""
    if not (match := _NUMBER.fullmatch(cell)):
        return None
    digits = re.sub("[ \xa0]", "", match[1])
    readings = [digits.replace(",", ".")]
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", digits):
        readings.insert(0, digits.replace(",", ""))
    elif re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+,\d+", digits):
        readings = [digits.replace(".", "").replace(",", ".")]
    values = (float(each) for each in readings if re.fullmatch(r"\d+(\.\d+)?", each))
    return next((value for value in values if value <= most), None)

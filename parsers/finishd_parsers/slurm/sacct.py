"""The text that `sacct --parsable2` prints: its header, its delimiter and its rows.

sacct escapes nothing, so a job's name may hold the delimiter or a newline, and a quote is an
ordinary character. A spreadsheet that saves the same table does quote.
"""

import csv
import functools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence

import msgspec

COLUMNS = (
    *("JobID", "JobName", "Partition", "State", "Elapsed", "AllocCPUS", "AllocTRES", "ReqMem"),
    *("MaxRSS", "NodeList", "Submit", "Start", "End"),
)
"""What the reports read, in the order that is assumed where there is no header."""

FORMAT = (*COLUMNS[:9], "NTasks", *COLUMNS[9:])
"""What the reports ask for. NTasks tells how much of a step's memory its MaxRSS stands for."""

PLACEHOLDERS = frozenset(
    {"", "None", "None assigned", "Unknown", "UNLIMITED", "Partition_Limit", "INVALID", "(null)"}
)
"""What sacct prints where it has no value."""

MISSING = PLACEHOLDERS | {"N/A", "NA", "NaN", "nan", "NULL", "null", "#N/A", "-", "0?"}
"""Those, and what other programs write in their place."""

# Both are also run by polars, so they keep to the syntax that it shares with `re`.
JOB_ID = r"[0-9]+(?:_(?:[0-9]+|\[[0-9,:%.+-]*\]?))?(?:\+[0-9]+)?(?:\.[A-Za-z0-9_+-]+)?"
STATE = r"[A-Za-z_]+(?: by [^ |;,]+)?\+?"

MAX_ROW_LINES = 64
"""A name with more newlines is not put together again."""

_UNNAMED = (COLUMNS, COLUMNS[:10], FORMAT)
_MAX_ROW_CELLS = 1200
_MAX_TITLE_LINES = 50

_FREE_TEXT = (
    *("JobName", "WorkDir", "Comment", "AdminComment", "SystemComment", "SubmitLine"),
    *("Constraints", "StdIn", "StdOut", "StdErr", "Extra", "Container", "WCKey"),
)
# Sites name their own resources, as in `license/solver@server`.
_TRES = r"[^=,|\n]+=[\w.]+(?:,[^=,|\n]+=[\w.]+)*"
_NODE = r"(?:[\w.-]|\[[\d,-]+\])++"
_SHAPES = {
    column: re.compile(pattern)
    for pattern, columns in {
        JOB_ID: ("JobID", "JobIDRaw"),
        STATE: ("State",),
        r"(?:\d+-)?\d+:[\d:.]+(?: [AP]M)?": ("Elapsed", "Timelimit"),
        r"[\d.]+[KM]?": ("AllocCPUS", "NCPUS", "NNodes", "NTasks", "ElapsedRaw", "UID"),
        r"\d+:\d+": ("ExitCode", "DerivedExitCode"),
        _TRES: ("AllocTRES", "ReqTRES"),
        r"[\d.]+[KMGTP]?[cn?]?": ("ReqMem", "MaxRSS"),
        rf"{_NODE}(?:,{_NODE})*": ("NodeList",),
        # SLURM_TIME_FORMAT can make it `Ystday 08:00`.
        r"(?:[A-Za-z]+ +){0,2}\d[\w/:. +-]*": ("Submit", "Eligible", "Start", "End"),
        r'[^\s|;="]+': ("Partition", "User", "Account", "Cluster", "QOS"),
    }.items()
    for column in columns
}
_KNOWN = {column.lower(): column for column in (*_SHAPES, *_FREE_TEXT)}
_LISTS = ("AllocTRES", "ReqTRES", "NodeList", "Partition")


class ExportError(ValueError):
    """The text is no table that can be read. The message is a clause about the text."""


class Layout(msgspec.Struct, frozen=True, kw_only=True):
    """How an export is laid out. Known columns are spelled as sacct spells them.

    The final delimiter of `--parsable` makes a column without a name. `padding` is what a
    spreadsheet added to the lines when it took them for a table with another delimiter.
    """

    columns: tuple[str, ...]
    delimiter: str = "|"
    quoted: bool = False
    padding: str = ""

    @property
    def id_column(self) -> str:
        return "JobID" if "JobID" in self.columns else "JobIDRaw"


class Row(msgspec.Struct, frozen=True):
    """The cells of a job or a step, in the order of the layout's columns."""

    line: int
    cells: list[str]


class BadRow(msgspec.Struct, frozen=True):
    line: int
    text: str
    reason: str


def find_layout(lines: Sequence[str]) -> tuple[Layout, int]:
    """The layout of an export that starts with `lines`, and how many of them precede its rows.

    That number is 0 only where the header is absent and the rows have the shape of `COLUMNS`.
    """
    lines = lines[:_MAX_TITLE_LINES]
    first = next((line.strip() for line in lines if line.strip()), None)
    if first is None:
        raise ExportError("is empty")
    if first.startswith(("{", "meta:")):
        raise ExportError("is sacct's JSON or YAML, whose fields change with every Slurm release")
    for number, line in enumerate(lines, 1):
        if layout := _header(line):
            return layout, number
        if sum(word.lower() in _KNOWN for word in line.split()) >= 3 and "=" not in line:
            raise ExportError("has columns of a fixed width, in which sacct cuts values short")
    if layout := _assumed_layout(lines):
        return layout, 0
    raise ExportError("has no header line that names sacct's columns")


def read_rows(layout: Layout, lines: Iterable[tuple[int, str]]) -> Iterator[Row | BadRow]:
    """The rows in numbered lines that have no line ends. Blank lines and headers are left out.

    A line that is a row by itself is never taken for the rest of a name, so that a damaged row
    cannot swallow the next.
    """
    held: deque[tuple[int, str]] = deque()
    for number, line in lines:
        line = line.rstrip(layout.padding)
        if not line and not held:
            continue
        if held and number != held[-1][0] + 1:
            yield from _give_up(layout, held, keep=0)
        if cells := split_row(layout, line):
            yield from _give_up(layout, held, keep=0)
            yield Row(number, cells)
            continue
        held.append((number, line))
        if layout.delimiter in line and (joined := _joined(layout, held)):
            count, cells = joined
            yield from _give_up(layout, held, keep=count)
            yield Row(held[0][0], cells)
            held.clear()
        yield from _give_up(layout, held, keep=MAX_ROW_LINES)
    yield from _give_up(layout, held, keep=0)


def split_row(layout: Layout, line: str) -> list[str] | None:
    """The cells of one line, or None if it is no whole row."""
    cells = line.split(layout.delimiter)
    if len(cells) == len(layout.columns):
        cells = [
            _unquoted(layout, column, cell.strip())
            for column, cell in zip(layout.columns, cells, strict=True)
        ]
        if _names_a_job(layout, cells):
            return cells
    return _mended(layout, line)


def fits(column: str, cell: str) -> bool:
    """Whether sacct could have printed `cell` in this column."""
    cell = cell.strip()
    if column in _FREE_TEXT or cell in PLACEHOLDERS:
        return True
    if column in _SHAPES:
        return bool(_SHAPES[column].fullmatch(cell))
    return bool(column) and "\n" not in cell


def _header(line: str) -> Layout | None:
    gaps = Counter(gap.strip(" ") for gap in re.findall(r"[^\w\"'\ufeff]+", line))
    del gaps[""]
    if not gaps or "=" in line:
        return None
    delimiter = gaps.most_common(1)[0][0]
    padding = line[-1] if line[-1] in ",;\t" and line[-1] not in delimiter else ""
    cells = line.rstrip(padding).split(delimiter)
    names = [cell.strip().strip("\"'\ufeff").strip() for cell in cells]
    columns = tuple(_KNOWN.get(re.sub(r"[\s_]", "", name).lower(), name) for name in names)
    known = sum(column.lower() in _KNOWN for column in columns)
    if known < 2 or (known * 2 < len(columns) and not {"JobID", "JobIDRaw"} & set(columns)):
        return None
    quoted = any(re.fullmatch(r'\s*".*"\s*', cell) for cell in cells)
    return Layout(columns=columns, delimiter=delimiter, quoted=quoted, padding=padding)


def _assumed_layout(lines: Sequence[str]) -> Layout | None:
    for delimiter in "|\t;":
        for columns in ((*names, *end) for names in _UNNAMED for end in ((), ("",))):
            split = [line.split(delimiter) for line in lines if line.strip()]
            whole = [cells for cells in split if len(cells) == len(columns)]
            if (
                len(whole) * 2 > len(split)
                and all(all(map(fits, columns, cells)) for cells in whole)
                # Shapes cannot tell a name from a partition, but a step has only the name.
                and not any("." in cells[0] and cells[2] for cells in whole)
            ):
                return Layout(columns=columns, delimiter=delimiter)
    return None


def _unquoted(layout: Layout, column: str, cell: str) -> str:
    """A name keeps its quotes unless a spreadsheet had a reason to add them."""
    if not re.fullmatch(r'"(?:[^"]|"")*+"', cell):
        return cell
    inner = cell[1:-1].replace('""', '"')
    needed = layout.delimiter != "|" and any(mark in inner for mark in ',;"\t\n')
    return inner.strip() if layout.quoted or needed or column not in _FREE_TEXT else cell


def _names_a_job(layout: Layout, cells: list[str]) -> bool:
    return all(
        _SHAPES[column].fullmatch(cells[layout.columns.index(column)])
        for column in (layout.id_column, "State")
        if column in layout.columns
    )


def _joined(layout: Layout, held: deque[tuple[int, str]]) -> tuple[int, list[str]] | None:
    """How few of the last lines make a row, and its cells."""
    id_first = layout.columns[0] == layout.id_column
    text = held[-1][1]
    for count in range(2, len(held) + 1):
        # Two rows that each lack a cell would otherwise pass for one with a long name.
        first_cell, more, _ = text.partition(layout.delimiter)
        if id_first and more and _SHAPES["JobID"].fullmatch(first_cell):
            return None
        text = f"{held[-count][1]}\n{text}"
        if text.count(layout.delimiter) > 3 * len(layout.columns) + 20:
            return None
        if cells := _mended(layout, text):
            return count, cells
    return None


def _mended(layout: Layout, text: str) -> list[str] | None:
    """The cells of a row in which some cell is quoted, or holds the delimiter or a newline."""
    width = len(layout.columns)
    if text.count(layout.delimiter) > _MAX_ROW_CELLS:
        return None
    if '"' in text and (cells := _as_csv(text, layout.delimiter)):
        if len(cells) == width and _names_a_job(layout, cells):
            return cells
        if len(cells) == 1 and text.startswith('"'):
            text = cells[0]
    pieces = text.split(layout.delimiter)
    readings = [pieces]
    if len(pieces) > width and not "".join(pieces[width:]).strip():
        readings.append(pieces[:width])
    if not any(layout.columns[len(pieces) :]) and len(pieces) < width:
        readings.append(pieces + [""] * (width - len(pieces)))
    for reading in readings:
        if (cells := _regrouped(layout, reading)) and _names_a_job(layout, cells):
            return cells
    return None


def _as_csv(text: str, delimiter: str) -> list[str] | None:
    try:
        reader = csv.reader([text], delimiter=delimiter, strict=True, skipinitialspace=True)
        return [cell.strip() for cell in next(reader)]
    except (csv.Error, TypeError, ValueError):
        return None


def _regrouped(layout: Layout, pieces: list[str]) -> list[str] | None:
    """Give surplus pieces to the columns that can hold a delimiter, so that every cell fits."""
    columns, delimiter = layout.columns, layout.delimiter
    elastic = _FREE_TEXT + (_LISTS if delimiter == "," else ())

    @functools.cache
    def rest(index: int, start: int) -> tuple[str, ...] | None:
        if index == len(columns):
            return () if start == len(pieces) else None
        last = len(pieces) - (len(columns) - index - 1)
        ends = range(last, start, -1) if columns[index] in elastic else (start + 1,)
        for end in ends:
            if (others := rest(index + 1, end)) is not None:
                cell = delimiter.join(pieces[start:end])
                if fits(columns[index], cell) and not _two_lists(columns[index], cell):
                    return (cell.strip(), *others)
        return None

    cells = rest(0, 0) if len(columns) <= min(len(pieces), 200) else None
    return list(cells) if cells else None


def _two_lists(column: str, cell: str) -> bool:
    """Whether `cell` runs on into the next list of resources, which `--delimiter=,` allows."""
    if not column.endswith("TRES"):
        return False
    names = [item.partition("=")[0] for item in cell.split(",")]
    return len(set(names)) < len(names)


def _give_up(layout: Layout, held: deque[tuple[int, str]], *, keep: int) -> Iterator[BadRow]:
    while len(held) > keep:
        number, line = held.popleft()
        if not line.replace(layout.delimiter, "").replace('"', "").strip():
            continue
        if (header := _header(line)) and header.columns == layout.columns:
            continue
        if header:
            raise ExportError(f"has a second header, with other columns, in line {number}")
        yield BadRow(number, line, _complaint(layout, line))


def _complaint(layout: Layout, line: str) -> str:
    cells = _as_csv(line, layout.delimiter) or line.split(layout.delimiter)
    if len(cells) == len(layout.columns):
        for column, cell in zip(layout.columns, cells, strict=True):
            if column in (layout.id_column, "State") and not _SHAPES[column].fullmatch(cell):
                return f"{column} is {cell[:60]!r}"
    return f"{len(cells)} of {len(layout.columns)} columns"

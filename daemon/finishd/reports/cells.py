"""Turn blocks of lines into columns of text, and columns of text into values.

Polars takes the usual spelling of a value. Each other spelling goes once to a Python function.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, tzinfo

import polars as pl

from finishd.errors import InputError
from finishd.reports.remarks import Remarks
from finishd_parsers.times import parse_time

TEXT = pl.col("text")
"""The column on which the `usual` expression of `Cells.convert` works."""

FIRST_EPOCH_S = 10**8
"""A smaller number is no date: this one is in 1973."""

_USUAL_TIMES = ("%Y-%m-%dT%H:%M:%S", "%Y/%m/%d %H:%M:%S%.f")
_TIME = re.compile(
    r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})[T, ]+(\d\d?):(\d\d)(?::(\d\d))?(?:[.,]\d+)?"
    r" ?([AP]M)? ?(Z|UTC|[+-]\d\d:?\d\d)?",
    re.ASCII | re.IGNORECASE,
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED_MONTH = re.compile(
    rf"(?:(\d\d?)[ .-]+)?({'|'.join(_MONTHS)})[a-z]*[ .-]+(?(1)|(\d\d?),? )(\d{{2,4}})\b",
    re.ASCII | re.IGNORECASE,
)
_CTIME = re.compile(r"[A-Za-z]{3} ([A-Za-z]{3}) +(\d\d?) ([\d:]{8})( UTC)? (\d{4})", re.ASCII)
# A spreadsheet counts days from 30 December 1899.
_SERIAL = re.compile(r"[3-7][0-9]{4}(?:[.,][0-9]+)?")
_SERIAL_OF_1970 = 25569
_YEAR_LAST = r"^\s*(\d\d?)[-/](\d\d?)[-/]\d"


def split_block(
    block: bytes, first_line: int, delimiter: str, width: int, wanted: Mapping[str, int]
) -> pl.DataFrame:
    """One row a line: its number, the `wanted` cells, and whether it is `whole`, of `width` cells.

    Quotes mean nothing here.
    """
    if len(separator := delimiter.encode()) > 1:
        block, separator = block.replace(separator, b"\x1f"), b"\x1f"
    # Polars cannot tell an empty last cell from a missing one, so each line gets a mark behind it.
    marked = block.replace(b"\n", separator + b"\x1e\n")
    header = separator.join(b"%d" % index for index in range(width + 1))
    cells = pl.read_csv(
        header + b"\n" + marked,
        separator=separator.decode(),
        columns=[str(index) for index in (*wanted.values(), width)],
        quote_char=None,
        infer_schema=False,
        empty_string_is_null=False,
        truncate_ragged_lines=True,
    )
    return cells.select(
        line=pl.int_range(first_line, first_line + pl.len(), dtype=pl.UInt32),
        whole=pl.col(str(width)) == "\x1e",
        **{name: pl.col(str(index)) for name, index in wanted.items()},
    )


def numbered_lines(block: bytes, first_line: int, numbers: pl.Series) -> Iterator[tuple[int, str]]:
    lines = block.split(b"\n") if len(numbers) else []
    return ((number, lines[number - first_line].decode()) for number in numbers)


class Cells:
    """Columns of text from one file, with a column `line`. Cells that cannot be read are named."""

    def __init__(
        self, table: pl.DataFrame, file: str, remarks: Remarks, missing: frozenset[str]
    ) -> None:
        self._table, self._file, self._remarks, self._missing = table, file, remarks, missing
        self.unread_columns: set[str] = set()

    def text(self, column: str) -> pl.Series:
        """All null if the file lacks the column."""
        if column not in self._table.columns:
            return pl.repeat(None, len(self._table), dtype=pl.String, eager=True)
        return self._table[column]

    def convert(
        self,
        column: str,
        parse: Callable[[str], float | None],
        usual: pl.Expr | None = None,
        *,
        vital: bool = False,
    ) -> pl.Series:
        """Numbers, null where the value is missing or `parse` gives None.

        The caller drops the rows that lack a `vital` value, and the remarks say so.
        """
        text = self.text(column)
        if usual is None or column not in self._table.columns:
            usual = pl.repeat(None, pl.len(), dtype=pl.Float64)
        values = text.to_frame("text").select(usual.cast(pl.Float64)).to_series()
        spellings: list[str] = text.filter(values.is_null()).drop_nulls().unique().to_list()
        if not vital:
            spellings = [each for each in spellings if each.strip() not in self._missing]
        parsed = {each: parse(each.strip()) for each in spellings}
        if good := {each: float(value) for each, value in parsed.items() if value is not None}:
            others = text.replace_strict(good, default=None, return_dtype=pl.Float64)
            values = values.fill_null(others)
        if bad := [each for each, value in parsed.items() if value is None]:
            self.unread_columns.add(column)
            fate = "the row is left out" if vital else "taken as unknown"
            rows = self._table.filter(text.is_in(bad)).select("line", column)
            for line, cell in rows.iter_rows():
                reason = f"{column} is {cell[:60]!r}; {fate}"
                self._remarks.could_not_read(self._file, f"line {line}", reason)
        return values

    def times(
        self, column: str, zone: tzinfo, *, least_s: int = FIRST_EPOCH_S, vital: bool = False
    ) -> pl.Series:
        """Epoch seconds, from local times in `zone` or from numbers that are at least `least_s`."""
        text = self.text(column)
        number = TEXT.cast(pl.Float64, strict=False)
        # 1.79817E+09 is what a spreadsheet leaves of an epoch time.
        usual: pl.Expr = pl.when(
            number.is_between(least_s, 10**10), ~TEXT.str.contains(r"^\d(\.\d{0,8})?[eE]")
        ).then(number)
        for form in _USUAL_TIMES:
            local = text.str.to_datetime(form, strict=False, cache=False).dt.epoch("s")
            local = local.set(~local.is_between(FIRST_EPOCH_S, 10**10), None)
            if local.count():
                usual = pl.lit(_from_local(local, zone))
                break
        day_first: list[bool] = []

        def parse(cell: str) -> float | None:
            if re.match(_YEAR_LAST, cell) and not day_first:
                day_first.append(self._day_first(column))
            return _other_time(cell, zone, least_s, day_first=all(day_first))

        return self.convert(column, parse, usual, vital=vital).floor().cast(pl.Int64)

    def has_serial_dates(self, column: str) -> bool:
        """Whether numbers such as 46085.375 are a spreadsheet's days, and not seconds.

        Both are possible, but seconds that begin only after hours, and step by less than one, are
        not likely.
        """
        text = self.text(column)
        if not text.head(1000).str.contains(_SERIAL.pattern).any():
            return False
        numbers = text.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
        numbers = numbers.drop_nulls().unique().sort()
        if numbers.is_empty() or not numbers.is_between(30_000, 80_000, "left").all():
            return False
        steps = numbers.diff().drop_nulls() if len(numbers) > 1 else (numbers % 1).replace(0, 1)
        if (steps < 0.9).any():
            self._remarks.note(f"Times such as {numbers[0]} are read as a spreadsheet's dates.")
            return True
        self._remarks.note(
            f"Times such as {numbers[0]} are read as seconds since the job began. If they are a "
            "spreadsheet's dates, save them as 2026-03-04 09:00:00."
        )
        return False

    def _day_first(self, column: str) -> bool:
        """Whether 03/04/2026 is in April, which only the file's other dates can tell."""
        dates = pl.concat(each for each in self._table if each.dtype == pl.String)
        parts = dates.str.extract_groups(_YEAR_LAST + r"+[ ,]+\d+:").struct.unnest().cast(pl.Int8)
        day_first, month_first = ((each > 12).any() for each in parts)
        if day_first == month_first and not parts["1"].equals(parts["2"]):
            dated = self._table.filter(pl.col(column).str.contains(_YEAR_LAST))
            line, cell = dated.select("line", column).row(0)
            raise InputError(
                f"{self._file}, line {line}: cannot tell the day from the month in {cell!r}; "
                "write dates as 2026-03-04, or give the file as it was before the spreadsheet"
            )
        return day_first


def _from_local(local: pl.Series, zone: tzinfo) -> pl.Series:
    # Polars knows zones only by name, and the host's own has none. Clocks change on the half hour.
    slots = local // 1800
    offsets = {}
    for slot in slots.drop_nulls().unique():
        offset = datetime.fromtimestamp(slot * 1800, UTC).replace(tzinfo=zone).utcoffset()
        offsets[slot] = int(offset.total_seconds()) if offset else 0
    return local - slots.replace_strict(offsets, default=None, return_dtype=pl.Int64)


def _other_time(cell: str, zone: tzinfo, least_s: int, *, day_first: bool) -> float | None:
    if least_s and _SERIAL.fullmatch(cell):
        local_s = round((float(cell.replace(",", ".")) - _SERIAL_OF_1970) * 86400)
        return datetime.fromtimestamp(local_s, UTC).replace(tzinfo=zone).timestamp()
    if match := _CTIME.fullmatch(cell):
        cell = match.expand(r"\2 \1 \5 \3\4")
    if match := _NAMED_MONTH.match(cell):
        number = _MONTHS.index(match[2].lower()) + 1
        cell = f"{match[1] or match[3]}.{number}.{match[4]}{cell[match.end() :]}"
    if match := re.fullmatch(r"(\d{1,3}(?:[, \xa0]\d{3})+|\d{1,19})(?:[.,]\d+)?", cell, re.ASCII):
        seconds = int(re.sub(r"\D", "", match[1]))
        # Collectors also write milli-, micro- and nanoseconds.
        while seconds >= 10**12:
            seconds //= 1000
        return seconds if least_s <= seconds <= 10**10 else None
    if not (match := _TIME.fullmatch(cell)):
        return None
    first, mark, second, third, hour, minute, sec, half, offset = match.groups(default="")
    year, month, day = first, second, third
    if len(first) < 4:
        year = third if len(third) == 4 else f"20{third}"
        month, day = (second, first) if day_first or mark == "." else (first, second)
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    offset = "Z" if offset.isalpha() else offset
    moment = parse_time(f"{year}-{month:0>2}-{day:0>2}T{hours:02}:{minute}:{sec:0>2}{offset}", zone)
    return moment.timestamp() if moment else None

"""The date and time that a logger puts in a line."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from finishd_parsers.times import MONTHS

_CLOCK = re.compile(r":([0-5]\d):([0-5]\d)(?:[.,](\d{1,6}))?", re.ASCII)
_DATE = re.compile(
    r"(?:(?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[ T_,]{1,2}"
    r"|(?P<us_month>\d\d)/(?P<us_day>\d\d)/(?P<us_year>\d{4}) "
    r"|(?P<name>[A-Z][a-z]{2})[ -]{1,2}(?P<named_day>\d\d?) "
    r"|\b(?:[IWEF]|[A-Z]{4,7} )(?P<bare_month>\d\d)-?(?P<bare_day>\d\d) )(?P<hour>\d\d)$",
    re.ASCII,
)
_WORD = re.compile(r"\w+")
_HEAD_CHARS = 160
_LEAP_YEAR = 2000


class Stamp(NamedTuple):
    """A reading of the writer's own clock, whose zone is unknown."""

    at: datetime
    has_year: bool
    style: str
    """The same for the lines of one logger. Two loggers may differ in their zones."""

    @property
    def seconds(self) -> float:
        return self.at.replace(tzinfo=UTC).timestamp()

    def seconds_until(self, later: datetime) -> float:
        """`later` has no zone either."""
        if self.has_year:
            return (later - self.at).total_seconds()
        return (later.replace(year=_LEAP_YEAR) - self.at).total_seconds()


def parse_stamp(line: str) -> Stamp | None:
    clock = _CLOCK.search(line, 0, _HEAD_CHARS)
    date = clock and _DATE.search(line, max(clock.start() - 16, 0), clock.start())
    if not clock or not date:
        return None
    year = date["year"] or date["us_year"]
    try:
        month = date["month"] or date["us_month"] or date["bare_month"]
        at = datetime(  # noqa: DTZ001
            int(year or _LEAP_YEAR),
            int(month) if month else MONTHS.index(date["name"]) + 1,
            int(date["day"] or date["us_day"] or date["named_day"] or date["bare_day"]),
            int(date["hour"]),
            int(clock[1]),
            int(clock[2]),
            int((clock[3] or "").ljust(6, "0")),
        )
    except ValueError:
        return None
    return Stamp(at, year is not None, _WORD.sub("0", line[date.start() : clock.end() + 1]))

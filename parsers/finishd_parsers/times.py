"""Times as schedulers write them. What is no time, or an absurd one, is None."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

_ISO = re.compile(
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,9})?"
    r"(?:Z|[+-][0-9]{2}:?[0-9]{2})?"
)
_YEARS = range(1970, 3000)
LAST_EPOCH = int(datetime(_YEARS.stop, 1, 1, tzinfo=UTC).timestamp())
# How far a log's clock may run ahead of its file's: a wrong zone, or a skewed file server.
_CLOCK_SLACK = timedelta(days=2)
_SHORTEST_REPEAT = timedelta(minutes=30)

OUT_OF_ORDER = timedelta(minutes=5)
"""How far back a log's times may step before that counts as the end of daylight time."""


def from_epoch(seconds: int) -> datetime | None:
    """The time in UTC. Schedulers write 0 for a time that never came."""
    return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < LAST_EPOCH else None


def parse_time(text: str, zone: tzinfo) -> datetime | None:
    """An ISO 8601 time, to the second. It is in `zone` unless it names its own.

    In the hour that the end of daylight time repeats, this is the first pass: see `to_utc`.
    """
    if not _ISO.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    if moment.year not in _YEARS:
        return None
    if moment.microsecond:
        moment = moment.replace(microsecond=0)
    # Several times as fast as `replace`.
    return datetime.combine(moment, moment.time(), moment.tzinfo or zone)


def to_utc(moment: datetime, not_before: datetime | None = None) -> datetime:
    """In a repeated hour, take the second pass if the first would be before `not_before`."""
    first = moment.astimezone(UTC)
    if not_before is None or first >= not_before:
        return first
    return max(first, moment.replace(fold=1).astimezone(UTC))


def to_utc_before(moment: datetime, later: datetime) -> datetime:
    """In a repeated hour, take the second pass unless that would be after `later`."""
    first = moment.astimezone(UTC)
    if later - first < _SHORTEST_REPEAT:
        return first
    second = moment.replace(fold=1).astimezone(UTC)
    return second if first < second <= later else first


def parse_yearless(
    month: int, day: int, clock: str, zone: tzinfo, written_at: datetime
) -> datetime | None:
    """The latest such time that is not after `written_at`, when its file was last written."""
    latest = written_at + _CLOCK_SLACK
    # Eight years can pass without a 29 February.
    for year in range(latest.year, latest.year - 9, -1):
        moment = parse_time(f"{year}-{month:02}-{day:02}T{clock}", zone)
        if moment is not None and moment <= latest:
            return moment
    return None

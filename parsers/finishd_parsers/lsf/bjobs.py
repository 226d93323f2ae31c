"""The output of `bjobs -json -o FIELDS`, which LSF 10.1 has."""

import re
from datetime import datetime, tzinfo

import msgspec

from finishd_parsers.text import decode
from finishd_parsers.times import MONTHS, parse_time, parse_yearless, to_utc

# `Dec 20 16:25 L`; with LSB_DISPLAY_YEAR, `Dec 20 16:25:03 2026 L`.
_TIME = re.compile(
    rf"({'|'.join(MONTHS)}) +([0-9]{{1,2}}) ([0-9]{{2}}:[0-9]{{2}})(?::([0-9]{{2}}))?"
    r"(?: ([0-9]{4}))?"
)


class _Answer(msgspec.Struct, rename="upper"):
    records: list[dict[str, str | int]] = []


def parse_bjobs(data: bytes) -> list[dict[str, str]]:
    """The jobs that were found, with field names in lower case. Raises ValueError."""
    # Lines such as `Cannot connect to LSF. Please wait ...` can come first.
    _, brace, rest = decode(data).partition("{")
    try:
        records = msgspec.json.decode(brace + rest, type=_Answer).records
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return [
        {name.lower(): str(value) for name, value in record.items()}
        for record in records
        if "ERROR" not in record
    ]


def parse_bjobs_time(text: str, zone: tzinfo, now: datetime) -> datetime | None:
    """In UTC, to the minute, which is all that bjobs gives by default.

    In an hour that the clock repeats, a local time would not equal its own stored copy.
    """
    if not (match := _TIME.match(text)):
        return None
    month, day, clock = MONTHS.index(match[1]) + 1, int(match[2]), f"{match[3]}:00"
    if match[5]:
        moment = parse_time(f"{match[5]}-{month:02}-{day:02}T{clock}", zone)
    else:
        moment = parse_yearless(month, day, clock, zone, now)
    return moment and to_utc(moment)


def parse_bjobs_second(text: str) -> str:
    """The two digits of a time's second; empty if bjobs did not give them."""
    match = _TIME.match(text)
    return match[4] or "" if match else ""

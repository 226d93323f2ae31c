"""NVIDIA's reports of GPU faults, from the kernel's lines in a syslog file.

A report counts only where the kernel's message begins, so a line that quotes one is none.
"""

import re
from datetime import datetime, tzinfo

import msgspec

from finishd_parsers.records import MAX_RECORD_BYTES
from finishd_parsers.times import MONTHS, parse_time, parse_yearless, to_utc_before

_LONGEST_LINE = 8192
_MONTHS = [each.encode() for each in MONTHS]
_BOM = rb"(?:\xef\xbb\xbf)?"
_HEADER = re.compile(
    _BOM + rb"(?:<(?P<priority>\d{1,3})>(?:1 )?)?"
    rb"(?:(?P<iso>\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?)"
    rb"|(?P<month>" + b"|".join(_MONTHS) + rb") {1,2}(?P<day>\d\d?) (?:(?P<year>\d{4}) )?"
    rb"(?P<clock>\d\d:\d\d:\d\d)(?:\.\d{1,9})?)"
    rb" (?:(?P<host>[A-Za-z0-9][\w.-]{0,252}) )?"
    # The kernel has no process id. The dashes are RFC 5424's empty fields.
    rb"kernel(?::? - - -|:) {1,2}" + _BOM + rb"(?:\[ *\d+\.\d+\] ?)?(?:\[ *[TC]\d+\] ?)?"
)
_FIRST_USER_PRIORITY = 8
# The kernel prints processes' names, which users choose. At 15 characters those are too short to
# imitate any of these.
_GPU = rb"(?:PCI:)?(?P<gpu>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
_XID = re.compile(rb"NVRM: Xid \(" + _GPU + rb"(?: [^()]{1,40})?\): (?P<xid>\d{1,3}),")
_FELL_OFF = re.compile(
    rb"NVRM: (?:GPU (?:at )?|The NVIDIA GPU )" + _GPU + rb".{0,120} fallen off the bus"
)
# The last line of a message of three, where the collector has split it.
_FELL_OFF_END = re.compile(rb" *NVRM: fallen off the bus and is not responding")
_FATAL = re.compile(rb" Fatal +XC\d+ +i\d+ +Link ")
_REMEDY = re.compile(rb"recovery action changed from 0x\w+ \([^()]*\) to 0x([0-9a-f]{1,8}) ")
_NOT_NAMES = ("localhost", "localhost.localdomain")


class GpuReport(msgspec.Struct, frozen=True, kw_only=True):
    """`xid` is None for a GPU that fell off the bus without one. `at` is in UTC."""

    at: datetime
    host: str | None
    gpu: str | None
    xid: int | None
    fatal: bool = False
    """Whether an NVLink's report calls itself so."""
    remedy: int | None = None
    """The driver's own, in an Xid 154."""
    text: str


def is_kernel_line(line: bytes) -> bool:
    return _header(line) is not None


def parse_syslog(
    data: bytes, zone: tzinfo, written_at: datetime, *, final: bool
) -> tuple[int, list[GpuReport]]:
    """How many bytes the whole lines at the start of `data` have, and the reports among them.

    `written_at` is the file's modification time, for stamps that lack a year.
    """
    end = data.rfind(b"\n") + 1
    if final or len(data) - end >= MAX_RECORD_BYTES:
        end = len(data)
    reports, stop = [], 0
    while (found := data.find(b"NVRM: ", stop, end)) >= 0:
        # A crash of the collector, or a truncation under it, leaves NULs before the next line.
        # After other text they begin no line, since a user may have logged them.
        start = data.rfind(b"\n", 0, found) + 1
        start = found - len(data[start:found].lstrip(b"\0"))
        if (stop := data.find(b"\n", found, end)) < 0:
            stop = end
        line = data[start : min(stop, start + _LONGEST_LINE)]
        if report := _report(line, zone, written_at):
            reports.append(report)
    return end, reports


def _header(line: bytes) -> re.Match[bytes] | None:
    header = _HEADER.match(line)
    return header if header and int(header["priority"] or 0) < _FIRST_USER_PRIORITY else None


def _report(line: bytes, zone: tzinfo, written_at: datetime) -> GpuReport | None:
    if (header := _header(line)) is None:
        return None
    message = line[header.end() :]
    found = _XID.match(message) or _FELL_OFF.match(message) or _FELL_OFF_END.match(message)
    if found is None or (at := _time(header, zone, written_at)) is None:
        return None
    fields, remedy = found.groupdict(), _REMEDY.search(message)
    host = header["host"].decode() if header["host"] else None
    return GpuReport(
        at=at,
        host=None if host in _NOT_NAMES else host,
        gpu=fields["gpu"].decode().lower() if "gpu" in fields else None,
        xid=int(fields["xid"]) if "xid" in fields else None,
        fatal=bool(_FATAL.search(message)),
        remedy=int(remedy[1], 16) if remedy else None,
        text=message[:300].decode(errors="replace").strip(),
    )


def _time(header: re.Match[bytes], zone: tzinfo, written_at: datetime) -> datetime | None:
    if header["iso"]:
        moment = parse_time(header["iso"].decode().replace(",", "."), zone)
    else:
        month, day = _MONTHS.index(header["month"]) + 1, int(header["day"])
        clock = header["clock"].decode()
        if year := header["year"]:
            moment = parse_time(f"{year.decode()}-{month:02}-{day:02}T{clock}", zone)
        else:
            moment = parse_yearless(month, day, clock, zone, written_at)
    return moment and to_utc_before(moment, written_at)

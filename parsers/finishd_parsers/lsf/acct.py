"""Cut lsb.acct into records.

A record is a line, unless a name or path holds a newline. Quotes inside a string are doubled, so
no text of a user's can look like the start of a record.
"""

import re

from finishd_parsers.framing import TOO_LONG, Parsed
from finishd_parsers.lsf.finish import JobFinish, parse_finish
from finishd_parsers.records import MAX_RECORD_BYTES
from finishd_parsers.text import decode

_FINISH = b'"JOB_FINISH" '
_START = re.compile(rb'"[A-Z][A-Z0-9_]{2,40}" +"[0-9.]{1,12}" +[0-9]')
# Where a writer died in mid-record, or the file has a hole, the next record is not at a line's
# start. It takes more to be sure then: a job may be named JOB_FINISH.
_FINISH_ANYWHERE = re.compile(rb'"JOB_FINISH" +"[0-9.]{1,12}"(?: +-?[0-9]{1,20}){9} ')
_LONGEST_ORDINARY = 8192
_CUT_SHORT = "the record is cut short"
_STRAY = "not an lsb.acct record"


def find_first_acct_record(head: bytes) -> int | None:
    """Where the first record starts, if any does."""
    match = _START.search(head)
    return match.start() if match else None


def parse_acct(data: bytes, *, final: bool) -> Parsed[JobFinish]:
    """The JOB_FINISH records at the start of `data`. Other types are passed over."""
    parsed: Parsed[JobFinish] = Parsed(data)
    glued = -1
    while (start := parsed.consumed) < len(data):
        end = data.find(b"\n", start, start + _LONGEST_ORDINARY) + 1
        if _is_ordinary(line := data[start:end]):
            _take(parsed, line, whole=True)
            continue
        if parsed.pass_blank_lines():
            continue
        if glued <= start:
            match = _FINISH_ANYWHERE.search(data, start + 1)
            glued = match.start() if match else len(data) + 1
        limit = min(glued, start + MAX_RECORD_BYTES)
        is_record = _START.match(data, start) is not None
        end = _record_end(data, start, limit) if is_record else data.find(b"\n", start, limit) + 1
        whole = end > 0
        if not whole:
            if limit > len(data) and not final:
                break
            end = min(limit, len(data))
        if not is_record:
            parsed.reject_stray(_STRAY, end)
        elif not whole and end - start == MAX_RECORD_BYTES:
            parsed.reject(TOO_LONG, end)
        elif not data.startswith(_FINISH, start):
            parsed.consumed = end
        elif whole or end == len(data):
            _take(parsed, data[start:end], whole=whole)
        else:
            parsed.reject(_CUT_SHORT, end)
    return parsed


def _is_ordinary(line: bytes) -> bool:
    """A quick test for one whole JOB_FINISH record, which nearly every line is."""
    return line.rfind(_FINISH) == 0 and line.count(b'"') % 2 == 0 and bool(_START.match(line))


def _record_end(data: bytes, start: int, limit: int) -> int:
    """After the first newline outside quotes or before another record; 0 if there is none."""
    quotes = 0
    while end := data.find(b"\n", start, limit) + 1:
        quotes += data.count(b'"', start, end)
        if quotes % 2 == 0 or _START.match(data, end):
            return end
        start = end
    return 0


def _take(parsed: Parsed[JobFinish], raw: bytes, *, whole: bool) -> None:
    end = parsed.consumed + len(raw)
    try:
        finish = parse_finish(decode(raw.rstrip()))
    except ValueError as error:
        parsed.reject(str(error), end)
        return
    if whole or (raw.count(b'"') % 2 == 0 and _has_all_we_use(finish)):
        parsed.accept(finish, end)
    else:
        parsed.reject(_CUT_SHORT, end)


def _has_all_we_use(finish: JobFinish) -> bool:
    """Tells a last line that an editor saved without its newline from one that is half written."""
    major, dot, _ = finish.version.partition(".")
    if not dot or major in ("4", "5"):
        return True
    return (finish.exit_info if major in ("6", "7", "8") else finish.run_time_s) is not None

"""The bodies of events in the text format."""

import re
from collections.abc import Callable

from finishd_parsers.condor.attributes import host_name, read_job_ad, read_submit_notes, to_number
from finishd_parsers.condor.event import Code, Event
from finishd_parsers.framing import clip

_SLOT_NAME = re.compile(r"\n[ \t]++SlotName: (\S+)")
_SLOT_SIZE = re.compile(r"\n[ \t]++(Cpus|(?i:Gpus)|Memory) = ([0-9]{1,12})\b")
_MEMORY_USAGE = re.compile(r"\n[ \t]++([0-9]{1,12}) ++- ++MemoryUsage")
_STATUS = re.compile(
    r"\n[ \t]*+\([01]\) (?:Normal termination \(return value (-?[0-9]{1,10})\)"
    r"|Abnormal termination \(signal ([0-9]{1,10})\)(\s++\(1\) Corefile)?)"
)
_REQUEUED = re.compile(r"[^\n]*+\n[ \t]*+\([01]\) Job terminated and was requeued")
_CODES = re.compile(r"Code (-?[0-9]{1,10}) Subcode (-?[0-9]{1,10})")
# What a 004 always says; any other line before its table is the reason.
_EVICTION_FIGURE = re.compile(r"\([01]\) |Usr [0-9]|[0-9.]++ ++- ")
_TABLE = re.compile(r"\n[ \t]*+Partitionable Resources ++(:[^\n]*+)")
# A label can have a unit or a remark, as in `Gpus (Average)`. Sites spell GPUs as they like.
_ROW = re.compile(r"\n[ \t]++(Cpus|(?i:Gpus)|Memory|Disk)(?: \([\w ]++\))? *+(:[^\n\"]*+)")
_CELL = re.compile(r"(?<= )[0-9.]++(?!\S)")
_ATTRIBUTE = re.compile(r"\n[ \t]*+(\w++) = ([^\n]*+)")
_ESCAPE = re.compile(r"\\([\\\"'nt]|[0-3][0-7]{2})")


def _execute(event: Event, body: str) -> None:
    slot = _SLOT_NAME.search(body)
    address = body.partition("\n")[0].partition("host: ")[2].strip()
    event.host = host_name(slot and slot[1], address)
    for name, value in _SLOT_SIZE.findall(body):
        if name == "Cpus":
            event.cpus = int(value)
        elif name == "Memory":
            event.memory_allocated_mb = int(value)
        else:
            event.gpus = int(value)


def _image_size(event: Event, body: str) -> None:
    if match := _MEMORY_USAGE.search(body):
        event.memory_used_mb = int(match[1])


def _terminated(event: Event, body: str) -> None:
    _read_status(event, body)
    _read_table(event, body)


def _evicted(event: Event, body: str) -> None:
    if _REQUEUED.match(body):
        event.requeued = True
        _read_status(event, body)
    first, *lines = (line.strip() for line in body[: _read_table(event, body)].split("\n"))
    if match := _CODES.search(first):
        event.reason_code, event.reason_subcode = int(match[1]), int(match[2])
    reason = " ".join(line for line in lines if line and not _EVICTION_FIGURE.match(line))
    event.reason = clip(reason.removeprefix("Reason: "))


def _reason_line(event: Event, body: str) -> None:
    event.reason = clip(body.partition("\n")[2].strip().partition("\n")[0].strip())


def _held(event: Event, body: str) -> None:
    lines = [line.strip() for line in body.strip().split("\n")[1:]]
    # The reason is a user's text and may look like the codes, which come last.
    if lines and (match := _CODES.fullmatch(lines[-1])):
        event.reason_code, event.reason_subcode = int(match[1]), int(match[2])
        del lines[-1]
    event.reason = clip(" ".join(lines))


def _job_ad(event: Event, body: str) -> None:
    read_job_ad(event, {name: _value(text.strip()) for name, text in _ATTRIBUTE.findall(body)})


def _value(text: str) -> object:
    if text.startswith('"'):
        return _ESCAPE.sub(_unescaped, text[1:-1]) if "\\" in text else text[1:-1]
    return text.lower() == "true" if text.lower() in ("true", "false") else to_number(text)


def _unescaped(match: re.Match[str]) -> str:
    escape = match[1]
    return chr(int(escape, 8)) if len(escape) == 3 else {"n": "\n", "t": "\t"}.get(escape, escape)


def _read_status(event: Event, body: str) -> None:
    if not (match := _STATUS.search(body)):
        return
    if match[1]:
        event.exit_code = int(match[1])
    else:
        event.signal, event.core_dumped = int(match[2]), bool(match[3])


def _read_table(event: Event, body: str) -> int:
    """Returns where the resource table starts, or the end if there is none."""
    if not (table := _TABLE.search(body)):
        return len(body)
    # Cells may be blank, and the others end under the end of their heading or before it.
    usage_end = table[1].find("Usage") + len("Usage")
    request_end = table[1].find("Request") + len("Request")
    for name, row in _ROW.findall(body, table.end()):
        used, requested, allocated = _cells(row, usage_end, request_end)
        if name == "Memory":
            event.memory_used_mb = to_number(used) if used else None
            event.memory_requested_mb = to_number(requested) if requested else None
            event.memory_allocated_mb = to_number(allocated) if allocated else None
        elif name == "Disk":
            event.disk_requested_kb = to_number(requested) if requested else None
        elif name == "Cpus":
            event.cpus = to_number(allocated or requested)
        else:
            event.gpus = to_number(allocated or requested)
    return table.start()


def _cells(row: str, usage_end: int, request_end: int) -> list[str]:
    words = row.split()
    if len(words) == 4 and words[3].isdecimal():
        return words[1:]
    cells = ["", "", ""]
    for cell in _CELL.finditer(row):
        column = (cell.start() >= usage_end) + (cell.start() >= request_end)
        cells[column] = cells[column] or cell[0]
    return cells


BODY_READERS: dict[int, Callable[[Event, str], None]] = {
    Code.SUBMIT: read_submit_notes,
    Code.EXECUTE: _execute,
    Code.EVICTED: _evicted,
    Code.TERMINATED: _terminated,
    Code.IMAGE_SIZE: _image_size,
    Code.SHADOW_EXCEPTION: _reason_line,
    Code.ABORTED: _reason_line,
    Code.RECONNECT_FAILED: _reason_line,
    Code.HELD: _held,
    Code.JOB_AD: _job_ad,
}
"""Each fills in an event from its text, which starts after the time and ends before the `...`."""

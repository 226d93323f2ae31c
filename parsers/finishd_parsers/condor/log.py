"""Cut a user log or the global event log into events.

Each job chooses its own format, so text, JSON and XML may alternate in one file.
"""

import re

from finishd_parsers.condor.attributes import event_from_attributes, json_attributes, xml_attributes
from finishd_parsers.condor.event import Code, Event
from finishd_parsers.condor.text import BODY_READERS
from finishd_parsers.framing import TOO_LONG, Parsed
from finishd_parsers.records import MAX_RECORD_BYTES
from finishd_parsers.text import decode

_HEADER_TEXT = (
    rb"([0-9]{3}) \((-?[0-9]{1,10})\.(-?[0-9]{1,10})\.-?[0-9]{1,10}\) "
    rb"([0-9/-]{5,10}[ T][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,9})?(?:Z|[+-][0-9:]{4,5})?)[ \r\n]"
)
_HEADER = re.compile(_HEADER_TEXT)
_START_TEXT = _HEADER_TEXT + rb'|\{(?:[ \t]{0,200}+\r?\n|")|<c>'
_START = re.compile(_START_TEXT)
# Group `end` is the event's own end. Any other match is the start of the next event.
_TEXT_END = re.compile(rb"\n(?:(?P<end>\.\.\.[ \t]*\r?(?:\n|\Z))|(?=" + _START_TEXT + rb"))")
_JSON_END = re.compile(rb"\n(?:(?P<end>\})|(?=" + _START_TEXT + rb"))")
_XML_END = re.compile(rb"(?P<end></c>[ \t]*\r?(?:\n|\Z))|\n(?=" + _START_TEXT + rb")")
_LINE_END = re.compile(rb"(?P<end>\n|\Z)")
_FILLER = re.compile(rb"\s*+(?:\.\.\.|[][,]|<\?xml [^\n]*+|<!DOCTYPE [^\n\[]*+|</?classads>)?\s*+")
_DETECT = re.compile(_HEADER_TEXT + rb'|"EventTypeNumber"')

# Where a writer died in mid-event, the next event does not start a line.
_GLUED_TEXT = re.compile(rb"\) [0-9/-]{5,10}[ T][0-9:]{8}")
_GLUED_JSON = re.compile(rb'\{\r?\n  "')
_XML_AD_TAG = re.compile(rb"<(/?)c>")
_TERMINATED = re.compile(rb"Job terminated\.\r?\n[ \t]+\([01]\) ")
_WITHOUT_USERS_TEXT = frozenset({1, 5, 6, 10, 11, 40})
_CUT_SHORT = "the event is cut short"


def find_first_event(head: bytes) -> int | None:
    """Where the first sign of an event is, if there is any."""
    match = _DETECT.search(head)
    return match.start() if match else None


def parse_events(data: bytes, *, final: bool) -> Parsed[Event]:
    """The whole events at the start of `data`."""
    parsed: Parsed[Event] = Parsed(data)
    while (start := parsed.consumed) < len(data):
        header = _HEADER.match(data, start)
        if not (closing := _TEXT_END if header else _closing(data, start)):
            if _skip(parsed, data, final):
                continue
            break
        limit = start + MAX_RECORD_BYTES
        found = closing.search(data, start, limit)
        end = found.end() if found else limit
        if end == limit <= len(data):
            parsed.reject(TOO_LONG, limit)
        elif not final and (not found or (end == len(data) and _may_grow(data, closing))):
            break
        elif not found or found["end"] is None:
            parsed.reject(_CUT_SHORT, min(end, len(data)))
        elif header:
            _take_text(parsed, data, header, found)
        else:
            _take_ad(parsed, data, end)
    return parsed


def _closing(data: bytes, start: int) -> re.Pattern[bytes] | None:
    """What ends the JSON or XML event at `start`, if one starts there."""
    if data.startswith(b"<c>", start):
        return _XML_END
    if data.startswith(b'{"', start):
        return _LINE_END
    return _JSON_END if _START.match(data, start) else None


def _may_grow(data: bytes, closing: re.Pattern[bytes]) -> bool:
    return closing is not _JSON_END and not data.endswith(b"\n")


def _skip(parsed: Parsed[Event], data: bytes, final: bool) -> bool:
    """Pass over a line, or its part before an event. False if that must wait for more data."""
    if parsed.pass_blank_lines():
        return True
    start = parsed.consumed
    limit = start + MAX_RECORD_BYTES
    end = data.find(b"\n", start, limit) + 1 or limit
    if end > len(data) and not final:
        return False
    following = _START.search(data, start + 1, end)
    end = following.start() if following else min(end, len(data))
    if _FILLER.fullmatch(data, start, end):
        parsed.consumed = end
    else:
        parsed.reject_stray("not an HTCondor event", end)
    return True


def _take_text(
    parsed: Parsed[Event], data: bytes, header: re.Match[bytes], closing: re.Match[bytes]
) -> None:
    code, body_start, body_end = int(header[1]), header.end(4), closing.start()
    if _GLUED_TEXT.search(data, body_start, body_end) and (
        glued_at := _glued_text(data, code, body_start, body_end)
    ):
        parsed.reject(_CUT_SHORT, glued_at)
        return
    event = Event(code=code, cluster=int(header[2]), proc=int(header[3]), time=header[4].decode())
    if read_body := BODY_READERS.get(code):
        read_body(event, decode(data[body_start:body_end]))
    _accept(parsed, event, closing.end())


def _glued_text(data: bytes, code: int, start: int, end: int) -> int | None:
    """The last header inside an event, unless it may be a user's reason or note."""
    headers = list(_HEADER.finditer(data, start, end))
    if headers and (code in _WITHOUT_USERS_TEXT or _TERMINATED.match(data, headers[-1].end())):
        return headers[-1].start()
    return None


def _take_ad(parsed: Parsed[Event], data: bytes, end: int) -> None:
    start = parsed.consumed
    is_xml = data.startswith(b"<", start)
    read = xml_attributes if is_xml else json_attributes
    try:
        event = event_from_attributes(read(decode(data[start:end])))
    except ValueError as error:
        glued_at = (_glued_xml if is_xml else _glued_json)(data, start + 1, end)
        parsed.reject(str(error), glued_at or end)
    else:
        _accept(parsed, event, end)


def _glued_json(data: bytes, start: int, end: int) -> int | None:
    return max((match.start() for match in _GLUED_JSON.finditer(data, start, end)), default=None)


def _glued_xml(data: bytes, start: int, end: int) -> int | None:
    """The opening tag that goes with the last closing one."""
    opened: list[int] = []
    match = None
    for tag in _XML_AD_TAG.finditer(data, start, end):
        if tag[1]:
            match = opened.pop() if opened else None
        else:
            opened.append(tag.start())
    return match


def _accept(parsed: Parsed[Event], event: Event, end: int) -> None:
    if event.code == Code.TERMINATED and event.exit_code is None and event.signal is None:
        parsed.reject("the termination has no exit status", end)
    else:
        event.offset, event.end = parsed.consumed, end
        parsed.accept(event, end)

"""The records of Slurm's jobcomp/filetxt plugin.

Nothing is escaped, so a name or folder may hold newlines, `Key=` or what looks like another
record. A record therefore runs from its fixed head to its fixed last fields, whatever lies between.
"""

import re

import msgspec

from finishd_parsers.framing import TOO_LONG, Parsed
from finishd_parsers.records import MAX_RECORD_BYTES
from finishd_parsers.text import decode

CUT_BYTES = 1023
"""Before 24.05.2 a longer record loses the rest, newline included."""
# Slurm allows a name 1,024 bytes and a path 4,096.
_LOOK_AHEAD_BYTES = 8192

_HEAD_TEXT = (
    r"JobId=([0-9]{1,10}) UserId=([^\n=]{0,256}?)\(([0-9]{1,10})\)"
    r" GroupId=[^\n=]{0,256}?\([0-9]{1,10}\) Name="
)
_HEAD = re.compile(_HEAD_TEXT.encode())
_DECODED_HEAD = re.compile(_HEAD_TEXT)
_PAST_NAME = re.compile(rb" JobState=[A-Z_]{1,32} Partition=")
_REST_OF_NAME = re.compile(rb"([^=]{0,1024}) JobState=")
_END = re.compile(
    rb" SubmitTime=\S{1,32} EligibleTime=\S{1,32}(?: (?:Array|Het|Pack)[A-Za-z]+=[0-9]{1,10}){0,4}"
    rb" DerivedExitCode=\S{1,16} ExitCode=[0-9]{1,5}:[0-9]{1,5}[ \t]*+(?:\r?\n|(?P<open>\Z))"
)
_MIDDLE = re.compile(
    r" JobState=([A-Z_]{1,32}) Partition=(\S{0,4096}+) TimeLimit=(\S{1,32})"
    r" StartTime=(\S{1,32}) EndTime=(\S{1,32}) "
)
_ALLOCATION = re.compile(r"NodeList=(\S*+) (?:NodeCnt=[0-9]++ ProcCnt=([0-9]++) (?:WorkDir=)?)?")
_LATER_KEY = re.compile(
    r" (Tres|Account|QOS|WcKey|Cluster|SubmitTime|EligibleTime|ArrayJobId|ArrayTaskId"
    r"|HetJobId|HetJobOffset|PackJobId|PackJobOffset|DerivedExitCode|ExitCode)="
)
_STRAY = "not a jobcomp record"


class Completion(msgspec.Struct, frozen=True, kw_only=True):
    """Values as written. A record that was `cut` lacks its later ones, which are then empty."""

    offset: int = 0
    end: int = 0
    """Where the record lies in the data."""
    job_id: int
    user: str
    uid: int
    name: str
    state: str
    partition: str
    time_limit: str
    start_time: str
    end_time: str
    node_list: str
    proc_count: str
    workdir: str
    tres: str
    account: str
    qos: str
    cluster: str
    submit_time: str
    array_job_id: str
    array_task_id: str
    het_job_id: str
    het_job_offset: str
    derived_exit_code: str
    exit_code: str
    cut: bool = False


def find_first_completion(head: bytes) -> int | None:
    """Where the first record starts, if any does."""
    match = _HEAD.search(head)
    return match.start() if match else None


def parse_jobcomp(data: bytes, *, final: bool) -> Parsed[Completion]:
    """The records at the start of `data`. One that Slurm cut is known by the start of the next."""
    parsed: Parsed[Completion] = Parsed(data)
    end = -1
    while (start := parsed.consumed) < len(data):
        if end <= start:
            end = _next_end(data, start, final)
        head = _HEAD.match(data, start)
        if not (
            _take_record(parsed, data, head, end, final) if head else _skip(parsed, data, final)
        ):
            break
    return parsed


def _next_end(data: bytes, start: int, final: bool) -> int:
    """Past the data, if no record ends in it."""
    match = _END.search(data, start)
    return match.end() if match and (final or match["open"] is None) else len(data) + 1


def _skip(parsed: Parsed[Completion], data: bytes, final: bool) -> bool:
    """Pass over a line, or its part before a record. False if that must wait for more data."""
    if parsed.pass_blank_lines():
        return True
    start = parsed.consumed
    limit = start + MAX_RECORD_BYTES
    head = _HEAD.search(data, start, line_end := data.find(b"\n", start, limit) + 1 or limit)
    if not head and line_end > len(data) and not final:
        return False
    parsed.reject_stray(_STRAY, head.start() if head else min(line_end, len(data)))
    return True


def _take_record(
    parsed: Parsed[Completion], data: bytes, head: re.Match[bytes], end: int, final: bool
) -> bool:
    """Take the record that starts with `head`. False if that must wait for more data."""
    start = head.start()
    cut_at, limit = start + CUT_BYTES, start + MAX_RECORD_BYTES
    if end > cut_at and (_HEAD.match(data, cut_at) or (final and cut_at == len(data))):
        _parse(parsed, data, cut_at, cut=True)
    elif torn_at := _torn_at(data, head, min(end, limit)):
        # Unless Slurm cut it, and the next head lies inside its last bytes.
        if end > len(data) and len(data) < cut_at + _LOOK_AHEAD_BYTES and not final:
            return False
        parsed.reject("the record is cut short", torn_at)
    elif end <= min(len(data), limit):
        _parse(parsed, data, _true_end(data, head, end), cut=False)
    elif limit <= len(data):
        following = _HEAD.search(data, head.end(), limit)
        parsed.reject(TOO_LONG, following.start() if following else limit)
    elif final:
        parsed.reject("the record is cut short", len(data))
    else:
        return False
    return True


def _torn_at(data: bytes, head: re.Match[bytes], end: int) -> int | None:
    """Where another record starts in mid-word or after this one's name, as after a full disk."""
    if not (nested := _HEAD.search(data, head.end(), end)):
        return None
    if data[nested.start() - 1 : nested.start()].isalnum():
        return nested.start()
    past_name = _PAST_NAME.search(data, head.end(), end)
    following = past_name and _HEAD.search(data, past_name.end(), end)
    return following.start() if following else None


def _true_end(data: bytes, head: re.Match[bytes], end: int) -> int:
    """If the rest of a name and of a record follows, what looked like an end was in the name.

    This never waits for more data, or any record might be held up: Slurm writes each at once.
    """
    rest = _REST_OF_NAME.match(data, end)
    # Unless the name imitates a whole record, it is likelier that the next record lost its head.
    if not rest or (rest[1] and not _HEAD.search(data, head.end(), end)):
        return end
    later = _END.search(data, end, end + _LOOK_AHEAD_BYTES)
    if later and later["open"] is None and not _HEAD.search(data, end, later.start()):
        return later.end()
    return end


def _parse(parsed: Parsed[Completion], data: bytes, end: int, *, cut: bool) -> None:
    text = decode(data[parsed.consumed : end])
    # The last value of a cut record may have lost characters.
    text = text[: text.rfind(" ") + 1] if cut else text.rstrip()
    head = _DECODED_HEAD.match(text)
    middles = list(_MIDDLE.finditer(text))
    if not head or not middles:
        reason = "Slurm cut the record before its state" if cut else "the record has no state"
        parsed.reject(reason, end)
        return
    middle = middles[-1]  # Any other is part of the name.
    allocation = _ALLOCATION.match(text, middle.end())
    workdir, found, rest = text[(allocation or middle).end() :].rpartition(" ReservationName=")
    pieces = _LATER_KEY.split(rest.rstrip()) if found else []
    later = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    completion = Completion(
        offset=parsed.consumed,
        end=end,
        job_id=int(head[1]),
        user=head[2],
        uid=int(head[3]),
        name=text[head.end() : middle.start()],
        state=middle[1],
        partition=middle[2],
        time_limit=middle[3],
        start_time=middle[4],
        end_time=middle[5],
        node_list=allocation[1] if allocation else "",
        proc_count=(allocation and allocation[2]) or "",
        workdir=workdir,
        tres=later.get("Tres", ""),
        account=later.get("Account", ""),
        qos=later.get("QOS", ""),
        cluster=later.get("Cluster", ""),
        submit_time=later.get("SubmitTime", ""),
        array_job_id=later.get("ArrayJobId", ""),
        array_task_id=later.get("ArrayTaskId", ""),
        het_job_id=later.get("HetJobId") or later.get("PackJobId", ""),
        het_job_offset=later.get("HetJobOffset") or later.get("PackJobOffset", ""),
        derived_exit_code=later.get("DerivedExitCode", ""),
        exit_code=later.get("ExitCode", ""),
        cut=cut,
    )
    parsed.accept(completion, end)

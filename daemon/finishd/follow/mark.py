"""How far one file has been read, and how to know that file again under any name or inode."""

import hashlib
import re

import msgspec

from finishd.follow.holes import Hole, blanked
from finishd.follow.opened import OpenLog, Signature

SAMPLE_BYTES = 1024

# HTCondor rewrites the first event of its global log when it rotates it, all but this part.
_CONDOR_HEADER = re.compile(rb"Global JobLog: .*?( id=\S+ sequence=\d+ )")


class Mark(msgspec.Struct, frozen=True, kw_only=True):
    """A file is known by its first bytes and by the bytes just before `offset`."""

    offset: int = 0
    head: str = ""
    tail: str = ""
    complete: bool = False
    """It was read to its end as an archive, so nothing is lost when it is deleted."""
    files: tuple[Signature, ...] = ()
    """Files that are known to end at `offset`, and need not be opened again."""
    holes: tuple[Hole, ...] = ()
    """What was passed over. Whatever appears there later does not make it another file."""
    blind: bool = False
    """Both samples were all NULs, so the file is known only as long as they stay so."""


def mark_at(file: OpenLog, offset: int, holes: tuple[Hole, ...] = ()) -> Mark:
    start = file.read(0, SAMPLE_BYTES)
    before = file.read(tail_start(offset), offset - tail_start(offset))
    return mark_of(start, before, offset, holes)


def mark_of(start: bytes, before: bytes, offset: int, holes: tuple[Hole, ...]) -> Mark:
    """The mark at `offset`, from the file's first bytes and those from `tail_start(offset)` on."""
    hidden = blanked(start, 0, holes), blanked(before, tail_start(offset), holes)
    blind = bool(holes) and not any(hidden[0][:offset] + hidden[1])
    if not blind:
        start, before = hidden
    head, tail = head_of(start, offset), tail_of(start, before, offset)
    return Mark(offset=offset, head=head, tail=tail, holes=holes, blind=blind)


def continues(file: OpenLog, start: bytes, mark: Mark) -> bool:
    """Whether `file`, whose first bytes are `start`, holds what was read up to the mark."""
    if not mark.offset or head_of(_as_marked(start, 0, mark), mark.offset) != mark.head:
        return False
    first = tail_start(mark.offset)
    return fits(mark, start, file.read(first, mark.offset - first))


def fits(mark: Mark, start: bytes, before: bytes) -> bool:
    """Whether `before` is what lay just before the mark."""
    before = _as_marked(before, tail_start(mark.offset), mark)
    return tail_of(_as_marked(start, 0, mark), before, mark.offset) == mark.tail


def _as_marked(sample: bytes, offset: int, mark: Mark) -> bytes:
    return sample if mark.blind else blanked(sample, offset, mark.holes)


def falls_short(file: OpenLog, start: bytes, mark: Mark) -> bool:
    """Whether `file` begins like the marked one but ends before the mark, as a copy under way."""
    alike = not mark.blind and head_of(start, mark.offset) == mark.head
    return alike and not file.read(max(0, mark.offset - 1), 1)


def tail_start(offset: int) -> int:
    return max(0, offset - SAMPLE_BYTES)


def head_of(start: bytes, offset: int) -> str:
    """The `head` of a mark at `offset` in a file whose first `SAMPLE_BYTES` are `start`."""
    header = _CONDOR_HEADER.search(start)
    return _digest(header[1] if header else start[:offset])


def tail_of(start: bytes, before: bytes, offset: int) -> str:
    """The `tail` of such a mark; `before` is what lies from `tail_start(offset)` to `offset`."""
    if _CONDOR_HEADER.search(start):
        rewritable = max(0, SAMPLE_BYTES - tail_start(offset))
        before = bytes(len(before[:rewritable])) + before[rewritable:]
    return _digest(before)


def _digest(sample: bytes) -> str:
    return hashlib.blake2b(sample, digest_size=12).hexdigest()

"""File names in, endings out: for the commands that read logs once and keep no state."""

import io
import os
import re
import stat
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import chain
from pathlib import Path
from typing import TypeVar

import msgspec

from finishd.errors import InputError, either
from finishd.files.unpack import (
    MAGIC_BYTES,
    DamagedError,
    ExpandsTooFarError,
    Packing,
    Unpacker,
    packing_of,
)
from finishd.model.ending import Ending, Scheduler
from finishd.schedulers import SCHEDULERS, detect_scheduler, make_reader
from finishd.schedulers.base import Traits
from finishd.schedulers.jobs import as_jobs_of
from finishd.schedulers.namesakes import set_apart, traits_of
from finishd_parsers.records import (
    HOLE,
    MAX_EXPANSION,
    MAX_RECORD_BYTES,
    Malformed,
)
from finishd_parsers.text import narrowed
from finishd_parsers.times import from_epoch

MAX_REMEMBERED = 200_000
"""How many attempts are known again, and how many unfinished jobs are kept track of."""

_CHUNK_BYTES = 2**18
_HOLE = re.compile(re.escape(HOLE) + b"+")

Value = TypeVar("Value")

OnMalformed = Callable[[str, Malformed], None]
"""Gets the file's name, and a record whose offset counts from the start of the unpacked file."""


@dataclass(frozen=True, kw_only=True)
class LogBytes:
    chunks: Iterator[bytes]
    written_at: datetime
    uid: int


def read_endings(
    names: Iterable[str | Path],
    *,
    zone: tzinfo,
    cluster: str | None = None,
    on_malformed: OnMalformed,
    on_unreadable: Callable[[InputError], None] | None = None,
    for_triage: bool = False,
) -> Iterator[Ending]:
    """The endings in these logs of any scheduler, in order and once an attempt.

    A name may be `-` or a packed file. Give rotated files oldest first: what one says of a job is
    used in the next. A file that cannot be read raises InputError, unless `on_unreadable` takes it.
    `for_triage` says that jobs' output will be opened, which root does with their users' rights.
    """
    wary = for_triage and os.geteuid() == 0
    notes: _NotesByAuthor = defaultdict(_Recent)
    seen: _Recent[tuple[int, Traits]] = _Recent()
    for this_file, name in enumerate(map(str, names)):
        try:
            for ending in _read_file(name, notes, zone, cluster, on_malformed, wary):
                if ending.attempt_id in seen:
                    ending = set_apart(ending, lambda id_: seen[id_][1] if id_ in seen else None)
                earlier = seen.get(ending.attempt_id)
                each_stands = not SCHEDULERS[ending.scheduler].repeats_records
                if not earlier or (earlier[0] == this_file and each_stands):
                    seen[ending.attempt_id] = this_file, traits_of(ending)
                    yield ending
        except InputError as error:
            if on_unreadable is None:
                raise
            on_unreadable(error)
    for (scheduler, author), remembered in notes.items():
        last = make_reader(scheduler, cluster=cluster, zone=zone).finish(remembered)
        yield from (ending for ending in as_jobs_of(author, last) if ending.attempt_id not in seen)


def describe(name: str, record: Malformed) -> str:
    """A line for the user about a malformed record."""
    return f"{name}: byte {record.offset}: {record.reason}"


class _Recent(OrderedDict[str, Value]):
    """Drops the entry written longest ago, so that memory stays bounded."""

    def __setitem__(self, key: str, value: Value, /) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > MAX_REMEMBERED:
            self.popitem(last=False)


_NotesByAuthor = defaultdict[tuple[Scheduler, str | None], _Recent[bytes]]


def _read_file(
    name: str,
    notes: _NotesByAuthor,
    zone: tzinfo,
    cluster: str | None,
    on_malformed: OnMalformed,
    wary: bool,
) -> Iterator[Ending]:
    with open_log(name) as log:
        scheduler, rest = _detect(name, log.chunks)
        if scheduler is None:
            return
        reader = make_reader(scheduler, cluster=cluster, zone=zone)
        author = SCHEDULERS[scheduler].ordinary_author(log.uid) if wary else None
        offset = 0
        pieces, rest = _apart_at_holes(chain([rest], log.chunks)), b""
        for piece, final in pieces:
            rest += piece
            batch = reader.read(
                rest, notes[scheduler, author], written_at=log.written_at, final=final
            )
            for record in batch.malformed:
                on_malformed(name, msgspec.structs.replace(record, offset=offset + record.offset))
            yield from as_jobs_of(author, batch.endings)
            offset, rest = offset + batch.consumed, rest[batch.consumed :]


def _apart_at_holes(chunks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Pieces, and whether each is final: a record before a hole must not go on behind it."""
    edge = b""
    for chunk in chunks:
        start, data = len(edge), edge + chunk
        for hole in _HOLE.finditer(data) if b"\0" in data else ():
            if hole.end() < len(data):
                yield data[start : hole.end()], True
                start = hole.end()
        yield data[start:], False
        edge = data[-len(HOLE) :]
    yield b"", True


def _detect(name: str, chunks: Iterator[bytes]) -> tuple[Scheduler | None, bytes]:
    """The file's scheduler, or None if it is empty, and the bytes that were read to find out."""
    head = b""
    for chunk in chunks:
        head += chunk
        if scheduler := detect_scheduler(head[-len(chunk) - 4096 :]):
            return scheduler, head
        if len(head) > 2 * MAX_RECORD_BYTES:
            break
    if not head.decode("utf-8-sig", "replace").strip():
        return None, b""
    raise InputError(
        f"{name} is not {either(plugin.log_title for plugin in SCHEDULERS.values())} "
        "(for a job's output use `finishd analyze`, for an sacct export `finishd report sacct`)"
    )


@contextmanager
def open_log(name: str) -> Iterator[LogBytes]:
    """A file's bytes, unpacked and narrowed. Opening it and reading it raise InputError."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(_open(name))
            status = os.fstat(file.fileno())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
        now = datetime.now(UTC)
        is_file = stat.S_ISREG(status.st_mode)
        written_at = (is_file and from_epoch(int(status.st_mtime))) or now
        yield LogBytes(chunks=_chunks(name, file), written_at=written_at, uid=status.st_uid)


def _open(name: str) -> io.BufferedReader:
    return os.fdopen(os.dup(0), "rb") if name == "-" else Path(name).open("rb")


def _chunks(name: str, file: io.BufferedReader) -> Iterator[bytes]:
    try:
        # read1, so that the lines of `tail -f` come through as they are written.
        first = file.read(MAGIC_BYTES) + file.read1(_CHUNK_BYTES)
        chunks: Iterator[bytes] = chain([first], iter(lambda: file.read1(_CHUNK_BYTES), b""))
        if packing := packing_of(first):
            chunks = _unpacked(name, packing, chunks)
        yield from narrowed(chunks)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None


def _unpacked(name: str, packing: Packing, chunks: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from Unpacker(packing, chunks).warily()
    except DamagedError as error:
        raise InputError(f"{name} is a damaged {packing.name} file: {error}") from None
    except ExpandsTooFarError:
        raise InputError(
            f"{name} unpacks to more than {MAX_EXPANSION} times its size; "
            f"if it really is a log, unpack it with {packing.command} first"
        ) from None

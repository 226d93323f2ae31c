"""A reader process for users' own event logs. It reads the store, and the daemon writes it."""

import os
import resource
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from finishd.config.zone import find_zone
from finishd.files.child import serve
from finishd.files.names import path_text
from finishd.follow.log import FollowedLog
from finishd.follow.mark import Mark
from finishd.schedulers import make_reader
from finishd.stages.ingest.chunks import ChunkReader
from finishd.stages.ingest.problems import cannot_read
from finishd.stages.ingest.user_logs.wire import (
    Change,
    Gap,
    Marked,
    Request,
    Setup,
    Turn,
    Withdrawn,
)
from finishd.store import positions
from finishd.store.database import Store

_TURN_S = 0.05
_CHUNK_BYTES = 2**17
"""About a turn's work. A turn that is killed keeps nothing, so even a busy host must finish one."""
_MAX_MEMORY_BYTES = 2**30


class _Recorder:
    """A sink that lists what is to be stored."""

    def __init__(self, chunks: ChunkReader) -> None:
        self.changes: list[Change] = []
        self.found_at: float | None = None
        """When the place to go on from was found, which is before anything is parsed."""
        self.moved = False
        """Whether a mark has moved."""
        self._chunks = chunks

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.found_at = self.found_at or time.monotonic()
        before = len(self.changes)
        try:
            yield
        except BaseException:
            del self.changes[before:]
            raise

    def take(self, file: str, offset: int, data: bytes, status: os.stat_result, final: bool) -> int:
        chunk = self._chunks.read(file, offset, data, status, final)
        if chunk.consumed:
            self.changes.append(chunk)
        return chunk.consumed

    def save_mark(self, key: str, mark: Mark | None) -> None:
        self.changes.append(Marked(key, mark))
        self.moved = True

    def report_gap(self, file: str, offset: int, reason: str) -> None:
        self.changes.append(Gap(os.fsencode(file), offset, reason))

    def withdraw(self, file: str, first: int, last: int, since: float) -> None:
        self.changes.append(Withdrawn(os.fsencode(file), first, last, since))


class _Reader:
    def __init__(self, setup: Setup) -> None:
        self._store = Store(Path(os.fsdecode(setup.state_dir)), create=False)
        self._scheduler = setup.scheduler
        zone = find_zone(setup.timezone)
        self._reader = make_reader(setup.scheduler, cluster=setup.cluster, zone=zone)

    def take_turn(self, request: Request) -> Turn:
        path = os.fsdecode(request.path)
        sink = _Recorder(ChunkReader(self._store, path, self._scheduler, self._reader))
        try:
            marks = positions.marks(self._store, path_text(path))
            log = FollowedLog(
                path,
                marks,
                sink,
                named=False,
                infix=False,
                memory=request.memory,
                chunk_bytes=_CHUNK_BYTES,
            )
            unfinished = _read_for_a_while(log, list(map(os.fsdecode, request.archives)), sink)
        except Exception as error:  # noqa: BLE001 - the daemon reports it, at a bounded rate.
            return Turn(changes=sink.changes, problem=path_text(cannot_read(path, error)))
        return Turn(
            changes=sink.changes,
            unfinished=unfinished,
            memory=log.memory,
            unread_bytes=log.unread_bytes,
            unsettled=log.unsettled,
            watchful=log.watchful,
            problem=log.problem and path_text(log.problem),
        )


def _read_for_a_while(log: FollowedLog, archives: list[str], sink: _Recorder) -> bool:
    """Whether the pass was broken off. The next turn finds its place as after a restart."""
    began = time.monotonic()
    with closing(log.read(archives)) as chunks:
        for _ in chunks:
            # Finding the place takes long in a compressed file, and must not be most of the work.
            finding_s = (sink.found_at or began) - began
            if sink.moved and time.monotonic() - began > max(_TURN_S, 2 * finding_s):
                return True
    return False


if __name__ == "__main__":
    # An xz file may ask for gigabytes.
    _, allowed = resource.getrlimit(resource.RLIMIT_DATA)
    if allowed == resource.RLIM_INFINITY or allowed > _MAX_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, allowed))
    serve(Setup, Request, lambda setup: _Reader(setup).take_turn)

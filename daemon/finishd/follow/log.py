"""Read one log, with its archives, so that no rotation loses or repeats a record."""

import os
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack

import msgspec

from finishd.follow.cursor import Cursor
from finishd.follow.holes import Patience
from finishd.follow.ledger import Ledger, Sink
from finishd.follow.mark import SAMPLE_BYTES, Mark
from finishd.follow.opened import OpenLog, recently, signature
from finishd.follow.pattern import list_archives
from finishd.follow.rest import LINGER_S, Rest
from finishd.follow.rotation import Numbering, number_of, renumbered

_MAX_HELD = 8


class Memory(msgspec.Struct):
    """What one pass leaves to the next, which another process of this host may make."""

    rest: Rest = msgspec.field(default_factory=Rest)
    patience: Patience = msgspec.field(default_factory=Patience)
    numbering: Numbering = msgspec.field(default_factory=Numbering)
    missing_since: dict[str, float] = {}
    missing_number_reported: bool = False


class FollowedLog:
    """Each file that the log has had is one mark, and each pass matches marks to files by content.

    A log that the administrator `named` may be a symlink, and is kept open, so that its end can be
    read even after it is deleted. One that a glob found may be any user's. `infix` is that of
    `rotation.log_of`.
    """

    def __init__(
        self,
        path: str,
        marks: Mapping[str, Mark],
        sink: Sink,
        *,
        named: bool,
        infix: bool = True,
        memory: Memory | None = None,
        chunk_bytes: int | None = None,
    ) -> None:
        self.memory = memory or Memory()
        self.path = path
        self.named = named
        self.exists = False
        self.unread_bytes = 0
        """What the current file holds beyond the last whole record read."""
        self.problem: str | None = None
        """Why a file could not be read in the last pass."""
        self._sink = sink
        self._ledger = Ledger(path, marks, sink, self.memory.missing_since)
        self._infix, self._chunk_bytes = infix, chunk_bytes
        self._held: list[OpenLog] = []
        self._rest = self.memory.rest
        self._awaits_rest = self._decides_soon = False

    @property
    def unsettled(self) -> bool:
        """Whether the next passes may still report a gap, or take an archive's last piece."""
        return self._ledger.unsettled or self._decides_soon

    @property
    def watchful(self) -> bool:
        """Whether it needs further passes even if no file changes."""
        return self.named or self.unsettled or self._awaits_rest or self.problem is not None

    def read(
        self, archives: Sequence[str] = (), *, quick: bool = False
    ) -> Generator[None, None, None]:
        """One pass over the files, oldest first. Yields after each chunk, so others get a turn.

        `archives` are those last seen, which spares most passes a listing of the folder. A `quick`
        pass reads the current file alone, unless that has been rotated.
        """
        ledger = self._ledger
        with ExitStack() as stack:
            self.problem = None
            live = self._open_live(stack)
            known = live is not None and ledger.knows(live, live.read(0, SAMPLE_BYTES))
            if quick and known and live:
                yield from self._read_file(live, rotated=False)
                return
            if self.named or archives or len(ledger.marks) > known:
                archives = self._archives()
            ledger.begin()
            self._rest.begin()
            self._awaits_rest = self._decides_soon = False
            statuses = self._statuses(archives)
            layout = {path: status.st_ino for path, status in statuses.items()}
            if live:
                layout[self.path] = live.status().st_ino
            inodes = {layout[self.path]} if live else set()
            yield from self._read_archives(statuses, inodes)
            yield from self._read_held(live, inodes)
            if live:
                yield from self._read_file(live, rotated=False)
        self.exists = bool(live or archives)
        # With no file at all, as when a filesystem is not mounted, all may yet come back.
        readable = self.exists and not self.problem
        moved = readable and bool(ledger.missing()) and layout != self._layout()
        ledger.settle(saw_everything=readable and not moved)
        self._decides_soon |= moved

    def close(self) -> None:
        while self._held:
            self._held.pop().close()

    def _archives(self) -> list[str]:
        return list_archives(self.path, resolve=self.named, infix=self._infix)

    def _open(self, path: str) -> OpenLog | None:
        try:
            return OpenLog(path, follow_symlinks=self.named)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            self.problem = f"cannot read {path}: {error.strerror}"
            return None

    def _open_live(self, stack: ExitStack) -> OpenLog | None:
        """Opened anew for each pass, which is what makes NFS show the latest bytes."""
        live = self._open(self.path)
        if live is None or not self.named or live.compressed:
            return live and stack.enter_context(live)
        for stale in [held for held in self._held if _inode(held) in (None, _inode(live))]:
            self._release(stale)
        self._held.append(live)
        return live

    def _release(self, file: OpenLog) -> None:
        self._held.remove(file)
        file.close()

    def _statuses(self, paths: Sequence[str]) -> dict[str, os.stat_result]:
        statuses = {}
        for path in paths:
            try:
                statuses[path] = os.stat(path)  # noqa: PTH116
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                self.problem = f"cannot read {path}: {error.strerror}"
        return statuses

    def _layout(self) -> dict[str, int]:
        """Each name's inode. A pass during which these changed may have looked past a file."""
        statuses = self._statuses([self.path, *self._archives()])
        return {path: status.st_ino for path, status in statuses.items()}

    def _read_archives(
        self, statuses: Mapping[str, os.stat_result], inodes: set[int]
    ) -> Iterator[None]:
        resumed = False
        for path in self.memory.numbering.oldest_first(statuses, follow_symlinks=self.named):
            if self._ledger.sight_unchanged(signature(statuses[path])):
                inodes.add(statuses[path].st_ino)
            elif file := self._open(path):
                with file:
                    inodes.add(file.status().st_ino)
                    yield from self._read_file(file, rotated=True)
                if not resumed and (resumed := self._ledger.caught_up()):
                    self._check_numbers(path, list(statuses))
                if not self.named:
                    yield

    def _check_numbers(self, resumed: str, archives: Sequence[str]) -> None:
        """The file that was current is now archive N, so all the newer numbers must exist too."""
        memory = self.memory
        present = {number for path in archives if (number := number_of(path)) is not None}
        newer = memory.numbering.newer_than(number_of(resumed), present)
        absent = next((number for number in newer if number not in present), None)
        if absent and not memory.missing_number_reported:
            time.sleep(0.5)  # Numbers that are being shifted lack one too, for a moment.
            if set(self._archives()) == set(archives):
                reason = "this archive is missing and was never read; its records are lost"
                self._sink.report_gap(renumbered(resumed, absent), 0, reason)
                memory.missing_number_reported = True
        elif not absent:
            memory.missing_number_reported = False

    def _read_held(self, live: OpenLog | None, inodes: set[int]) -> Iterator[None]:
        """Files that were deleted or moved away, to which the scheduler may still be writing."""
        for file in [held for held in self._held if held is not live]:
            try:
                status = file.status()
                if status.st_ino not in inodes:
                    yield from self._read_file(file, rotated=True)
                # Only a deleted file is let go: slurmctld writes to a renamed one until told.
                forsaken = not status.st_nlink and not recently(status.st_ctime_ns, LINGER_S)
                expired = forsaken and self._rest.over(status)
            except OSError:
                expired = True
            if expired or len(self._held) > _MAX_HELD:
                self._release(file)

    def _read_file(self, file: OpenLog, *, rotated: bool) -> Iterator[None]:
        start = file.read(0, SAMPLE_BYTES)
        key = self._ledger.identify(file, start, rotated=rotated)
        if key is None:
            self._awaits_rest = True
            return
        cursor = Cursor(
            file, key, self._ledger, self._sink, self.memory.patience, self._chunk_bytes
        )
        status = cursor.status
        cursor.rested = (rotated or file.compressed) and self._rest.over(status)
        for _ in cursor.read(start, rotated=rotated):
            if not rotated:
                self.unread_bytes = cursor.unread_bytes
            yield
        if cursor.replaced:
            return
        if not rotated:
            self.unread_bytes = cursor.unread_bytes
        mark, rested = cursor.mark, cursor.rested
        may_fill = not file.compressed and any(hole.watched for hole in mark.holes)
        self._awaits_rest |= may_fill
        self._decides_soon |= cursor.waiting
        complete = rotated and not cursor.unread_bytes and not file.damage
        if file.damage and rested and signature(status) not in mark.files:
            self._sink.report_gap(file.path, mark.offset, f"cannot decompress it: {file.damage}")
            self._ledger.marks[key], complete = mark, True
        if rotated and not complete:
            self._awaits_rest = True
            self._decides_soon |= not rested and self._rest.over_soon(status)
        settled = complete and not may_fill and not recently(status.st_mtime_ns)
        self._ledger.sight(key, complete=complete, file=signature(status) if settled else None)


def _inode(file: OpenLog) -> int | None:
    try:
        return file.status().st_ino
    except OSError:
        return None

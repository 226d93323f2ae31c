"""What a piece of a log holds. Reading it writes nothing, so any process can do it."""

import os
from datetime import UTC, datetime

import msgspec

from finishd.files.names import path_text
from finishd.model.ending import Ending, Scheduler
from finishd.schedulers import SCHEDULERS
from finishd.schedulers.base import Reader
from finishd.schedulers.jobs import as_jobs_of
from finishd.store import positions
from finishd.store.database import Store
from finishd.store.notes import StoredNotes
from finishd.store.set_aside import MAX_RAW_BYTES
from finishd_parsers.times import from_epoch


class Chunk(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    file: str
    uid: int
    """The file's owner."""
    ordinary: bool
    """Whether that is a user whose log speaks only of their own jobs."""
    consumed: int
    endings: list[Ending]
    legacy: dict[str, bytes]
    malformed: list[tuple[int, str, bytes]]
    """The offset in the file, the reason and the first bytes of each."""
    notes: dict[str, bytes | None]
    """The reader's changes to its notes. None deletes."""


class _Draft:
    """The stored notes, as they will be once the changes so far are stored."""

    def __init__(self, stored: StoredNotes) -> None:
        self.fresh: dict[str, bytes | None] = {}
        self._changed: dict[str, bytes | None] = {}
        self._stored = stored

    def get(self, key: str, /) -> bytes | None:
        return self._changed[key] if key in self._changed else self._stored.get(key)

    def __setitem__(self, key: str, value: bytes, /) -> None:
        self.fresh[key] = self._changed[key] = value

    def __delitem__(self, key: str, /) -> None:
        self.fresh[key] = self._changed[key] = None


class ChunkReader:
    """Reads chunks of the log at `path` in a row, each with the notes that those before it left."""

    def __init__(self, store: Store, path: str, scheduler: Scheduler, reader: Reader) -> None:
        self._store, self._scheduler, self._reader = store, scheduler, reader
        self._log = path_text(path)
        self._drafts: dict[int | None, _Draft] = {}

    def read(
        self, file: str, offset: int, data: bytes, status: os.stat_result, final: bool
    ) -> Chunk:
        author = SCHEDULERS[self._scheduler].ordinary_author(status.st_uid)
        uid = status.st_uid if author else None
        stored = positions.reader_notes(self._store, self._log, uid)
        notes = self._drafts.setdefault(uid, _Draft(stored))
        notes.fresh = {}
        written_at = from_epoch(int(status.st_mtime)) or datetime.now(UTC)
        batch = self._reader.read(data, notes, written_at=written_at, final=final)
        return Chunk(
            file=path_text(file),
            uid=status.st_uid,
            ordinary=author is not None,
            consumed=batch.consumed,
            endings=as_jobs_of(author, batch.endings),
            legacy=batch.legacy,
            malformed=[
                (offset + bad.offset, bad.reason, bad.raw[:MAX_RAW_BYTES])
                for bad in batch.malformed
            ],
            notes=notes.fresh,
        )

"""Turn a followed log's bytes into stored messages, in the transaction that moves its mark."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import structlog

from finishd.files.names import path_text
from finishd.follow.mark import Mark
from finishd.model.ending import Ending, Scheduler
from finishd.model.message import FinishedMessage, finished_message, message_id
from finishd.schedulers.base import Reader, Traits
from finishd.schedulers.namesakes import set_apart, traits_of
from finishd.stages.ingest.chunks import Chunk, ChunkReader
from finishd.stages.ingest.quiet import Quiet
from finishd.stages.ingest.twins import without_twins
from finishd.store import messages, positions, set_aside, user_notes
from finishd.store.database import Store

log = structlog.get_logger()

_LOGGED_PER_CHUNK = 20


class StoreSink:
    """With an `owner`, the log is a user's, and its gaps count against that uid's allowance."""

    def __init__(
        self,
        store: Store,
        path: str,
        scheduler: Scheduler,
        reader: Reader,
        *,
        quiet: Quiet | None = None,
        owner: int | None = None,
    ) -> None:
        self._store, self._path, self._owner = store, path, owner
        self._scheduler, self._reader = scheduler, reader
        self._quiet = quiet or Quiet()
        self._name = path_text(path)
        self._transaction: ExitStack | None = None

    def marks(self) -> dict[str, Mark]:
        return positions.marks(self._store, self._name)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """It begins with the first write, so that other stages can write during the parsing."""
        outer = self._transaction
        try:
            with ExitStack() as opened:
                self._transaction = outer or opened
                yield
        finally:
            self._transaction = outer

    def take(self, file: str, offset: int, data: bytes, status: os.stat_result, final: bool) -> int:
        chunk = self._chunks().read(file, offset, data, status, final)
        self.keep(chunk)
        return chunk.consumed

    def pass_over(self, data: bytes, status: os.stat_result) -> int:
        """Like `take`, but only the reader's notes are stored."""
        chunk = self._chunks().read(self._path, 0, data, status, False)
        self._begin_writing()
        self._keep_notes(chunk)
        return chunk.consumed

    def keep(self, chunk: Chunk) -> None:
        self._begin_writing()
        self._keep_notes(chunk)
        if chunk.endings:
            self._keep_endings(chunk)
        if chunk.malformed:
            self._keep_malformed(chunk)

    def save_mark(self, key: str, mark: Mark | None) -> None:
        self._begin_writing()
        positions.save_mark(self._store, self._name, key, mark)

    def report_gap(self, file: str, offset: int, reason: str) -> None:
        self._begin_writing()
        file = path_text(file)
        if self._owner is None:
            set_aside.add(self._store, "gap", file, offset, reason)
        else:
            gaps = [(offset, reason, b"")]
            set_aside.add_some(self._store, "gap", file, gaps, log=self._name, uid=self._owner)
        if self._owner is None or self._quiet.allows("gap_in_source", self._owner):
            log.error("gap_in_source", file=file, offset=offset, reason=reason)

    def withdraw(self, file: str, first: int, last: int, since: float) -> None:
        self._begin_writing()
        withdrawn = set_aside.withdraw(self._store, path_text(file), first, last, since)
        if withdrawn and self._quiet.allows("gap_filled", self._owner):
            log.info("gap_filled", file=path_text(file), offset=first)

    def _begin_writing(self) -> None:
        if self._transaction:
            self._transaction.enter_context(self._store.transaction())

    def _chunks(self) -> ChunkReader:
        return ChunkReader(self._store, self._path, self._scheduler, self._reader)

    def _keep_notes(self, chunk: Chunk) -> None:
        notes = positions.reader_notes(
            self._store, self._name, chunk.uid if chunk.ordinary else None
        )
        written_bytes = 0
        for key, value in chunk.notes.items():
            if value is None:
                del notes[key]
            else:
                notes[key] = value
                written_bytes += len(self._name) + len(key) + len(value)
        if chunk.ordinary and written_bytes:
            dropped = user_notes.trim(self._store, chunk.uid, written_bytes)
            if dropped and self._quiet.allows("too_many_open_jobs", chunk.uid):
                effect = "the endings of this user's oldest jobs will lack their start and owner"
                log.warning("too_many_open_jobs", uid=chunk.uid, forgotten=dropped, effect=effect)

    def _keep_endings(self, chunk: Chunk) -> None:
        found = without_twins(self._store, chunk.endings)
        new = self._add(found)
        for ending in new:
            self._add_legacy(ending, chunk.legacy.get(ending.attempt_id))
        if len(new) == len(found):
            return
        for ending in found:
            apart = set_apart(ending, partial(self._holder, ending.job_id))
            if apart is not ending and self._add([apart]):
                self._add_legacy(apart, chunk.legacy.get(ending.attempt_id))
                self._warn_of_namesake(apart, chunk)

    def _add(self, found: Iterable[Ending]) -> list[Ending]:
        new = messages.add(self._store, map(finished_message, found))
        return [message.data for message in new if isinstance(message.data, Ending)]

    def _add_legacy(self, ending: Ending, body: bytes | None) -> None:
        if body:
            messages.add_legacy(self._store, ending.job_id, ending.attempt_id, body)

    def _holder(self, job_id: str, attempt_id: str) -> Traits | None:
        stored = messages.find(self._store, job_id, message_id(attempt_id, "finished"))
        return traits_of(stored.data) if isinstance(stored, FinishedMessage) else None

    def _warn_of_namesake(self, ending: Ending, chunk: Chunk) -> None:
        if self._quiet.allows("job_id_ambiguous", chunk.uid):
            log.warning(
                "job_id_ambiguous",
                file=chunk.file,
                job_id=ending.job_id,
                effect="another job with this id ended at the same time; both are published, but "
                "two whose records do not differ would count as one",
                remedy="run one daemon for each schedd or cluster, each with its own "
                f"{self._scheduler}.cluster and state_dir",
            )

    def _keep_malformed(self, chunk: Chunk) -> None:
        file, uid = chunk.file, chunk.uid
        set_aside.add_some(self._store, "malformed", file, chunk.malformed, log=self._name, uid=uid)
        for offset, reason, _ in chunk.malformed[:_LOGGED_PER_CHUNK]:
            if self._quiet.allows("record_malformed", uid):
                log.warning("record_malformed", file=file, offset=offset, reason=reason)
        more = len(chunk.malformed) - _LOGGED_PER_CHUNK
        if more > 0 and self._quiet.allows("record_malformed", uid):
            log.warning("more_records_malformed", file=file, count=more, see="finishd status")

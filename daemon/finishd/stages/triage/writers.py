"""Which other attempts wrote to a log, as far as their endings have passed this way."""

import threading
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import cachetools

from finishd.model.ending import Ending
from finishd.triage.combine import ReadTo

_MOST_FILES = 20_000
_MOST_WRITERS = 8


class _Writer(NamedTuple):
    job: str
    started_at: float
    ended_at: float


@dataclass(slots=True)
class _File:
    writers: deque[_Writer] = field(default_factory=lambda: deque(maxlen=_MOST_WRITERS))
    read_to: tuple[_Writer, ReadTo] | None = None


class Writers:
    """A user's jobs are compared only with each other, since anyone can name any path."""

    def __init__(self) -> None:
        self._files = cachetools.LRUCache[tuple[str, str | None, str], _File](_MOST_FILES)
        self._lock = threading.Lock()

    def note(self, ending: Ending, paths: tuple[str, ...]) -> None:
        if writer := _writer(ending):
            with self._lock:
                for path in paths:
                    self._files.setdefault(_key(ending, path), _File()).writers.append(writer)

    def note_read(self, ending: Ending, read_to: tuple[ReadTo, ...]) -> None:
        if writer := _writer(ending):
            with self._lock:
                for each in read_to:
                    if file := self._files.get(_key(ending, each.path)):
                        file.read_to = writer, each

    def before(self, ending: Ending, paths: tuple[str, ...]) -> tuple[ReadTo, ...]:
        """How far its logs reached before the attempt began."""
        if not (we := _writer(ending)):
            return ()
        with self._lock:
            found = [file.read_to for file in self._known(ending, paths) if file.read_to]
        return tuple(
            read_to
            for writer, read_to in found
            if writer != we and writer.ended_at <= we.started_at > read_to.changed_at
        )

    def is_shared(self, ending: Ending, paths: tuple[str, ...]) -> bool:
        """Whether another job, which did not complete either, had one of them at the same time."""
        if not (we := _writer(ending)):
            return False
        with self._lock:
            return any(
                other.job != we.job
                and (other.started_at < we.ended_at and we.started_at < other.ended_at)
                for file in self._known(ending, paths)
                for other in file.writers
            )

    def _known(self, ending: Ending, paths: tuple[str, ...]) -> list[_File]:
        return [file for path in paths if (file := self._files.get(_key(ending, path)))]


def _key(ending: Ending, path: str) -> tuple[str, str | None, str]:
    return ending.cluster, ending.user, path


def _writer(ending: Ending) -> _Writer | None:
    """An ending that was seen in the output knows its own bytes."""
    if ending.started_at is None or ending.from_output:
        return None
    job = ending.details.get("het_job_id") or ending.job_id
    return _Writer(str(job), ending.started_at.timestamp(), ending.ended_at.timestamp())

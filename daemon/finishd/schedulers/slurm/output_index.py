"""Which followed output files are whose, for jobs that Slurm can no longer be asked about."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable

from finishd.files.names import user_of
from finishd.follow.pattern import Pattern
from finishd.model.ending import Ending
from finishd.schedulers.slurm.output import is_a_copy, job_id_of

_OUTPUT_AND_ERROR = 2
_ANY_TIME_ZONE_S = 86400


class OutputIndex:
    """The globs are walked on demand, for at most a twentieth of the time."""

    def __init__(self, globs: Iterable[str]) -> None:
        self._patterns = [Pattern(text) for text in globs]
        self._files: dict[str, list[str]] = {}
        self._fresh_until = 0.0

    def files_of(self, ending: Ending) -> tuple[str, ...]:
        """None at all if so many files could be the job's that they cannot all be."""
        job_id = ending.job_id
        if job_id not in self._files and (began := time.monotonic()) > self._fresh_until:
            self._walk()
            self._fresh_until = began + 20 * (time.monotonic() - began)
        files = [path for path in set(self._files.get(job_id, ())) if _could_be_of(ending, path)]
        files.sort(reverse=True)  # .out, then .err
        return tuple(files) if len(files) <= _OUTPUT_AND_ERROR else ()

    def _walk(self) -> None:
        files = defaultdict(list)
        for pattern in self._patterns:
            for _, entries in pattern.folders():
                for entry in entries:
                    if pattern.matches_name(entry.name):
                        files[job_id_of(entry.path)].append(entry.path)
        self._files = dict(files)


def _could_be_of(ending: Ending, path: str) -> bool:
    """Ids come round again, and any user can give a file any name."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    begun_at = ending.started_at or ending.ended_at
    in_time = status.st_mtime > begun_at.timestamp() - _ANY_TIME_ZONE_S
    return in_time and (ending.user in (None, user_of(status.st_uid)) or is_a_copy(status.st_uid))

"""Find which files of a glob have changed, by looking. File events only shorten the wait."""

import os
import time
from collections.abc import Callable, Iterable
from functools import partial

from finishd.follow.opened import recently, signature
from finishd.follow.pattern import Pattern
from finishd.follow.rotation import log_of

_ACTIVE_S = 900
"""Files written this recently are checked at every interval, and the others by the full walk."""
_SKEW_S = 2 * 86400
"""A file time further ahead than this says nothing of when the file was written."""


class Sweep:
    """Remembers one number a log. With `rotated`, a change in an archive counts for its log.

    `infix` is that of `rotation.log_of`.
    """

    def __init__(self, pattern: Pattern, *, rotated: bool, infix: bool = True) -> None:
        self.pattern = pattern
        self.known: dict[str, int] = {}
        self.archives: dict[str, list[str]] = {}
        self._rotated = rotated
        self._log_of = partial(log_of, infix=infix)
        self._active: set[str] = set()
        self._walk_at = 0.0
        self._check_at = 0.0

    def changed(self, interval_s: float) -> list[str]:
        """The logs that appeared, changed or vanished since the last call."""
        now = time.monotonic()
        if now >= self._walk_at:
            changed, rest_s = _paced(self._walk)
            self._walk_at = time.monotonic() + max(interval_s, rest_s)
        elif now >= self._check_at:
            changed, rest_s = _paced(lambda: self._check(list(self._active)))
            self._check_at = time.monotonic() + max(interval_s, rest_s)
        else:
            changed = []
        return changed

    def log_at(self, path: str) -> str | None:
        """The log that a file event on `path` concerns, if any."""
        if self._rotated and (log := self._log_of(path)) != path and log in self.known:
            return log
        return path if self.pattern.matches(path) else None

    def _walk(self) -> list[str]:
        found: dict[str, None] = {}
        archives: dict[str, list[str]] = {}
        wanted = self.pattern.matches_name
        for _, entries in self.pattern.folders():
            paths = {entry.path for entry in entries} if self._rotated else ()
            for entry in entries:
                name = self._log_of(entry.name) if self._rotated else entry.name
                if name != entry.name and wanted(name):
                    log = entry.path[: -len(entry.name)] + name
                    # With no such log, job.1 and job.2 of the glob job* are logs of their own.
                    if log in paths or log in self.known or not wanted(entry.name):
                        archives.setdefault(log, []).append(entry.path)
                        found[log] = None
                        continue
                if wanted(entry.name) and not entry.is_dir(follow_symlinks=False):
                    found[entry.path] = None
        self.archives = archives
        gone = [log for log in self.known if log not in found]
        for log in gone:
            del self.known[log]
            self._active.discard(log)
        return sorted(self._check(found)) + gone

    def _check(self, logs: Iterable[str]) -> list[str]:
        changed = []
        active_since_ns = time.time_ns() - _ACTIVE_S * 10**9
        for log in logs:
            state = written_ns = 0
            for path in (log, *self.archives.get(log, ())):
                try:
                    status = os.lstat(path)
                except OSError:
                    continue
                state ^= hash(signature(status))
                written_ns = max(written_ns, status.st_mtime_ns)
            if active_since_ns < written_ns < active_since_ns + _SKEW_S * 10**9:
                self._active.add(log)
                # A second write within one tick of the file's clock may leave no trace.
                state += recently(written_ns)
            else:
                self._active.discard(log)
            if self.known.get(log) != state:
                self.known[log] = state
                changed.append(log)
        return changed


def _paced(look: Callable[[], list[str]]) -> tuple[list[str], float]:
    """The result, and the rest after which the look took 0.7% of a core and 10% of the time."""
    cpu_s, wall_s = time.thread_time(), time.monotonic()
    changed = look()
    return changed, max((time.thread_time() - cpu_s) * 150, (time.monotonic() - wall_s) * 10)

"""File events as a hint. They never come from other hosts, and may be lost or refused.

watchdog's recursive observer walks all that lies below a root, however deep. So its inotify layer
is used alone, and is given the folders that a pattern's own walk visits.
"""

import errno
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial

import structlog
from watchdog.observers.inotify_c import (
    CallbackId,
    InotifyConstants,
    InotifyEvent,
    InotifyFD,
    Mask,
    WatchDescriptor,
)

from finishd.follow.pattern import Pattern

log = structlog.get_logger()

_MAX_ROOTS = 32
_MAX_WAITING = 10_000
# Not opening or closing, or our own reads would wake us.
_EVENTS = Mask(
    InotifyConstants.IN_CREATE
    | InotifyConstants.IN_MODIFY
    | InotifyConstants.IN_MOVED_FROM
    | InotifyConstants.IN_MOVED_TO
    | InotifyConstants.IN_DELETE
    | InotifyConstants.IN_ONLYDIR
)


class Watcher:
    """Collects the logs that `log_at` finds for changed paths, and sets `wake`."""

    def __init__(self, log_at: Callable[[str], str | None], wake: threading.Event) -> None:
        self._log_at = log_at
        self._wake = wake
        self._waiting: set[str] = set()
        self._watches: _Watches | None = None
        self._armed: dict[tuple[str, str], int] = {}

    def take(self) -> list[str]:
        return [self._waiting.pop() for _ in range(len(self._waiting))]

    def arm(self, patterns: Sequence[Pattern]) -> None:
        """Watch the patterns' folders. Call it often: a root may appear, or be replaced."""
        wanted, roots = {}, {}
        for pattern in patterns[:_MAX_ROOTS]:
            target = os.path.realpath(pattern.path) if pattern.named else None
            root = os.path.split(target)[0] if target else pattern.root
            try:
                wanted[pattern.path, root] = os.stat(root).st_ino  # noqa: PTH116
            except OSError:
                continue
            roots[pattern] = root
        if wanted == self._armed and (self._watches is None or self._watches.inotify.is_alive()):
            return
        self.close()
        self._armed = wanted
        try:
            self._watches = _Watches(roots, self._changed) if roots else None
        except OSError as error:
            _warn(error)

    def _changed(self, path: str) -> None:
        if len(self._waiting) < _MAX_WAITING and (concerned := self._log_at(path)) is not None:
            self._waiting.add(concerned)
            self._wake.set()

    def close(self) -> None:
        if self._watches:
            self._watches.inotify.stop()
            self._watches.inotify.join(2)
            self._watches = None


class _Watches:
    """One inotify instance. Once it is made, its methods run on that instance's thread."""

    def __init__(self, roots: dict[Pattern, str], changed: Callable[[str], None]) -> None:
        self.inotify = InotifyFD()
        self._changed = changed
        self._folders: dict[WatchDescriptor, dict[Pattern, str]] = {}
        self._callbacks: dict[WatchDescriptor, CallbackId] = {}
        self._numbers = itertools.count()
        self._full = False
        for pattern, root in roots.items():
            if pattern.named:
                self._watch(pattern, root)
            else:
                for _ in pattern.walk(root, entering=partial(self._watch, pattern)):
                    pass
        self.inotify.start()

    def _watch(self, pattern: Pattern, folder: str) -> None:
        callback = CallbackId(next(self._numbers))
        try:
            watch = self.inotify.add_callback(os.fsencode(folder), _EVENTS, self, callback)
        except OSError as error:
            if error.errno == errno.ENOSPC and not self._full:
                self._full = True
                _warn(error)
            return
        # A folder keeps its watch when it is renamed, or reached by a second pattern.
        if (earlier := self._callbacks.get(watch)) is not None:
            self.inotify.remove_callbacks([(watch, earlier)])
        self._callbacks[watch] = callback
        self._folders.setdefault(watch, {})[pattern] = folder

    def on_event(self, event: InotifyEvent) -> None:
        for pattern, folder in list(self._folders.get(event.wd, {}).items()):
            path = os.path.join(folder, os.fsdecode(event.name))  # noqa: PTH118
            if not event.is_directory:
                self._changed(path)
            elif (event.is_create or event.is_moved_to) and not pattern.named:
                for _, entries in pattern.walk(path, entering=partial(self._watch, pattern)):
                    for entry in entries:
                        if not entry.is_dir(follow_symlinks=False):
                            self._changed(entry.path)

    def on_watch_deleted(self, wd: WatchDescriptor) -> None:
        self._folders.pop(wd, None)
        self._callbacks.pop(wd, None)

    def on_queue_overflow(self) -> None:
        """The sweep finds what was missed."""

    on_events_lost = on_queue_overflow


def _warn(error: OSError) -> None:
    log.warning("file_events_unavailable", error=str(error), effect="the sweep finds the changes")

"""The progress bar: on standard error, if that is a terminal and the work takes a while."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from finishd.cli.show.text import printable

_PATIENCE_S = 0.5


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """Tell it the name of a piece of work, how much is done, and the total if that is known."""
    show_at = time.monotonic() + _PATIENCE_S
    bar: _Bar | None = None

    def advance(name: str, done: int, total: int | None) -> None:
        nonlocal bar
        if bar is None and time.monotonic() >= show_at:
            bar = _Bar()
        if bar:
            bar.draw(name, done, total)

    try:
        yield advance if sys.stderr.isatty() else lambda name, done, total: None
    finally:
        if bar:
            bar.erase()


class _Bar:
    def __init__(self) -> None:
        # Quick work does not wait for this import.
        from rich import console, progress

        self._progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
        )
        self._tasks: dict[str, progress.TaskID] = {}

    def draw(self, name: str, done: int, total: int | None) -> None:
        if name not in self._tasks:
            while self._tasks:
                self._progress.remove_task(self._tasks.popitem()[1])
            self._tasks[name] = self._progress.add_task(printable(name), total=total)
        self._progress.update(self._tasks[name], completed=done)
        self._progress.start()

    def erase(self) -> None:
        self._progress.stop()

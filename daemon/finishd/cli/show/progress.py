"""The progress bar: on standard error, if that is a terminal and the work takes a while."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from finishd.cli.show.text import printable

_PATIENCE_S = 0.5


@contextlib.contextmanager
def showing_progress(
    began: float | None = None,
) -> Iterator[Callable[[str, int, int | None], None]]:
    """Tell it the name of a piece of work, how much is done, and the total if that is known."""
    show_at = (began or time.monotonic()) + _PATIENCE_S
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


class BytesRead:
    """One bar for the bytes of several files."""

    def __init__(self, names: Sequence[str]) -> None:
        self._total = sum(map(_size, names))
        self._done = 0
        self._began = time.monotonic()

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[Callable[[int], None]]:
        """Tell it the size of each block. The bar is erased for the file's result."""
        with showing_progress(self._began) as show:

            def advance(size: int) -> None:
                self._done += size
                total = self._total if self._done <= self._total else None
                show(f"Reading {Path(name).name}", self._done, total)

            yield advance


def _size(name: str) -> int:
    try:
        return Path(name).stat().st_size
    except OSError:
        return 0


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

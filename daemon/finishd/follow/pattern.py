"""A path or glob, and the walk that finds its files without visiting anything else."""

import errno
import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from finishd.follow.rotation import log_of

MAX_DEPTH = 100
"""How many folders deep a walk goes below the part of a glob that has no wildcard."""
MAX_ENTRIES = 1_000_000

_NO_FOLDER = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EPERM)

_Places = frozenset[int]
"""The parts of a glob that the next name of a path may match."""


class Pattern:
    """As in a shell, wildcards skip hidden names, and `**` is any number of real folders."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.path = os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111
        self.named = not glob.has_magic(text) or os.path.lexists(self.path)
        """Whether it names one file."""
        self.problem: str | None = None
        """Why the last walk had to leave out a folder."""
        self.root_failed = False
        """Whether that folder was the root, so that nothing was found."""
        parts = Path(self.path).parts
        # The working folder may have brackets in its name, so only what was typed counts.
        typed = len(parts) - len([part for part in Path(text).parts if part != ".."])
        if parts[-1] == "**":
            parts += ("*",)
        wild = [i for i, part in enumerate(parts) if i >= typed and glob.has_magic(part)]
        first = len(parts) - 1 if self.named or not wild else wild[0]
        self.root = str(Path(*parts[:first]))
        self._parts = [_matcher(glob.escape(p) if self.named else p) for p in parts[first:]]

    def matches_name(self, name: str) -> bool:
        last = self._parts[-1]
        return bool(last and last.match(name))

    def matches(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return self.matches_name(name) and len(self._parts) - 1 in self._places_in(folder)[0]

    def folders(self) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
        """Each folder that may hold matching files, with its entries."""
        problems: dict[str, str] = {}
        yield from self.walk(self.root, left_out=problems.__setitem__)
        self.root_failed = self.root in problems
        self.problem = problems[min(problems)] if problems else None

    def walk(
        self,
        top: str,
        *,
        entering: Callable[[str], object] = lambda _: None,
        left_out: Callable[[str, str], object] = lambda *_: None,
    ) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
        """Like `folders`, from `top` down. `entering` hears of each folder before it is listed."""
        last = len(self._parts) - 1
        stack = [(top, *self._places_in(top))]
        while stack:
            folder, places, depth = stack.pop()
            if not places:
                continue
            if depth > MAX_DEPTH:
                left_out(folder, f"{_short(folder)} is more than {MAX_DEPTH} folders deep")
                continue
            entering(folder)
            try:
                entries = list_folder(folder)
                if places != {last}:
                    stack += [
                        (entry.path, self._step(places, entry.name, real=real), depth + 1)
                        for entry in entries
                        if (real := entry.is_dir(follow_symlinks=False)) or entry.is_symlink()
                    ]
            except OSError as error:
                left_out(folder, f"cannot list {_short(folder)}: {error.strerror}")
                continue
            if len(entries) == MAX_ENTRIES:
                left_out(folder, f"{_short(folder)} is listed only up to {MAX_ENTRIES:,} names")
            if last in places:
                yield folder, entries

    def _places_in(self, folder: str) -> tuple[_Places, int]:
        """Where in the glob this folder stands, and how deep it lies."""
        places, prefix = self._reach({0}), self.root.rstrip("/") + "/"
        if folder == self.root:
            return places, 0
        names = folder[len(prefix) :].split("/")
        if not folder.startswith(prefix) or len(names) > MAX_DEPTH:
            return frozenset(), 0
        for name in names:
            places = self._step(places, name, real=True)
        return places, len(names)

    def _step(self, places: _Places, name: str, *, real: bool) -> _Places:
        """The places inside the folder `name`, which is a symlink unless it is `real`."""
        inside = set()
        for place in places:
            if (part := self._parts[place]) is None:
                if real and not name.startswith("."):
                    inside.add(place)
            elif place + 1 < len(self._parts) and part.match(name):
                inside.add(place + 1)
        return self._reach(inside)

    def _reach(self, places: set[int]) -> _Places:
        """`**` may stand for no folder at all."""
        for place, part in enumerate(self._parts):
            if part is None and place in places:
                places.add(place + 1)
        return frozenset(places)


def list_folder(folder: str) -> list[os.DirEntry[str]]:
    """Nothing if it is missing or closed to us; any other error is raised."""
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, MAX_ENTRIES))
    except OSError as error:
        if error.errno in _NO_FOLDER:
            return []
        raise


def list_archives(log: str, *, resolve: bool = True, infix: bool = True) -> list[str]:
    """The files named as archives of `log`, beside it or, with `resolve`, a symlink's target."""
    folder, name = os.path.split(os.path.realpath(log) if resolve else log)
    stem = name.rpartition(".")[0] or name
    return [
        entry.path
        for entry in list_folder(folder)
        if entry.name.startswith(stem)
        and entry.name != name
        and log_of(entry.name, infix=infix) == name
    ]


def _short(path: str) -> str:
    return path if len(path) <= 200 else f"{path[:200]}..."


def _matcher(part: str) -> re.Pattern[str] | None:
    if part == "**":
        return None
    return re.compile(("" if part.startswith(".") else r"(?!\.)") + fnmatch.translate(part))

"""What a report has to say about its input, beside its figures."""

from collections.abc import Callable

import msgspec

Progress = Callable[[str, int, int | None], None]
"""Is told the name of a piece of work, how much of it is done, and the total if that is known."""

_MAX_NAMED = 1000


class Unread(msgspec.Struct, frozen=True, kw_only=True):
    """A row that could not be read, wholly or in part. `place` is such as `line 7`."""

    file: str
    place: str
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, {self.place}: {self.reason}"


class Remarks:
    """`unread_count` counts the rows that could not be read, and `unread` names the first ones."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.unread: list[Unread] = []
        self._places: set[int] = set()

    @property
    def unread_count(self) -> int:
        return len(self._places)

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def could_not_read(self, file: str, place: str, reason: str) -> None:
        """A row with several bad cells counts once, and is named for the first."""
        before = self.unread_count
        self._places.add(hash((file, place)))
        if before < self.unread_count <= _MAX_NAMED:
            self.unread.append(Unread(file=file, place=place, reason=reason))


def no_progress(name: str, done: int, total: int | None) -> None:
    """The `Progress` of a caller that shows none."""


def percent(part: float | None, whole: float | None) -> str:
    if part is None or not whole:
        return "N/A"
    return "<1%" if 0 < part < whole / 100 else f"{part / whole:.0%}"

"""Where patterns may match in a chunk, found in full only for those that do not flood it."""

import bisect
import functools
import itertools
from collections.abc import Container, Iterable, Iterator, Sequence

from finishd.triage.scan.database import Database

_WINDOW_BYTES = 4096
_FEW_PATTERNS = 60


class Survey:
    """`ends` is incomplete for the patterns in `once`."""

    def __init__(
        self,
        ends: dict[int, list[int]],
        once: Container[int] = (),
        windows: "Windows | None" = None,
    ) -> None:
        self.ends = ends
        self._once = once
        self._windows = windows

    def stretches(self, index: int, fences: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The pairs of neighbouring fences between which a pattern may have offsets."""
        ends = self.ends[index]
        for low, high in itertools.pairwise(fences):
            if index in self._once or bisect.bisect(ends, low) < bisect.bisect(ends, high):
                yield low, high

    def within(self, low: int, high: int) -> list[int] | None:
        """The rising indices of the patterns with such offsets. None if a search is quicker."""
        if self._once or len(self.ends) > _FEW_PATTERNS:
            return None
        return [
            index
            for index, ends in self._in_order
            if ends[0] <= high and ends[-1] > low and ends[bisect.bisect(ends, low)] <= high
        ]

    @functools.cached_property
    def _in_order(self) -> list[tuple[int, list[int]]]:
        return sorted(self.ends.items())

    def between(self, index: int, low: int, high: int, step: int = 1) -> Iterator[int]:
        """A pattern's offsets above `low` and up to `high`; with a `step` of -1, last first."""
        parts: Iterable[dict[int, list[int]]] = [self.ends]
        if self._windows and index in self._once:
            parts = self._windows.over(low, high, step)
        for part in parts:
            ends = part.get(index, [])
            yield from ends[bisect.bisect(ends, low) : bisect.bisect(ends, high)][::step]


class Windows:
    """A chunk in pieces of whole lines, each searched when it is first needed."""

    def __init__(self, data: bytes, database: Database) -> None:
        self._data, self._database = data, database
        self._searched: dict[int, dict[int, list[int]]] = {}
        self._cuts = [0]
        while self._cuts[-1] < len(data):
            self._cuts.append(data.find(b"\n", self._cuts[-1] + _WINDOW_BYTES) + 1 or len(data))

    def over(self, low: int, high: int, step: int) -> Iterator[dict[int, list[int]]]:
        cuts = self._cuts
        for number in range(bisect.bisect(cuts, low) - 1, bisect.bisect_left(cuts, high))[::step]:
            if number not in self._searched:
                start, end = cuts[number : number + 2]
                self._searched[number] = self._database.scan(self._data[start:end], start)
            yield self._searched[number]

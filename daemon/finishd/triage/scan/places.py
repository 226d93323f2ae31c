"""What to read of a chunk at each place where a pattern may match."""

import functools
from collections.abc import Iterable, Iterator

from finishd.triage.rules.literals import ends_of, required_literals
from finishd.triage.scan.chunks import DIGITS, WHOLE_LINE_BYTES, Chunk

_PIECE_BYTES = 32 * 1024
_literals_of = functools.cache(required_literals)


class Places(dict[int, tuple[int, int, int]]):
    """The start, the end and a hash of the shape of each candidate's line. Patterns share many."""

    def __init__(self, chunk: Chunk) -> None:
        self._chunk = chunk

    def __missing__(self, offset: int) -> tuple[int, int, int]:
        start, end = self._chunk.bounds(offset - 1)
        row = self[offset] = start, end, hash(self._chunk.data[start:end].translate(None, DIGITS))
        return row

    def settled(
        self, pattern: str, ends: Iterable[int], low: int, high: int, step: int = 1
    ) -> Iterator[int]:
        """`ends`, but in a long line those of the pattern's literals, above `low` and up to `high`.

        Only a part of such a line is read around each place. The search reports other places once
        it has adapted or if it has a cache, and that must not change what is read.
        """
        data, first, last = self._chunk.data, 0, 0
        floor = max(low - WHOLE_LINE_BYTES, 0)
        for offset in ends:
            if first < offset <= last:
                continue
            start, end, _ = self[offset]
            if end - start < WHOLE_LINE_BYTES:
                first, last = start, end
                yield offset
                continue
            first = data.rfind(b"\n", floor, offset - 1) + 1 or floor
            last = data.find(b"\n", offset - 1, high) + 1 or high
            for piece in range(max(first, low), last, _PIECE_BYTES)[::step]:
                since = max(piece - WHOLE_LINE_BYTES, first)
                text = data[since : min(piece + _PIECE_BYTES, last)].decode().lower()
                found = (since + each for each in ends_of(_literals_of(pattern), text))
                yield from [each for each in found if each > piece][::step]

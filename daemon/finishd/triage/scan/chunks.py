"""A job's log as bounded chunks of clean text, whatever its encoding and line lengths."""

import functools
import re
import sys
from collections.abc import Iterable, Iterator

from finishd_parsers.text import decode, narrowed

BLOCK_BYTES = 1024**2
SAMPLE_BYTES = 32 * 1024

WHOLE_LINE_BYTES = 1000
"""Of a longer line, only so much is read on either side of a place."""

DIGITS = b"0123456789"
"""A line without them is its shape, which is the same on every rank and at every step."""

_PIECE_BYTES = 64 * 1024
_SAMPLE_PIECES = 8
_FEW_BYTES = 1024
_UNDECODED = re.compile("[\udc80-\udcff]")
_ESCAPES = re.compile(
    rb"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|[()]B)"
)


class Chunk:
    """Lines without colours or NULs.

    `data` is what gets searched. It has one ASCII byte for each character, so that a pattern means
    the same to Hyperscan and to Python, and a newline for each carriage return, so that each
    drawing of a progress bar stands alone. Line numbers count only real newlines, as grep does.
    """

    def __init__(self, raw: bytes, first_line: int = 1) -> None:
        if b"\0" in raw:
            raw = raw.translate(None, b"\0")
        if b"\x1b" in raw:
            raw = _ESCAPES.sub(b"", raw)
        self._characters = None if raw.isascii() else _characters(raw)
        self._lines = (
            raw if self._characters is None else self._characters.encode("ascii", "replace")
        )
        self._first_line = first_line
        self._last_line: int | None = None
        self._counted = (0, first_line)
        self.data = self._lines.replace(b"\r", b"\n") if b"\r" in raw else self._lines

    def bounds(self, position: int) -> tuple[int, int]:
        """The line that holds `position`, or the part of a very long line around it."""
        data, high = self.data, position + WHOLE_LINE_BYTES
        low = position - WHOLE_LINE_BYTES if position > WHOLE_LINE_BYTES else 0
        end = data.find(b"\n", position, high)
        return data.rfind(b"\n", low, position) + 1 or low, min(high, len(data)) if end < 0 else end

    def text(self, start: int, end: int) -> str:
        if self._characters is None:
            return self.data[start:end].decode()
        text = self._characters[start:end]
        return decode(text.encode(errors="surrogateescape")) if _UNDECODED.search(text) else text

    def rows(self, start: int, end: int) -> bytes:
        """As `data`, but with the carriage returns, so that its lines can be numbered."""
        return self._lines[max(start, 0) : end]

    def line_at(self, position: int) -> int:
        """The line number. Quickest near the position that was last asked for."""
        known, line = self._counted
        if self._last_line is None and position - known > len(self.data) / 2:
            # Counting the whole needs no copy of a part.
            self._last_line = self._first_line + count_lines(self._lines)
        if position < known - position:
            known, line = 0, self._first_line
        if self._last_line and len(self.data) - position < abs(position - known):
            known, line = len(self.data), self._last_line
        if position < known:
            line -= count_lines(self._lines, position, known)
        else:
            line += count_lines(self._lines, known, position)
        self._counted = (position, line)
        if position == len(self.data):
            self._last_line = line
        return line


def _characters(raw: bytes) -> str:
    """Only for counting and cutting: few lines of a log are ever worth decoding."""
    # A log that was copied out of a web page has no-break spaces, and one that was joined from
    # several files may have a byte order mark before any line.
    text = raw.decode(errors="surrogateescape")
    text = text.replace("\xa0", " ") if b"\xa0" in raw else text
    return text.replace("\ufeff", "") if b"\xbf" in raw else text


def first_of_each_shape(data: bytes) -> dict[int, bytes]:
    """Those lines, by their rising offsets."""
    firsts: dict[int, bytes] = {}
    seen = {b""}
    start = 0
    while start < len(data):
        end = data.find(b"\n", start + _PIECE_BYTES) + 1 or len(data)
        shapes = data[start:end].translate(None, DIGITS).split(b"\n")
        if not seen.issuperset(shapes):
            for shape, row in zip(shapes, data[start:end].split(b"\n"), strict=True):
                if shape not in seen:
                    seen.add(shape)
                    firsts[start] = row
                start += len(row) + 1
        start = end
    return firsts


def sample_of(data: bytes) -> str:
    """Pieces from all over, since a log's end is unlike the rest."""
    if len(data) < SAMPLE_BYTES:
        return ""
    size = SAMPLE_BYTES // _SAMPLE_PIECES
    stride = (len(data) - size) // (_SAMPLE_PIECES - 1)
    return "\n".join(data[n * stride : n * stride + size].decode() for n in range(_SAMPLE_PIECES))


def count_lines(data: bytes, start: int = 0, end: int = sys.maxsize) -> int:
    if end - start < _FEW_BYTES:
        return data.count(b"\n", start, end)
    # On lines of a log's length `replace` is quicker than `count`, which does not use memchr.
    piece = data[start:end]
    return len(piece) - len(piece.replace(b"\n", b""))


def chunks(blocks: Iterable[bytes], first_line: int = 1) -> Iterator[Chunk]:
    """Regroup `blocks` at line ends. A line longer than a block is cut into overlapping parts."""
    _keep_freed_blocks()
    rest, chunk = b"", None

    def next_line() -> int:
        return chunk.line_at(len(chunk.data)) if chunk else first_line

    for block in narrowed(iter(blocks)):
        cut = block.rfind(b"\n") + 1
        if not cut and len(rest) + len(block) <= BLOCK_BYTES:
            rest += block
            continue
        cut = cut or block.rfind(b"\r") + 1
        as_it_is = not rest and cut == len(block)
        raw = block if as_it_is else b"".join((rest, memoryview(block)[: cut or None]))
        chunk = Chunk(raw, next_line())
        rest = block[cut:] if cut else block[-WHOLE_LINE_BYTES:]
        yield chunk
    if rest:
        line = next_line()
        only_returns = line == first_line and rest.endswith(b"\r")
        yield Chunk(rest.replace(b"\r", b"\n") if only_returns else rest, line)


@functools.cache
def _keep_freed_blocks() -> None:
    # Once glibc has freed something this large, it stops handing each block back to the kernel
    # and faulting in the next, which takes a fifth of the time for a long log.
    bytes(8 * BLOCK_BYTES)

"""The end of a log, kept as places in its last two chunks."""

import itertools
from collections import deque
from collections.abc import Iterator

from finishd.model.verdict import Evidence
from finishd.triage.timeline.progress import Span

_LINES = 60
_END_BYTES = 8192


class LastLines:
    def __init__(self, file: str | None) -> None:
        self.since_line = 0
        self._file = file
        self._spans: deque[Span] = deque(maxlen=_LINES)

    def add(self, span: Span) -> None:
        chunk, start, end = span
        spans = self._spans
        if spans and spans[-1].chunk is chunk and start - spans[-1].end <= 1:
            span = Span(chunk, spans.pop().start, end)
        spans.append(span)
        if len(spans) > 2 and spans[-2].chunk is not chunk:
            while len({id(each.chunk) for each in spans}) > 2:
                spans.popleft()

    def lines(self, most: int = _LINES) -> list[Evidence]:
        """Those from `since_line` on that are not blank."""
        return list(itertools.islice(self._last_first(), most))[::-1]

    def _last_first(self) -> Iterator[Evidence]:
        last = None
        for chunk, start, end in reversed(self._spans):
            end = _without_blanks(chunk.data, start, end)
            while end > start:
                low, _ = chunk.bounds(end - 1)
                number, text = chunk.line_at(low), chunk.text(low, end)
                if number < self.since_line:
                    return
                if text.strip() and number != last:
                    last = number
                    yield Evidence(line=number, text=text.rstrip(), file=self._file)
                end = low - 1

    def rows(self) -> list[str]:
        """The last few kilobytes, unnumbered."""
        if not self._spans:
            return []
        chunk, _, end = self._spans[-1]
        return chunk.data[max(end - _END_BYTES, 0) : end].decode().split("\n")


def _without_blanks(data: bytes, start: int, end: int) -> int:
    """Where `data[start:end].rstrip()` ends, without a copy of it all."""
    low = max(end - _END_BYTES, start)
    if kept := len(data[low:end].rstrip()):
        return low + kept
    return start + len(data[start:low].rstrip())

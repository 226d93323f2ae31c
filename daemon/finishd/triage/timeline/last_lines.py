"""The end of a log, kept as places in its last two chunks."""

from collections import deque

from finishd.model.verdict import Evidence
from finishd.triage.timeline.progress import Span

_LINES = 60
_END_BYTES = 8192


class LastLines:
    def __init__(self) -> None:
        self._spans: deque[Span] = deque(maxlen=_LINES)

    def add(self, span: Span) -> None:
        chunk, start, end = span
        spans = self._spans
        if spans and spans[-1].chunk is chunk and start - spans[-1].end <= 1:
            start = spans.pop().start
        spans.append(Span(chunk, start, end))
        if len(spans) > 2 and spans[-2].chunk is not chunk:
            while len({id(each.chunk) for each in spans}) > 2:
                spans.popleft()

    def lines(self, since_line: int, file: str | None) -> list[Evidence]:
        lines: list[Evidence] = []
        for chunk, start, end in reversed(self._spans):
            end = start + len(chunk.data[start:end].rstrip())
            while end > start and len(lines) < _LINES:
                low, _ = chunk.bounds(end - 1)
                number, text = chunk.line_at(low), chunk.text(low, end)
                if number < since_line:
                    return lines[::-1]
                if text.strip() and not (lines and lines[-1].line == number):
                    lines.append(Evidence(line=number, text=text.rstrip(), file=file))
                end = low - 1
        return lines[::-1]

    def rows(self) -> list[str]:
        """The last few kilobytes, unnumbered."""
        if not self._spans:
            return []
        chunk, _, end = self._spans[-1]
        return chunk.data[max(end - _END_BYTES, 0) : end].decode().split("\n")

"""Follow a job's progress through a log without parsing every line that reports it."""

import contextlib
import functools
import itertools
import re
import threading
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import hyperscan

from finishd.model.verdict import Progress
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.chunks import Chunk
from finishd_parsers.joblog.iterations import Iteration, parse_iteration

_RECENT = 100
# Python can search this much in the time that Hyperscan takes to compile.
_BYTES_BEFORE_COMPILING = 128 * 1024
_GLANCE_BYTES = 8 * 1024
_STEP = TERMS["progress.step"]
_USUAL_STEP = [each.encode() for each in TERMS["progress.usual_step"].words]
_TIMED = [each.encode() for each in TERMS["progress.timed"].words]
_ANY = re.compile(_STEP.pattern.encode(), re.MULTILINE)
_NUMBERS = (
    re.compile(r"(?i)(?:step|iter|iteration|update)s?[ :=#\[(']+(\d{1,12})(?![\d.])"),
    re.compile(r"(\d{1,12}) ?/ *\d+ ?[\[\]━]"),
    re.compile(r"(?i)(?:batch|epoch)s?[ :=#\[(']+(\d{1,12})(?![\d.])"),
)


class Span(NamedTuple):
    chunk: Chunk
    start: int
    end: int


class Steps:
    """Counts steps of progress: exactly up to a hundred in a row, and roughly beyond."""

    def __init__(self) -> None:
        self.count = 0
        self.iterations = 0
        self.last_number: int | None = None
        self.last_line = 0
        self._last_key: object = None
        self._records: deque[Iteration] = deque(maxlen=_RECENT)
        self._unread: deque[Span] = deque(maxlen=2)

    def note(self, span: Span) -> None:
        if _has_step(span):
            self.count += len(self._unread) == self._unread.maxlen
            self._unread.append(span)

    def catch_up(self, *, counting: bool) -> None:
        """Bring the attributes up to date with all that was noted.

        Without `counting`, when no earlier `count` will be compared with a later one, the steps
        that only add to `count` may be left out.
        """
        only_the_last = not counting and not any(map(_may_have_records, self._unread))
        found: list[tuple[Chunk, int, str]] = []
        while self._unread and len(found) < _RECENT:
            span = self._unread.pop()
            for start, text in _last_lines(span, _RECENT - len(found)):
                found.append((span.chunk, start, text))
                if only_the_last and _numbers(text):
                    self._unread.clear()
                    break
        self._unread.clear()
        for _, _, text in reversed(found):
            self._read(text)
        if found:
            self.last_line = found[0][0].line_at(found[0][1])

    def progress(self, last_checkpoint: int | None) -> Progress | None:
        own = _steady([each for each in self._records if each.style == "megatron"])
        # Megatron-Bridge prints both styles, and perhaps TFLOP/s in the second alone.
        beside = _steady([each for each in self._records if each.style != "megatron"])
        times = [each.time_ms for each in own or beside]
        tflops = _tflops(own) or _tflops(beside)
        progress = Progress(
            last_iteration=self.last_number,
            last_checkpoint=last_checkpoint,
            mean_iteration_time_ms=_mean(times),
            tflops_per_gpu=_mean(tflops),
        )
        return None if progress == Progress() else progress

    def _read(self, text: str) -> None:
        if record := parse_iteration(text):
            self._records.append(record)
            number = record.number
            key: object = text if number is None else number
        else:
            numbers = _numbers(text)
            number = numbers[0] if numbers and not self.iterations else None
            key = numbers or text
        if key != self._last_key:
            self.count += 1
            self.iterations += record is not None
        self._last_key = key
        if number is not None:
            self.last_number = number


def _numbers(text: str) -> list[int]:
    return [int(found[1]) for regex in _NUMBERS if (found := regex.search(text))]


def _may_have_records(span: Span) -> bool:
    chunk, start, end = span
    lowered = chunk.data[start:end].lower()
    return any(words in lowered for words in _TIMED)


def _steady(records: list[Iteration]) -> list[Iteration]:
    """Without a first record that is warm-up."""
    later = sorted(each.time_ms for each in records[1:])
    return records[1:] if later and records[0].time_ms > 1.5 * later[len(later) // 2] else records


def _tflops(records: list[Iteration]) -> list[float]:
    return [each.tflops_per_gpu for each in records if each.tflops_per_gpu is not None]


def _mean(values: list[float]) -> float | None:
    return round(sum(values) / len(values), 1) if values else None


def _last_lines(span: Span, limit: int) -> Iterator[tuple[int, str]]:
    before = span.end
    for end in reversed(_search.ends(span, first_only=False)[-20 * _RECENT :]):
        if end <= before and limit:
            before, line_end = span.chunk.bounds(end - 1)
            text = span.chunk.text(before, line_end)
            if TERMS["progress.always_work"].is_in(text) or not TERMS["progress.not_work"].is_in(
                text
            ):
                limit -= 1
                yield before, text


def _has_step(span: Span) -> bool:
    chunk, start, end = span
    glance_end = min(end, start + _GLANCE_BYTES)
    at_a_glance = any(chunk.data.find(words, start, glance_end) >= 0 for words in _USUAL_STEP)
    return at_a_glance or bool(_search.ends(span, first_only=True))


class _StepSearch:
    """Python's expressions at first, and Hyperscan once compiling pays. Threads may share it."""

    def __init__(self) -> None:
        self._bytes_searched = 0
        self._lock = threading.Lock()

    def ends(self, span: Span, *, first_only: bool) -> list[int]:
        chunk, start, end = span
        self._bytes_searched += end - start
        if self._bytes_searched <= _BYTES_BEFORE_COMPILING:
            matches = _ANY.finditer(chunk.data, start, end)
            return [match.end() for match in itertools.islice(matches, 1 if first_only else None)]
        ends: list[int] = []

        def note(_id: int, _start: int, offset: int, _flags: int, _context: object) -> bool:
            ends.append(start + offset)
            return first_only

        with self._lock, contextlib.suppress(hyperscan.ScanTerminated):
            self._database.scan(chunk.data[start:end], match_event_handler=note)
        return ends

    @functools.cached_property
    def _database(self) -> hyperscan.Database:
        database = hyperscan.Database()
        database.compile(
            expressions=[pattern.encode() for pattern in _STEP.alternatives],
            ids=list(range(len(_STEP.alternatives))),
            flags=hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_MULTILINE,
        )
        return database


_search = _StepSearch()

"""Follow a job's progress through a log without parsing every line that reports it."""

import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from finishd.model.verdict import Progress
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.steps import Step, StepSearch
from finishd_parsers.joblog.iterations import Iteration

ENOUGH = 60
"""No later step asks whether more than so many followed a line."""

_RECENT = 100
_FOR_A_RHYTHM = 12
_FIRST_WINDOW_BYTES, _LARGEST_WINDOW_BYTES = 4096, 16384
_MOST_IN_VAIN = 300
_COUNTERS = re.compile(r"(?<![\d.:])\d+(?![\d.:])")

_Ends = Callable[[bytes], list[int]]


class Span(NamedTuple):
    chunk: Chunk
    start: int
    end: int

    @property
    def rows(self) -> list[str]:
        return self.chunk.data[self.start : self.end].decode().split("\n")


class Steps:
    """Counts steps of progress: exactly up to `ENOUGH` in a row, and roughly beyond."""

    def __init__(self, search: StepSearch) -> None:
        self.count = 0
        self.iterations = 0
        self.last_number: int | None = None
        self.last_overall: int | None = None
        self.last_line = 0
        self.recent: deque[Step] = deque(maxlen=_RECENT)
        self._search = search
        self._last_key: object = None
        self._records: deque[Iteration] = deque(maxlen=_RECENT)
        self._unread: deque[Span] = deque(maxlen=2)

    def note(self, span: Span) -> None:
        chunk, start, end = span
        glance = chunk.data[start : min(end, start + _FIRST_WINDOW_BYTES)]
        if self._search.is_in(glance) or (
            len(glance) < end - start and self._search.is_in(chunk.data[start:end])
        ):
            self.count += len(self._unread) == self._unread.maxlen
            self._unread.append(span)

    def catch_up(self, *, counting: bool) -> None:
        """Bring the attributes up to date with all that was noted.

        Without `counting`, when no earlier `count` will be compared with a later one, the steps
        that only add to `count` may be left out.
        """
        if not self._unread:
            return
        found: list[tuple[Chunk, int, Step]] = []
        wanted = ENOUGH if counting else _FOR_A_RHYTHM
        spans = list(reversed(self._unread))
        self._unread.clear()
        found += itertools.islice(self._last_first(spans, self._search.ends_by_line), wanted)
        if len(found) == wanted and any(step.record for *_, step in found):
            # Records give the means, for which more are needed.
            further = self._last_first(_before(spans, *found[-1][:2]), self._search.ends_of_records)
            found += itertools.islice((it for it in further if it[2].record), _RECENT - wanted)
        for _, _, step in reversed(found):
            self._add(step)
        if found:
            self.last_line = found[0][0].line_at(found[0][1])

    def progress(self, last_checkpoint: int | None) -> Progress | None:
        own = _steady([each for each in self._records if each.style == "megatron"])
        # Megatron-Bridge prints both styles, and perhaps TFLOP/s in the second alone.
        beside = _steady([each for each in self._records if each.style != "megatron"])
        times = [each.time_ms for each in own or beside]
        progress = Progress(
            last_iteration=self.last_number,
            last_checkpoint=last_checkpoint,
            mean_iteration_time_ms=_mean(times or times_ms(list(self.recent)[-_FOR_A_RHYTHM:])),
            tflops_per_gpu=_mean(_tflops(own) or _tflops(beside)),
        )
        return None if progress == Progress() else progress

    def _add(self, step: Step) -> None:
        overall = step.overall
        key: object = step.text if step.number is None else overall
        if step.record:
            self._records.append(step.record)
        elif step.number is not None and step.total in (step.number, None):
            # One line for each epoch may give the same step every time.
            key = step.number, *_COUNTERS.findall(step.text.partition(str(step.number))[0])[-1:]
        if key != self._last_key:
            self.count += 1
            self.iterations += step.record is not None
            self.recent.append(step)
        self._last_key = key
        if step.number is not None and (step.record or not self.iterations):
            self.last_number, self.last_overall = step.number, overall

    def _last_first(self, spans: list[Span], ends_in: _Ends) -> Iterator[tuple[Chunk, int, Step]]:
        return itertools.chain.from_iterable(self._steps_of(span, ends_in) for span in spans)

    def _steps_of(self, span: Span, ends_in: _Ends) -> Iterator[tuple[Chunk, int, Step]]:
        chunk, first, before = span
        size, in_vain, read = _FIRST_WINDOW_BYTES, 0, self._search.read
        while before > first and in_vain < _MOST_IN_VAIN:
            low = max(chunk.data.rfind(b"\n", first, max(before - size, first)) + 1, first)
            for end in reversed(ends_in(chunk.data[low:before])):
                if low + end <= before and in_vain < _MOST_IN_VAIN:
                    before, line_end = chunk.bounds(low + end - 1)
                    if step := read(chunk.text(before, line_end)):
                        yield chunk, before, step
                    else:
                        in_vain += 1
            before, size = min(before, low), min(2 * size, _LARGEST_WINDOW_BYTES)


def _before(spans: list[Span], chunk: Chunk, position: int) -> list[Span]:
    """What is left of `spans`, which are last first, before a place in one of them."""
    last = max(n for n, each in enumerate(spans) if each.chunk is chunk)
    own = (each for each in spans if each.chunk is chunk and each.start < position)
    return [*(each._replace(end=min(each.end, position)) for each in own), *spans[last + 1 :]]


def times_ms(steps: Sequence[Step]) -> list[float]:
    """How long a step took: as the lines say, or else by the clock between two of them."""
    if stated := [step.time_ms for step in steps if step.time_ms is not None]:
        return stated
    return [each for pair in itertools.pairwise(steps) if (each := time_between_ms(*pair))]


def time_between_ms(earlier: Step, later: Step) -> float | None:
    """Of one step, if both lines have a stamp and the second has the higher number."""
    then, now = earlier.stamp, later.stamp
    if not (then and now) or earlier.number is None or (later.number or 0) <= earlier.number:
        return None
    taken_ms = 1000 * (now.seconds - then.seconds) / ((later.number or 0) - earlier.number)
    return taken_ms if taken_ms > 0 else None


def _steady(records: list[Iteration]) -> list[Iteration]:
    """Without a first record that is warm-up."""
    later = sorted(each.time_ms for each in records[1:])
    return records[1:] if later and records[0].time_ms > 1.5 * later[len(later) // 2] else records


def _tflops(records: list[Iteration]) -> list[float]:
    return [each.tflops_per_gpu for each in records if each.tflops_per_gpu is not None]


def _mean(values: list[float]) -> float | None:
    return round(sum(values) / len(values), 1) if values else None

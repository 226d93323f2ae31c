"""Tell progress from heartbeats in the new bytes of one file."""

import itertools
import re
import string
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from finishd.model.watch import Doing
from finishd.triage.rules.rule import Role, Rule
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.scanner import Scanner
from finishd.triage.scan.steps import Step, StepSearch, step_named_in

_NOT_LETTERS = bytes(set(range(256)) - set(f"{string.ascii_letters}\n".encode()))
_CLOCK = (
    r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b|[A-Z][a-z]{2} +\d\d?\b(?= +\d\d:)|[IWEF]\d{4}\b"
    r"|\d{4}[-/]\d\d[-/]\d\dT?|\d\d/\d\d/\d{2,4}|1\d{9}(?:\.\d+|\d{3})?\b)"
    r"|(?<!\d)\d{1,4}:\d\d(?::\d\d)?(?:[.,]\d+)?"
)
_CLOCKS = re.compile(_CLOCK, re.ASCII)
# Clocks match too, so that their digits are passed over.
_COUNTERS = re.compile(
    rf"{_CLOCK}|(?<![\w.+-])(\d{{1,15}}(?:,\d{{3}})*)(?:(?: ?/ *| of )(\d{{1,15}}))?"
    r"(?![\w%]|\.\d| ?(?:m?s|sec|seconds?|min|minutes?|h|hours?|[KMGT]i?B)\b)",
    re.ASCII,
)
_LINE_CHARS = 600
_MOST_SHAPES = 100
_MOST_STALE = 20
_REMEMBERED = 48
_MOST_COUNTERS = 6
_MOST_NUMBERS = 24
_MOST_CHATTER = 16
_CHATTER_BYTES = 8192


class Memory(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """What is kept of a file's lines, as checksums. A shape is a line's letters."""

    step: int = 0
    stride: int = 1
    ruled: bool = False
    """Whether it is in a loop that a rule knows, so that no other counter is a step."""
    counted: dict[int, tuple[int, ...]] = {}
    """The whole numbers of the latest lines that might be counters, by shape."""
    said: tuple[int, ...] = ()
    chatter: tuple[int, ...] = ()
    """Shapes that came along with the steps, and so prove nothing when they come alone."""


@dataclass(slots=True)
class Found:
    steps: list[Step] = field(default_factory=list)
    """The last step, if it is new, and then those like it before it."""
    lines: int = 0
    """How many of those differ. Every rank may tell of the same step."""
    guessed: bool = False
    news: bool = False
    """Something that it had not said before follows the last step."""
    complaint: bool = False
    doing: Doing | None = None
    like_lines: int = 1
    """About how many steps all the bytes hold, if several were wanted."""
    saved: bool = False
    checkpoint: int | None = None


class LineReader:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.scanner = Scanner(rules)
        self._saves = StepSearch([rule for rule in rules if rule.role is Role.CHECKPOINT])
        self._heartbeat = TERMS["watch.heartbeat"].regex.search
        self._complaint = TERMS["watch.complaint"].regex.search
        self._announcement = TERMS["watch.announcement"].regex.search

    def read(self, data: bytes, memory: Memory, wanted: int) -> Found:
        """Brings `memory` up to date. `wanted` is the most steps that are of use."""
        chunk, found = Chunk(data), Found()
        saved_at = self._last_save(chunk, found)
        others: dict[bytes, tuple[int, str]] = {}
        last: Step | None = None
        stale = 0
        for start, end in _lines_backwards(chunk.data):
            shape = chunk.data[start:end].translate(None, _NOT_LETTERS)
            if shape in others:
                continue
            text = chunk.text(start, end)[:_LINE_CHARS]
            if (step := self.scanner.steps.read(text)) is None:
                others[shape] = start, text
            elif (key := self._key(step)) != memory.step:
                # After stale lines the loop has come round to the same number.
                memory.step, memory.ruled, last = memory.step if stale else key, True, step
                found.steps = [step, *self._like(chunk, shape, start, wanted - 1)]
                break
            else:
                stale += 1
            if len(others) >= _MOST_SHAPES or stale >= _MOST_STALE:
                found.news = stale < _MOST_STALE
                break
        if not memory.ruled and (counter := self._counter(chunk, others, memory, wanted)):
            shape, start, found.steps = counter
            found.guessed = True
            others = {each: line for each, line in others.items() if line[0] > start}
            last = found.steps[0]
        if last:
            self._take_steps(chunk, shape, found, memory)
        self._take_others(others, saved_at, found, memory)
        return found

    def _key(self, step: Step) -> int:
        """The same for a step that is only told again."""
        if step.number is None:
            return _checksum(step.text)
        if step.record or self._heartbeat(step.text):
            return _checksum(str(step.overall))
        if step.number == step.total:
            # One line for each epoch may give the same step every time.
            return _checksum(_CLOCKS.sub("", step.text))
        return _checksum(f"{step.overall} {_counters(step.text)}")

    def _like(self, chunk: Chunk, shape: bytes, before: int, most: int) -> list[Step]:
        if most <= 0:
            return []
        steps = map(self.scanner.steps.read, _of_shape(chunk, shape, before))
        return list(filter(None, itertools.islice(steps, most)))

    def _counter(
        self, chunk: Chunk, others: dict[bytes, tuple[int, str]], memory: Memory, wanted: int
    ) -> tuple[bytes, int, list[Step]] | None:
        """Where no rule knows the program, a step is a line that returns with a higher number."""
        before, seen, counter = memory.counted, {}, None
        for shape, (start, text) in itertools.islice(others.items(), _MOST_CHATTER):
            if (key := zlib.crc32(shape)) in memory.chatter or not (now := _counters(text)):
                continue
            if self._heartbeat(text) or self._complaint(text):
                continue
            seen[key] = tuple(number for number, _ in now[:_MOST_NUMBERS])
            texts = [text, *itertools.islice(_of_shape(chunk, shape, start), max(wanted - 1, 2))]
            rows = [now, *map(_counters, texts[1:])]
            if len(rows) < 3 and key in before:
                rows.append([(number, None) for number in before[key]])
            if (place := _rising_place(rows)) is not None and not self._announcement(text):
                pairs = zip(texts, rows, strict=False)
                counter = shape, start, [Step(each, *row[place], None, None) for each, row in pairs]
                seen = {key: seen[key]} | seen
                break
        memory.counted = dict(itertools.islice((seen | before | seen).items(), _MOST_COUNTERS))
        return counter

    def _take_steps(self, chunk: Chunk, shape: bytes, found: Found, memory: Memory) -> None:
        last = found.steps[0]
        numbers = [step.number for step in found.steps if step.number is not None]
        strides = [a - b for a, b in itertools.pairwise(numbers) if a > b]
        memory.stride = strides[0] if strides else memory.stride
        memory.step = memory.step or 1
        finished = last.total and (last.number or 0) + memory.stride >= last.total
        found.doing = Doing.FINISHED if finished else Doing.STEPS
        memory.ruled &= not finished
        shapes = chunk.data[-_CHATTER_BYTES:].translate(None, _NOT_LETTERS).split(b"\n")
        found.lines = 1
        if len(found.steps) > 1:
            found.lines = len({step.overall or step.text for step in found.steps})
            alike = chunk.data.translate(None, _NOT_LETTERS).split(b"\n").count(shape)
            found.like_lines = max(1, alike * found.lines // len(found.steps))
        if (count := shapes.count(shape)) >= 3 and len(set(shapes)) > 2:
            between = Counter(shapes[shapes.index(shape) :])
            beside = (
                zlib.crc32(each)
                for each, times in between.items()
                if each and each != shape and 2 <= times <= count and _is_spread(each, shapes)
            )
            memory.chatter = tuple(dict.fromkeys((*beside, *memory.chatter)))[:_MOST_CHATTER]

    def _take_others(
        self, others: dict[bytes, tuple[int, str]], saved_at: int, found: Found, memory: Memory
    ) -> None:
        doing = None
        for shape, (start, text) in reversed(others.items()):
            if self._complaint(text):
                found.complaint = True
                continue
            if zlib.crc32(shape) in memory.chatter or not any(map(str.isalnum, text)):
                continue
            heartbeat = self._heartbeat(text)
            if start == saved_at:
                doing = Doing.STEPS
            elif self._announcement(text):
                doing = Doing.ANNOUNCED
            if not heartbeat and (said := _checksum(_CLOCKS.sub("", text))) not in memory.said:
                memory.said = (said, *memory.said[: _REMEMBERED - 1])
                found.news = True
                doing = doing if doing is Doing.ANNOUNCED or start == saved_at else Doing.OTHER
        if doing and found.doing is not Doing.FINISHED:
            found.doing = doing

    def _last_save(self, chunk: Chunk, found: Found) -> int:
        """Where its line starts, or -1."""
        if ends := self._saves.ends(chunk.data):
            start, end = chunk.bounds(ends[-1] - 1)
            for line in self.scanner.scan(Chunk(chunk.data[start:end])):
                if line.saved:
                    named = step_named_in(line.saved)
                    found.saved = True
                    found.checkpoint = self._step_before(chunk, start) if named is None else named
                    return start
        return -1

    def _step_before(self, chunk: Chunk, before: int) -> int | None:
        lines = itertools.islice(_lines_backwards(chunk.data, before), _MOST_SHAPES)
        steps = (self.scanner.steps.read(chunk.text(*each)[:_LINE_CHARS]) for each in lines)
        return next((step.overall for step in steps if step), None)


def _lines_backwards(data: bytes, end: int | None = None) -> Iterator[tuple[int, int]]:
    end = len(data) if end is None else end
    while end > 0:
        start = data.rfind(b"\n", 0, end) + 1
        if start < end:
            yield start, end
        end = start - 1


def _of_shape(chunk: Chunk, shape: bytes, before: int) -> Iterator[str]:
    """The earlier lines that have it, the last first."""
    for start, end in _lines_backwards(chunk.data, before):
        if chunk.data[start:end].translate(None, _NOT_LETTERS) == shape:
            yield chunk.text(start, end)[:_LINE_CHARS]


def _is_spread(shape: bytes, shapes: list[bytes]) -> bool:
    """The lines of a short evaluation stand in one block, and a monitor's do not."""
    return (shape, shape) not in itertools.pairwise(shapes)


def _counters(text: str) -> list[tuple[int, int | None]]:
    """Its whole numbers that are no time, size or share, each with the total that follows it."""
    return [
        (int(number.replace(",", "")), int(total) if total else None)
        for number, total in _COUNTERS.findall(text)
        if number and len(number) < 20
    ]


def _rising_place(rows: Sequence[Sequence[tuple[int, int | None]]]) -> int | None:
    """Which number has risen from each line to the next, of the latest three."""
    pairs = list(itertools.pairwise(rows[:3]))
    for place in range(min(map(len, rows)) if pairs else 0):
        if all(later[place][0] > earlier[place][0] for later, earlier in pairs):
            return place
    return None


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))

"""Give each line of a real log the time at which it was written, as far as the log shows it."""

import re
from collections import Counter
from collections.abc import Iterator

from finishd.triage.scan.steps import Step, StepSearch
from finishd_parsers.joblog.stamps import parse_stamp

Run = list[tuple[float, bytes]]
"""Each line with its seconds since the first."""

_LEAST_TIMES = 10
_LEAST_S = 300
_NOT_LETTERS = re.compile("[^A-Za-z]+")
_BACKWARDS_S = 120
_NEW_RUN_S = 60
_RESUMED_S = 6 * 3600


def runs_in(data: bytes, steps: StepSearch) -> Iterator[Run]:
    """Those of five minutes or more, in which most steps have a time.

    A line's time is its stamp, or follows from the time that Megatron gives for its iterations.
    Any other line is taken to come with the one before it. A new run begins where the log's first
    stamped line comes again after a gap, or where the clock goes back or on by six hours.
    """
    lines = data.splitlines(keepends=True)
    texts = [line[:600].decode(errors="replace") for line in lines]
    stamps = list(map(parse_stamp, texts))
    styles = Counter(stamp.style for stamp in stamps if stamp)
    style = max(styles, key=styles.__getitem__, default=None)
    shapes = [_NOT_LETTERS.sub("", text)[:60] for text in texts]
    stamped = (shape for shape, stamp in zip(shapes, stamps, strict=True) if stamp)
    opening = next(stamped, None)
    rare = shapes.count(opening or "") < len(lines) / 20
    clock = _Clock()
    for line, text, stamp, shape in zip(lines, texts, stamps, shapes, strict=True):
        at = stamp.seconds if stamp and stamp.style == style else None
        if at and clock.stamp_at:
            again = rare and shape == opening and at - clock.stamp_at > _NEW_RUN_S
            if again or not -_BACKWARDS_S < at - clock.stamp_at < _RESUMED_S:
                yield from clock.usable()
                clock = _Clock()
        clock.add(line, at, steps.read(text))
    yield from clock.usable()


class _Clock:
    def __init__(self) -> None:
        self.stamp_at: float | None = None
        self._run: Run = []
        self._now = self._zero = self._step_at = 0.0
        self._number = self._times = self._steps = self._timed_steps = 0

    def add(self, line: bytes, stamp_at: float | None, step: Step | None) -> None:
        if stamp_at:
            self._zero = self._zero if self.stamp_at else stamp_at - self._now
            self.stamp_at, self._now = stamp_at, max(self._now, stamp_at - self._zero)
        elif step and step.record and step.time_ms and step.number:
            done = step.number - self._number if step.number >= self._number else step.number
            # The first step of a resumed job has a high number.
            done = done if self._timed_steps else 1
            self._now = max(self._now, self._step_at + done * step.time_ms / 1000)
        if step:
            self._number, self._step_at = step.number or 0, self._now
        timed = bool(stamp_at or (step and step.record))
        self._times += timed
        self._steps += bool(step)
        self._timed_steps += bool(step) and timed
        self._run.append((self._now, line))

    def usable(self) -> Iterator[Run]:
        long_enough = self._times >= _LEAST_TIMES and self._now >= _LEAST_S
        if long_enough and 2 * self._timed_steps >= self._steps:
            yield self._run

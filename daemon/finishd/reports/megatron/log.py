"""Read a Megatron run's log into its attempts, each of which has its own warm-up."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from finishd.errors import InputError
from finishd.reports.blocks import input_name, read_blocks
from finishd.reports.remarks import Progress, Remarks, no_progress
from finishd_parsers.joblog import cycles, iterations
from finishd_parsers.joblog.iterations import CheckpointTimer, Iteration

# Every line that matters holds one of these, in some letter case.
_WORDS = (
    b"per iteration",
    b"step time",
    b"checkpoint",
    b"cycle:",
    b"new run dir",
    b"start of train",
    b"tera flops per gpu",
    b"     rank ",
)
_STARTING = re.compile(r"(?i)\[before the start of training step\]|successfully loaded checkpoint")
_TIMED = re.compile(r"(?i)elapsed time per iteration|step time\s*:")
_CUT_SHORT = re.compile(r"(?i)(?:per iteration \(m?s\)|TFLOP/s/GPU\)|TFLOPs):\s*[\d.]+$")
_RANK = re.compile(r"\s*(?:\d+: |\[[a-z]+\d+\]:)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Attempt(msgspec.Struct, kw_only=True):
    """What was logged between two starts. `saves` counts the records before each checkpoint."""

    megatron: list[Iteration] = []
    step_time: list[Iteration] = []
    saves: list[int] = []
    effective_tflops: list[float] = []

    @property
    def records(self) -> list[Iteration]:
        """Megatron-Bridge can print both styles of line for the same iterations."""
        return self.megatron or self.step_time

    @property
    def tflops(self) -> Sequence[float | None]:
        """From the first kind of line that has any.

        Another rank prints the other kinds, so they may be more or fewer than `records`.
        """
        for records in (self.megatron, self.step_time):
            if any(each.tflops_per_gpu is not None for each in records):
                return [each.tflops_per_gpu for each in records]
        return self.effective_tflops


class Run(msgspec.Struct, kw_only=True):
    """`attempts` are those that logged an iteration."""

    attempts: list[Attempt] = []
    timers: list[CheckpointTimer] = []


def find_log(path: Path) -> Path:
    """The log that `path` names, which may be a run's folder."""
    if not path.is_dir():
        return path
    for name in ("stdout.txt", "stdout.txt.gz"):
        if (path / name).exists():
            return path / name
    raise InputError(f"{path} has no stdout.txt; name the log itself")


def read_run(log: Path, remarks: Remarks, progress: Progress = no_progress) -> Run:
    reader = _Reader()
    for number, line in _telling_lines(log, progress):
        if not reader.take(number, line):
            reason = f"no time can be read in {line.strip()[-80:]!r}"
            remarks.could_not_read(input_name(log), f"line {number}", reason)
    return Run(attempts=[each for each in reader.attempts if each.records], timers=reader.timers)


def _telling_lines(log: Path, progress: Progress) -> Iterator[tuple[int, str]]:
    number = 1
    for block in read_blocks(log, progress):
        # A log that was pasted from a web page has spaces that do not break.
        block = block.replace("\xa0".encode(), b" ")
        lowered = block.lower()
        starts = {start for word in _WORDS for start in _lines_with(lowered, word)}
        for earlier, start in itertools.pairwise([0, *sorted(starts), len(block)]):
            number += block.count(b"\n", earlier, start)
            if start < len(block):
                line = _COLOUR.sub("", block[start : block.index(b"\n", start)].decode())
                # Progress bars end their lines with a carriage return alone.
                yield from ((number, part) for part in line.split("\r"))


def _lines_with(block: bytes, word: bytes) -> Iterator[int]:
    at = block.find(word)
    while at >= 0:
        yield block.rfind(b"\n", 0, at) + 1
        at = block.find(word, block.index(b"\n", at))


class _Reader:
    def __init__(self) -> None:
        self.attempts = [Attempt()]
        self.timers: list[CheckpointTimer] = []
        self._cycle: int | None = None
        self._rank = ""
        self._ends_with_bars = False
        self._steps_lead = self._step_waits = False
        self._listed: Literal["save", "load"] | None = None
        self._listed_at = self._listed_until = 0

    def take(self, number: int, line: str) -> bool:
        """False if the line should give an iteration's time and does not."""
        if (record := iterations.parse_iteration(line)) and not self._is_cut(line):
            self._add(record, rank[0] if (rank := _RANK.match(line)) else "")
        elif _TIMED.search(line):
            return False
        elif timer := iterations.parse_checkpoint_timer(line):
            self._timed(timer)
        elif kind := iterations.parse_timer_heading(line):
            self._listed, self._listed_at, self._listed_until = kind, number, number
        elif (time_ms := iterations.parse_rank_time_ms(line)) is not None:
            self._rank_timed(number, time_ms)
        elif (tflops := iterations.parse_effective_tflops(line)) is not None:
            self.attempts[-1].effective_tflops.append(tflops)
        elif iterations.parse_saved_checkpoint(line):
            self._saved()
        elif (cycle := cycles.parse_cycle_marker(line)) is not None:
            if self._cycle is None or cycle > self._cycle:
                self._cycle = cycle
                self._restart()
        elif cycles.is_run_marker(line) or _STARTING.search(line):
            self._restart()
        return True

    def _timed(self, timer: CheckpointTimer) -> None:
        self.timers.append(timer)
        if timer.kind == "load":
            self._restart()
        else:
            self._saved()

    def _rank_timed(self, number: int, time_ms: float) -> None:
        """Other timers list their ranks too, so only the lines right below our heading count."""
        if self._listed is None or number != self._listed_until + 1:
            return
        self._listed_until = number
        if number == self._listed_at + 1:
            self._timed(CheckpointTimer(kind=self._listed, min_ms=time_ms, max_ms=time_ms))
            return
        timer = self.timers[-1]
        times = [time_ms, timer.max_ms, timer.min_ms or timer.max_ms]
        self.timers[-1] = CheckpointTimer(kind=timer.kind, min_ms=min(times), max_ms=max(times))

    def _is_cut(self, line: str) -> bool:
        """Whether it ends in a number that we use, although earlier records end with a bar."""
        self._ends_with_bars |= line.rstrip().endswith("|")
        return self._ends_with_bars and _CUT_SHORT.search(line) is not None

    def _add(self, record: Iteration, rank: str) -> None:
        if record.style == "step_time":
            if not self.attempts[-1].step_time:
                self._steps_lead = not self.attempts[-1].megatron
            self.attempts[-1].step_time.append(record)
            self._step_waits = self._steps_lead
            return
        earlier = self.attempts[-1].megatron
        before = earlier[-1].number if earlier else None
        if before is not None and record.number is not None:
            if record.number == before and (record == earlier[-1] or rank != self._rank):
                return  # The same record again, from another rank or another log handler.
            if record.number <= before:
                # The Step Time line above is then the new attempt's first, and its warm-up.
                moved = [self.attempts[-1].step_time.pop()] if self._step_waits else []
                self.attempts.append(Attempt(step_time=moved))
        self.attempts[-1].megatron.append(record)
        self._rank, self._step_waits = rank, False

    def _restart(self) -> None:
        if self.attempts[-1].records:
            self.attempts.append(Attempt())
            self._step_waits = False

    def _saved(self) -> None:
        attempt = self.attempts[-1]
        count = len(attempt.records)
        if attempt.saves[-1:] != [count]:
            attempt.saves.append(count)

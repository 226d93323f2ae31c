"""Iteration and checkpoint lines of Megatron-LM, Megatron-DeepSpeed and Megatron-Bridge.

Each parser takes one decoded line, with or without a launcher's prefix, in any letter case.
"""

import re
from typing import Literal

import msgspec

from finishd_parsers.late import compile_late

_NUMBER = r"(\d{1,15}(?:\.\d{0,20})?(?:e[+-]?\d{1,2})?)(?!\.?\d)"
_FLAGS = re.IGNORECASE | re.ASCII

IN_A_RECORD = r"(?i)elapsed time per iteration|step time ?:"
"""Quick to seek, for finding the lines to give to `parse_iteration`."""

# These four are sought in lower case, which is several times as fast as ignoring case.
_POSITION = compile_late(r"iteration\s{1,20}(\d{1,15})\s{0,20}/\s{0,20}(\d{1,15})", re.ASCII)
_ELAPSED = compile_late(rf"elapsed time per iteration \((ms|s)\):\s*{_NUMBER}", re.ASCII)
_TFLOPS = compile_late(rf"tflop(?:(?<=\(tflop)/s/gpu\)|(?<=\btflop)s):\s*{_NUMBER}", re.ASCII)
_STEP_TIME = compile_late(rf"step time\s*:\s*{_NUMBER}\s*s\b", re.ASCII)
_STEP_TFLOPS = compile_late(rf"GPU utilization:\s*{_NUMBER}\s*(?:MODEL_)?TFLOP/s/GPU", _FLAGS)
_EFFECTIVE_TFLOPS = compile_late(rf"Effective Tera Flops per GPU:\s*{_NUMBER}", _FLAGS)
# --timing-log-option gives a pair (minmax), one number (max), or a line for each rank (all).
_TIMER_NAME = r"(?<![\w-])(save|load)-checkpoint[ .]*:\s*"
_TIMER = compile_late(rf"{_TIMER_NAME}(?:\(\s*{_NUMBER}\s*,\s*{_NUMBER}\s*\)|{_NUMBER})", _FLAGS)
_TIMER_HEADING = compile_late(rf"{_TIMER_NAME}$", _FLAGS)
_RANK_TIME = compile_late(rf"\srank +\d{{1,9}}: {_NUMBER}\s*$", _FLAGS)
SAVED_CHECKPOINT = (
    r"(?i)successfully saved (?:local checkpoint|checkpoint (?:from|at) iteration)"
    r"|zero checkpoint saved|time spent on checkpoint saving|saved checkpoint \("
    r"|finished saving the checkpoint"
)
_SAVED = compile_late(SAVED_CHECKPOINT, re.ASCII)
_SAVED_AT = compile_late(r"(?:iteration\s+|global_step|iter_|step[ =_])(\d{1,15})", _FLAGS)


class Iteration(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One record, which is the mean over the run's log interval.

    Megatron-Bridge prints a `step_time` line beside Megatron's own: do not count both.
    """

    style: Literal["megatron", "step_time"]
    number: int | None
    total: int | None
    time_ms: float
    tflops_per_gpu: float | None


class CheckpointTimer(msgspec.Struct, frozen=True, kw_only=True):
    """The fastest rank's time, if the log gives it, and the slowest's."""

    kind: Literal["save", "load"]
    min_ms: float | None
    max_ms: float


class SavedCheckpoint(msgspec.Struct, frozen=True, kw_only=True):
    iteration: int | None


def parse_iteration(line: str) -> Iteration | None:
    line = line.lower()
    if elapsed := _ELAPSED.search(line):
        position, tflops = _POSITION.search(line), _TFLOPS.search(line)
        return Iteration(
            style="megatron",
            number=int(position[1]) if position else None,
            total=int(position[2]) if position else None,
            time_ms=float(elapsed[2]) * (1 if elapsed[1] == "ms" else 1000),
            tflops_per_gpu=float(tflops[1]) if tflops else None,
        )
    if step := _STEP_TIME.search(line):
        tflops = _STEP_TFLOPS.search(line)
        return Iteration(
            style="step_time",
            number=None,
            total=None,
            time_ms=float(step[1]) * 1000,
            tflops_per_gpu=float(tflops[1]) if tflops else None,
        )
    return None


def parse_checkpoint_timer(line: str) -> CheckpointTimer | None:
    if not (timer := _TIMER.search(line)):
        return None
    return CheckpointTimer(
        kind="save" if timer[1].lower() == "save" else "load",
        min_ms=float(timer[2]) if timer[2] else None,
        max_ms=float(timer[3] or timer[4]),
    )


def parse_timer_heading(line: str) -> Literal["save", "load"] | None:
    """The kind of checkpoint whose times follow, in lines for `parse_rank_time_ms`."""
    if not (heading := _TIMER_HEADING.search(line)):
        return None
    return "save" if heading[1].lower() == "save" else "load"


def parse_rank_time_ms(line: str) -> float | None:
    return float(time[1]) if (time := _RANK_TIME.search(line)) else None


def parse_effective_tflops(line: str) -> float | None:
    """Older Megatron-DeepSpeed gives each record's TFLOP/s on a line of its own."""
    return float(tflops[1]) if (tflops := _EFFECTIVE_TFLOPS.search(line)) else None


def parse_saved_checkpoint(line: str) -> SavedCheckpoint | None:
    """A save that succeeded. Starting a save or loading one does not count."""
    if not (saved := _SAVED.search(line)):
        return None
    number = _SAVED_AT.search(line, saved.start())
    return SavedCheckpoint(iteration=int(number[1]) if number else None)

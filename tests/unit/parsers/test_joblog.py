"""Megatron's lines and cycle markers."""

import msgspec
import pytest

from finishd_parsers.joblog.cycles import cycle_in_name, parse_cycle_marker
from finishd_parsers.joblog.iterations import (
    parse_checkpoint_timer,
    parse_iteration,
    parse_saved_checkpoint,
)


@pytest.mark.parametrize(
    ("parse", "line", "fields"),
    [
        (parse_iteration, "511:  [2026-01-16 07:32:39] iteration        6/     100 | elapsed time per iteration (ms): 15639.0 | throughput per GPU (TFLOP/s/GPU): 494.6 |", ("megatron", 6, 100, 15639.0, 494.6)),
        (parse_iteration, "[default7]: iteration    12695/  115311 | elapsed time per iteration (s): 105.25 | TFLOPs: 149.02 |", ("megatron", 12695, 115311, 105250.0, 149.02)),
        (parse_iteration, "ITERATION 2/9 | ELAPSED TIME PER ITERATION (MS): 12 |", ("megatron", 2, 9, 12.0, None)),
        (parse_iteration, "Step Time : 9.5s GPU utilization: 663.5MODEL_TFLOP/s/GPU", ("step_time", None, None, 9500.0, 663.5)),
        (parse_iteration, "iteration 2/9 | elapsed time per iteration (ms): nan |", None),
        (parse_checkpoint_timer, "    save-checkpoint ....: (25976.43, 25976.63)", ("save", 25976.43, 25976.63)),
        (parse_saved_checkpoint, "  successfully saved checkpoint from iteration     200 to /ckpt", (200,)),
        (parse_saved_checkpoint, "zero checkpoint saved /ckpt/global_step30/a.pt", (30,)),
        (parse_saved_checkpoint, "saving checkpoint at iteration 200", None),
    ],
)  # fmt: skip
def test_a_line_gives_its_numbers(parse, line, fields):
    record = parse(line)
    assert (record and msgspec.structs.astuple(record)) == fields


def test_a_cycle_is_numbered_by_its_marker_or_its_files_name():
    assert parse_cycle_marker("[gpu01] profiling.py:141   - Cycle: 12 Event: failure") == 12
    assert parse_cycle_marker("Cycle: 12 of profiling.py:141") is None
    assert (cycle_in_name("a_cycle3.log"), cycle_in_name("a_cycle3.log.old")) == (3, None)

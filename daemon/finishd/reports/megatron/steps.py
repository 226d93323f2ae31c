"""The times of any program's steps, as the rules of the role `step` read them."""

from collections.abc import Iterator
from pathlib import Path

from finishd.reports.blocks import read_blocks
from finishd.reports.megatron.log import Attempt, Run
from finishd.reports.remarks import Progress, no_progress
from finishd.triage.rules.load import load_rules
from finishd.triage.rules.rule import Role
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.steps import Step, StepSearch
from finishd.triage.timeline.progress import time_between_ms
from finishd_parsers.joblog.iterations import Iteration


def read_steps(log: Path, site_rules: Path | None, progress: Progress = no_progress) -> Run:
    """A step that is not timed gives no record, and a number that falls begins an attempt."""
    attempts, last = [Attempt()], None
    for step in _steps(log, site_rules, progress):
        if last and step.overall is not None and step.overall == last.overall:
            continue  # The same step from another rank, or its bar drawn again.
        if last and _began_again(last, step):
            attempts.append(Attempt())
        if time_ms := step.time_ms or (last and time_between_ms(last, step)):
            record = Iteration(
                style="megatron",
                number=step.overall,
                total=step.total,
                time_ms=time_ms,
                tflops_per_gpu=None,
            )
            attempts[-1].megatron.append(record)
        last = step if step.number is not None else last
    return Run(attempts=[each for each in attempts if each.records])


def _began_again(last: Step, step: Step) -> bool:
    """A bar that was full, or nearly so, has only reached its next epoch."""
    fell = step.overall is not None and step.overall < (last.overall or 0)
    return fell and step.total == last.total and (last.number or 0) < 0.9 * (last.total or 1e18)


def _steps(log: Path, site_rules: Path | None, progress: Progress) -> Iterator[Step]:
    search = StepSearch([rule for rule in load_rules(site_rules) if rule.role is Role.STEP])
    for block in read_blocks(log, progress):
        chunk, done = Chunk(block), 0
        for offset in search.ends(chunk.data):
            if offset > done:
                start, done = chunk.bounds(offset - 1)
                if step := search.read(chunk.text(start, done)):
                    yield step

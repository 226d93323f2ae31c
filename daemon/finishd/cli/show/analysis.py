"""An analysis for people. It does without rich, whose import would add a sixth to the wait."""

import contextlib
import shutil
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from finishd.cli.show.text import ACTION_STYLES, printable
from finishd.model.verdict import Action, Cause, DecidedBy, Progress, Verdict
from finishd.triage.logs import Analysis
from finishd_parsers.hostlist import compress_hostlist

_LABEL_WIDTH = 12
_MAX_WIDTH = 120
_CYCLES_SHOWN = 8
_PATIENCE_S = 0.4
_REDRAW_S = 0.1
_BAR_WIDTH = 24


def show_one(name: str, analysis: Analysis) -> None:
    verdict = analysis.verdict
    cause = "" if verdict.cause is Cause.UNKNOWN else click.style(f"{verdict.cause}  ", bold=True)
    click.echo(f"{_badge(verdict)}  {cause}{_dim(printable(name))}\n")
    for line in _wrapped(verdict.summary, 0):
        click.secho(line, bold=True)
    click.echo("\n".join([*_wrapped(verdict.advice, 0), ""]))
    digits = max((len(str(each.line)) for each in verdict.evidence), default=0)
    for index, evidence in enumerate(verdict.evidence):
        root = index == 0 and verdict.decided_by is not DecidedBy.NONE
        lines = _wrapped(evidence.text, digits + 5, max_lines=None if root else 2)
        gutter = f"{'>' if root else ' '} {evidence.line:{digits}}"
        for line in lines:
            click.echo(f"{_dim(gutter + ' |')} {click.style(line, dim=not root)}")
            gutter = " " * len(gutter)
    if verdict.evidence:
        click.echo()
    for label, value in _facts(analysis):
        click.echo(f"{_dim(label.ljust(_LABEL_WIDTH))}{value}")


def show_table(analyses: Sequence[tuple[str, Analysis]]) -> None:
    header = ("Log", "Action", "Cause", "Where", "Summary")
    rows = [
        (
            printable(name),
            verdict.action,
            verdict.cause,
            _where(verdict),
            printable(verdict.summary),
        )
        for name, verdict in ((name, analysis.verdict) for name, analysis in analyses)
    ]
    widths = [max(len(row[column]) for row in [header, *rows]) for column in range(4)]
    room = None
    if width := _terminal_width():
        widths[0] = min(widths[0], max(width // 3, width - sum(widths[1:]) - 68))
        room = width - sum(widths) - 8
    for row in [header, *rows]:
        name = row[0] if len(row[0]) <= widths[0] else "…" + row[0][1 - widths[0] :]
        cells = [cell.ljust(size) for cell, size in zip((name, *row[1:4]), widths, strict=True)]
        if room is None or room >= 16:
            cells.append(textwrap.shorten(row[4], room or len(row[4]), placeholder="…"))
        if row is not header:
            cells[1] = _coloured(cells[1], row[1])
        line = "  ".join(cells).rstrip()
        click.echo(_dim(line) if row is header else line)
    counts = Counter(analysis.verdict.action for _, analysis in analyses)
    totals = [
        _coloured(f"{counts[action]} {action}", action) for action in Action if counts[action]
    ]
    click.echo(f"\n{len(rows)} {'log' if len(rows) == 1 else 'logs'}: {', '.join(totals)}")


class ProgressBar:
    """On standard error, if that is a terminal, once the work turns out to be long."""

    def __init__(self, names: Sequence[str]) -> None:
        self._enabled = sys.stderr.isatty()
        self._total = sum(map(_size, names)) if self._enabled else 0
        self._done = 0
        self._name = ""
        self._next_at = time.monotonic() + _PATIENCE_S
        self._drawn = False

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[None]:
        self._name = printable(Path(name).name)
        try:
            yield
        finally:
            if self._drawn:
                click.echo("\r\x1b[K", err=True, nl=False)
                self._drawn = False

    def advance(self, size: int) -> None:
        self._done += size
        if not self._enabled or time.monotonic() < self._next_at:
            return
        self._next_at, self._drawn = time.monotonic() + _REDRAW_S, True
        text = f"{self._done / 1e6:,.0f} MB"
        if self._done <= self._total:
            bar = ("━" * (_BAR_WIDTH * self._done // self._total)).ljust(_BAR_WIDTH, "─")
            text = f"{bar} {self._done / 1e6:,.0f} of {self._total / 1e6:,.0f} MB"
        line = f"{text}  {self._name}"[: shutil.get_terminal_size().columns - 1]
        click.echo(f"\r{_dim(line)}\x1b[K", err=True, nl=False)


def _facts(analysis: Analysis) -> Iterator[tuple[str, str]]:
    verdict = analysis.verdict
    if where := _where(verdict):
        yield "Where", where
    if verdict.progress and (progress := _progress(verdict.progress)):
        yield "Progress", progress
    if verdict.resumable:
        saved = verdict.progress and verdict.progress.last_checkpoint
        yield "Resumes", f"from iteration {saved:,}" if saved else "from its last checkpoint"
    elif verdict.resumable is False and verdict.cause is not Cause.COMPLETED:
        yield "Resumes", "from the start: the log shows no checkpoint"
    if verdict.decided_by is not DecidedBy.NONE:
        yield "Decided by", f"rule {verdict.rule}" if verdict.rule else verdict.decided_by
    if len(analysis.cycles) > _CYCLES_SHOWN:
        yield "", _dim(f"{len(analysis.cycles) - _CYCLES_SHOWN} earlier cycles are in --json")
    for cycle in analysis.cycles[-_CYCLES_SHOWN:] if len(analysis.cycles) > 1 else ():
        each = cycle.verdict
        reached = each.progress and each.progress.last_iteration
        details = [_where(each), f"iteration {reached:,}" if reached else ""]
        words = f"{each.cause:14}  {', '.join(filter(None, details))}".rstrip()
        yield f"Cycle {cycle.number}", f"{_coloured(each.action.ljust(7), each.action)}  {words}"


def _where(verdict: Verdict) -> str:
    rank = "" if verdict.rank is None else f"rank {verdict.rank}"
    nodes = printable(compress_hostlist(sorted(verdict.suspect_nodes)))
    return " on ".join(filter(None, (rank, nodes)))


def _progress(progress: Progress) -> str:
    parts = []
    if progress.last_iteration is not None:
        parts.append(f"iteration {progress.last_iteration:,}")
    if progress.mean_iteration_time_ms is not None:
        parts.append(f"{progress.mean_iteration_time_ms:,.0f} ms each")
    if progress.tflops_per_gpu is not None:
        parts.append(f"{progress.tflops_per_gpu:,.0f} TFLOP/s a GPU")
    return ", ".join(parts)


def _badge(verdict: Verdict) -> str:
    word = verdict.action.upper()
    if not sys.stdout.isatty():
        return word
    return click.style(_coloured(f" {word} ", verdict.action), reverse=True)


def _coloured(text: str, action: str) -> str:
    return click.style(text, fg=ACTION_STYLES[action].split()[-1], bold=True)


def _dim(text: str) -> str:
    return click.style(text, dim=True)


def _wrapped(text: str, indent: int, max_lines: int | None = None) -> list[str]:
    """Piped text keeps its lines whole."""
    text = printable(text.expandtabs(4))
    if not (width := _terminal_width()):
        return [text]
    room = max(min(width, _MAX_WIDTH) - indent, 20)
    return textwrap.wrap(text, room, max_lines=max_lines, placeholder=" …", break_on_hyphens=False)


def _terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def _size(name: str) -> int:
    try:
        return Path(name).stat().st_size
    except OSError:
        return 0

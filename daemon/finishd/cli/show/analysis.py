"""An analysis for people. One log does without rich, whose import would add to the wait."""

import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from finishd.cli.show.text import ACTION_STYLES, printable, terminal_width
from finishd.model.verdict import Action, Cause, DecidedBy, Progress, Verdict
from finishd.triage.cause.finding import TraceStep
from finishd.triage.logs import Analysis
from finishd_parsers.hostlist import compress_hostlist

_LABEL_WIDTH = 12
_MAX_WIDTH = 120
_CYCLES_SHOWN = 8
_GOOD_SUMMARY_WIDTH = 60
_LEAST_SUMMARY_WIDTH = 16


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


def show_trace(trace: Sequence[TraceStep]) -> None:
    """Lines that one rule matched and one step treated alike share a row."""
    rows: dict[tuple[str, str, str | None], list[int]] = {}
    for each in trace:
        lines = rows.setdefault((each.step, each.note, each.rule), [])
        lines += [] if each.line is None else [each.line]
    click.echo()
    for (step, note, rule), lines in rows.items():
        more = f" and {len(lines) - 1} more" if len(lines) > 1 else ""
        where = f"line {lines[0]}{more}, {rule}: " if lines else ""
        click.echo(f"{_dim(step.ljust(_LABEL_WIDTH))}{printable(where + note)}")


def show_table(analyses: Sequence[tuple[str, Analysis]]) -> None:
    from finishd.cli.show.table import Column, heading_lines, print_rows

    verdicts = [analysis.verdict for _, analysis in analyses]
    log = Column("Log", [printable(name) for name, _ in analyses], cut_at_start=True)
    facts = [
        Column(
            "Action",
            [each.action for each in verdicts],
            paint=lambda cell: _coloured(cell, cell.strip()),
        ),
        Column("Cause", [each.cause for each in verdicts]),
        Column("Where", [_where(each) for each in verdicts]),
    ]
    columns, room = [log, *facts], sys.maxsize
    if width := terminal_width():
        rest = width - sum(column.width for column in facts) - 8
        log.width = min(log.width, max(width // 3, rest - _GOOD_SUMMARY_WIDTH))
        room = rest - log.width
    if room >= _LEAST_SUMMARY_WIDTH:
        summaries = (printable(each.summary) for each in verdicts)
        shortened = [textwrap.shorten(each, room, placeholder="…") for each in summaries]
        columns.append(Column("Summary", shortened))
    click.echo(_dim(*heading_lines(columns)))
    print_rows(columns)
    counts = Counter(each.action for each in verdicts)
    totals = [
        _coloured(f"{counts[action]} {action}", action) for action in Action if counts[action]
    ]
    click.echo(f"\n{len(verdicts)} {'log' if len(verdicts) == 1 else 'logs'}: {', '.join(totals)}")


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
    if not (width := terminal_width()):
        return [text]
    room = max(min(width, _MAX_WIDTH) - indent, 20)
    return textwrap.wrap(text, room, max_lines=max_lines, placeholder=" …", break_on_hyphens=False)

"""An analysis for people."""

import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from finishd.cli.show.text import printable, terminal_width
from finishd.cli.show.verdict import (
    LABEL_WIDTH,
    coloured,
    dim,
    show_evidence,
    where,
    whereabouts,
    wrapped,
)
from finishd.model.verdict import Action, Cause, DecidedBy, Verdict
from finishd.model.words import counted
from finishd.triage.cause.finding import TraceStep
from finishd.triage.logs import Analysis

_CYCLES_SHOWN = 8
_GOOD_SUMMARY_WIDTH = 60
_LEAST_SUMMARY_WIDTH = 16


def show_one(name: str, analysis: Analysis) -> None:
    verdict = analysis.verdict
    cause = "" if verdict.cause is Cause.UNKNOWN else click.style(f"{verdict.cause}  ", bold=True)
    click.echo(f"{_badge(verdict)}  {cause}{dim(printable(name))}\n")
    for line in wrapped(verdict.summary, 0):
        click.secho(line, bold=True)
    click.echo("\n".join([*wrapped(verdict.advice, 0), ""]))
    show_evidence(verdict.evidence, has_root=verdict.decided_by is not DecidedBy.NONE)
    if verdict.evidence:
        click.echo()
    for label, value in _facts(analysis):
        click.echo(f"{dim(label.ljust(LABEL_WIDTH))}{value}")


def show_trace(trace: Sequence[TraceStep]) -> None:
    """Lines that one rule matched and one step treated alike share a row."""
    rows: dict[tuple[str, str, str | None], list[int]] = {}
    for each in trace:
        lines = rows.setdefault((each.step, each.note, each.rule), [])
        lines += [] if each.line is None else [each.line]
    click.echo()
    for (step, note, rule), lines in rows.items():
        more = f" and {len(lines) - 1} more" if len(lines) > 1 else ""
        place = f"line {lines[0]}{more}, {rule}: " if lines else ""
        click.echo(f"{dim(step.ljust(LABEL_WIDTH))}{printable(place + note)}")


def show_table(analyses: Sequence[tuple[str, Analysis]]) -> None:
    from finishd.cli.show.table import Column, heading_lines, print_rows

    verdicts = [analysis.verdict for _, analysis in analyses]
    log = Column("Log", [printable(name) for name, _ in analyses], cut_at_start=True)
    facts = [
        Column(
            "Action",
            [each.action for each in verdicts],
            paint=lambda cell: coloured(cell, cell.strip()),
        ),
        Column("Cause", [each.cause for each in verdicts]),
        Column("Where", [where(each) for each in verdicts]),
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
    click.echo(dim(*heading_lines(columns)))
    print_rows(columns)
    counts = Counter(each.action for each in verdicts)
    totals = [coloured(f"{counts[action]} {action}", action) for action in Action if counts[action]]
    click.echo(f"\n{counted(len(verdicts), 'log')}: {', '.join(totals)}")


def _facts(analysis: Analysis) -> Iterator[tuple[str, str]]:
    verdict = analysis.verdict
    yield from whereabouts(verdict)
    if verdict.decided_by is not DecidedBy.NONE:
        yield "Decided by", f"rule {verdict.rule}" if verdict.rule else verdict.decided_by
    if len(analysis.cycles) > _CYCLES_SHOWN:
        yield "", dim(f"{len(analysis.cycles) - _CYCLES_SHOWN} earlier cycles are in --json")
    for cycle in analysis.cycles[-_CYCLES_SHOWN:] if len(analysis.cycles) > 1 else ():
        each = cycle.verdict
        reached = each.progress and each.progress.last_iteration
        details = [where(each), f"iteration {reached:,}" if reached else ""]
        words = f"{each.cause:14}  {', '.join(filter(None, details))}".rstrip()
        yield f"Cycle {cycle.number}", f"{coloured(each.action.ljust(7), each.action)}  {words}"


def _badge(verdict: Verdict) -> str:
    word = verdict.action.upper()
    if not sys.stdout.isatty():
        return word
    return click.style(coloured(f" {word} ", verdict.action), reverse=True)

"""The parts of a verdict for people. It does without rich, whose import would add to the wait."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

import click

from finishd.cli.show.text import ACTION_STYLES, printable, terminal_width
from finishd.model.verdict import Cause, Evidence, Progress, Verdict
from finishd_parsers.hostlist import compress_hostlist

LABEL_WIDTH = 12
_MAX_WIDTH = 120


def show_evidence(lines: Sequence[Evidence], *, has_root: bool, indent: int = 0) -> None:
    digits = max((len(str(each.line)) for each in lines), default=0)
    for index, evidence in enumerate(lines):
        root = index == 0 and has_root
        gutter = f"{' ' * indent}{'>' if root else ' '} {evidence.line:{digits}}"
        for line in wrapped(evidence.text, len(gutter) + 3, max_lines=None if root else 2):
            click.echo(f"{dim(gutter + ' |')} {click.style(line, dim=not root)}")
            gutter = " " * len(gutter)


def show_rows(rows: Iterable[tuple[str, str]], indent: int = 0) -> None:
    """Each text beside its label. One that is too long goes on below itself."""
    for label, text in rows:
        for line in wrapped(text, indent + LABEL_WIDTH):
            click.echo(f"{' ' * indent}{dim(label.ljust(LABEL_WIDTH))}{line}")
            label = ""


def whereabouts(verdict: Verdict) -> Iterator[tuple[str, str]]:
    """Rows on where it failed, and how far it had come."""
    if place := where(verdict):
        yield "Where", place
    if verdict.progress and (progress := _progress(verdict.progress)):
        yield "Progress", progress
    if verdict.resumable:
        saved = verdict.progress and verdict.progress.last_checkpoint
        yield "Resumes", f"from iteration {saved:,}" if saved else "from its last checkpoint"
    elif verdict.resumable is False and verdict.cause is not Cause.COMPLETED:
        yield "Resumes", "from the start: the log shows no checkpoint"


def where(verdict: Verdict) -> str:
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


def coloured(text: str, action: str) -> str:
    return click.style(text, fg=ACTION_STYLES[action].split()[-1], bold=True)


def dim(text: str) -> str:
    return click.style(text, dim=True)


def wrapped(text: str, indent: int, max_lines: int | None = None) -> list[str]:
    """Piped text keeps its lines whole."""
    text = printable(text.expandtabs(4))
    if not (width := terminal_width()):
        return [text]
    room = max(min(width, _MAX_WIDTH) - indent, 20)
    return textwrap.wrap(
        text,
        room,
        max_lines=max_lines,
        placeholder=" …",
        break_on_hyphens=False,
        break_long_words=False,
    )

"""Attempts, decisions and outcomes for people."""

from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from finishd.cli.show.text import printable, without_year
from finishd.model.decision import Decision, DecisionKind, Result
from finishd.model.ending import State
from finishd.model.story import Story
from finishd.model.words import counted, refusal_in_words
from finishd_parsers.hostlist import compress_hostlist

_STYLES = {
    DecisionKind.RESTARTED: "green",
    DecisionKind.WOULD_RESTART: "cyan",
    DecisionKind.DECLINED: "",
    DecisionKind.FAILED: "bold red",
    Result.RECOVERED: "bold green",
    Result.PROGRESSED: "green",
    Result.FAILED_AGAIN: "red",
    Result.UNKNOWN: "dim",
}
_PIPE_WIDTH = 200
_WIDTH_FOR_NAMES = 120


def make_console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, _PIPE_WIDTH)
    return console


def safe(text: str | None, style: str = "") -> Text:
    return Text(printable(text or "-"), style=style)


def plain_table(*columns: str) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="bold underline")


def print_rows(console: Console, rows: Sequence[tuple[str, Text]]) -> None:
    """Indented under a heading, each with its name or none."""
    grid = Table.grid(padding=(0, 2, 0, 0))
    grid.add_column(style="dim", no_wrap=True, min_width=8)
    grid.add_column(overflow="fold")
    for name, text in rows:
        grid.add_row(name, text)
    if rows:
        with console.capture() as captured:
            console.print(Padding(grid, (0, 0, 0, 2), expand=False))
        console.file.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def story_table(rows: Iterable[Sequence[Story]], zone: tzinfo, width: int) -> Table:
    """Each row has one attempt, or an array's tasks that ended alike, the newest first."""
    named = width >= _WIDTH_FOR_NAMES
    table = plain_table()
    for title in ("Ended", "Job", "User", *(["Name"] if named else []), "State", "Cause"):
        table.add_column(title, no_wrap=True, max_width=24)
    table.add_column("Decision")
    for alike in rows:
        story, ending = alike[0], alike[0].ending
        table.add_row(
            Text(without_year(ending.ended_at, zone), style="dim"),
            _job_cell(alike),
            safe(ending.user),
            *([safe(ending.name)] if named else []),
            Text(ending.state, style="dim" if ending.state is State.COMPLETED else ""),
            _cause_cell(story),
            _decision_cell(story),
        )
    return table


def _job_cell(alike: Sequence[Story]) -> Text:
    if len(alike) == 1:
        return safe(alike[0].ending.job_id, "bold")
    tasks = len({each.ending.job_id for each in alike})
    count = counted(tasks, "task") if tasks == len(alike) else counted(len(alike), "attempt")
    name = alike[0].ending.array_id or None if tasks > 1 else alike[0].ending.job_id
    return safe(name, "bold").append(f" ({count})", "not bold")


def _cause_cell(story: Story) -> Text:
    cell = Text(story.verdict.cause if story.verdict else "")
    if (revision := story.revision) and not revision.retry_by:
        cell.append(" (corrected)" if revision.corrected_by else " (revised)", "dim")
    return cell


def _decision_cell(story: Story) -> Text:
    if story.waiting:
        return safe(f"waits: {refusal_in_words(story.waiting.waits_for)}", "yellow")
    if (decision := story.standing_decision) is None:
        return Text()
    cell = decision_phrase(decision)
    if decision.waits_for and decision.decision is DecisionKind.WOULD_RESTART:
        cell.append(f" later: {printable(refusal_in_words(decision.waits_for))}")
    if story.outcome:
        cell.append(", ").append(label(story.outcome.result))
    return cell


def decision_phrase(decision: Decision) -> Text:
    why = printable(refusal_in_words(decision.code))
    if decision.decision is DecisionKind.DECLINED:
        return Text(f"not restarted: {why}")
    if decision.decision is DecisionKind.FAILED:
        return Text.assemble(("restart failed", _STYLES[decision.decision]), f": {why}")
    return label(decision.decision)


def label(value: DecisionKind | Result) -> Text:
    return Text.assemble((value.replace("_", " "), _STYLES[value]))


def describe_changes(decision: Decision, zone: tzinfo) -> str:
    changes, said = decision.changes, []
    if nodes := changes.get("excluded_nodes"):
        said.append(f"keep off {compress_hostlist(nodes)}")
    if memory_bytes := changes.get("memory_bytes"):
        said.append(f"{memory_bytes // 2**20:,} MiB of memory a node")
    # That of a job that waits is only a backstop, which finishd brings forward.
    if not decision.waits_for and (not_before := changes.get("not_before")):
        start = datetime.fromisoformat(not_before).astimezone(zone)
        said.append(f"not before {start:%m-%d %H:%M:%S}")
    if revived := changes.get("revived_jobs"):
        more = f" and {len(revived) - 5} more" if len(revived) > 5 else ""
        said.append(f"revive {', '.join(revived[:5])}{more}")
    return "; ".join(said)

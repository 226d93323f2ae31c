"""Messages as a table that grows a row at a time, for people."""

import sys
from collections.abc import Iterable, Sequence
from datetime import tzinfo

from rich.console import Console
from rich.text import Text

from finishd.cli.show.text import ACTION_STYLES, printable, without_year
from finishd.model.decision import DecisionKind
from finishd.model.ending import Ending
from finishd.model.incident import headline
from finishd.model.message import (
    DecisionMessage,
    FinishedMessage,
    IncidentClosed,
    IncidentOpened,
    JobRecovered,
    JobStalled,
    Message,
    NodeMessage,
    OutcomeMessage,
    RevisedMessage,
    VerdictMessage,
    decode,
)
from finishd.model.verdict import Verdict

# Rows are printed before later ones are known, so widths are fixed. A long job id pushes its row.
_WIDTHS = {"ENDED": 11, "SCHED": 6, "JOB": 10, "USER": 8, "STATE": 13, "CAUSE": 14, "ACTION": 7}
_SUMMARY_COLUMN = sum(_WIDTHS.values()) + len(_WIDTHS)
_LEAST_SUMMARY_WIDTH = 40


class MessageTable:
    """One row an ending. One that gets a verdict is shown when that arrives, with its cause."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._console = Console(highlight=False, soft_wrap=True)
        self._started = False

    def show_encoded(self, bodies: Sequence[bytes]) -> None:
        self.show(map(decode, bodies))

    def show(self, messages: Iterable[Message]) -> None:
        lines = [line for message in messages for line in self._lines(message)]
        if lines and not self._started:
            self._started = True
            header = " ".join(name.ljust(width) for name, width in _WIDTHS.items())
            lines.insert(0, Text(header + (" WHY" if self._wide else ""), style="bold"))
        if lines:
            with self._console.capture() as captured:
                self._console.print(Text("\n").join(lines))
            sys.stdout.write(captured.get())
            sys.stdout.flush()

    @property
    def _wide(self) -> bool:
        console = self._console
        return not console.is_terminal or console.width >= _SUMMARY_COLUMN + _LEAST_SUMMARY_WIDTH

    def _lines(self, message: Message) -> list[Text]:
        match message:
            case FinishedMessage(data=ending) if not ending.needs_verdict:
                return [self._row(ending, None)]
            case VerdictMessage(data=verdict):
                row = self._row(verdict.ending, verdict)
                why = printable(verdict.summary)
                if self._wide:
                    return [row.append(f" {why}", style="dim")]
                return [row, Text(f"{'':12}{why}", style="dim")]
            case DecisionMessage(data=decision):
                if decision.decision is DecisionKind.DECLINED:
                    return []
                said = f"{decision.decision.replace('_', ' ')}: {decision.reason}"
                return [Text(printable(f"{'':12}job {decision.job_id} {said}"), style="cyan")]
            case OutcomeMessage(data=outcome):
                said = f"after its restart: {outcome.result.replace('_', ' ')}"
                return [Text(printable(f"{'':12}job {outcome.job_id} {said}"), style="cyan")]
            case RevisedMessage(data=revised):
                said = f"revised from {revised.revision.previous_cause} to {revised.cause}"
                said = f"{'':12}job {revised.job_id} {said}: {revised.summary}"
                return [Text(printable(said), style="cyan")]
            case IncidentOpened(data=it):
                said = f"incident {it.incident_id} opened, {headline(it)}: {it.summary}"
                return [self._alert(message, said, "bold red")]
            case IncidentClosed(data=it):
                said = f"incident {it.incident_id} closed, {headline(it)}: {it.closed_because}"
                return [self._alert(message, said, "bold")]
            case NodeMessage(data=report):
                said = f"node {report.node} {message.event}: {report.reason}"
                return [self._alert(message, said, "bold")]
            case JobStalled(data=stall):
                cost = f" {stall.gpu_hours:,.2f} GPU-hours so far." if stall.gpu_hours else ""
                said = f"job {stall.job_id} of {stall.user} {stall.status}: {stall.reason}{cost}"
                return [self._alert(message, said, "bold red")]
            case JobRecovered(data=stall):
                said = f"job {stall.job_id} of {stall.user} recovered: {stall.reason}"
                return [self._alert(message, said, "bold")]
        return []

    def _alert(self, message: Message, said: str, style: str) -> Text:
        when = without_year(message.time, self._zone)
        cells = (when, "dim"), f" {message.data.scheduler:{_WIDTHS['SCHED']}} "
        return Text.assemble(*cells, (printable(said), style))

    def _row(self, ending: Ending, verdict: Verdict | None) -> Text:
        cells = [
            Text(without_year(ending.ended_at, self._zone), style="dim"),
            Text(ending.scheduler),
            Text(printable(ending.job_id)),
            Text(printable(ending.user or "-")),
            Text(ending.state),
            Text(verdict.cause if verdict else "-", style="bold" if verdict else ""),
            Text(verdict.action, style=ACTION_STYLES[verdict.action]) if verdict else Text("-"),
        ]
        for cell, width in zip(cells, _WIDTHS.values(), strict=True):
            cell.pad_right(width - cell.cell_len)
        return Text(" ").join(cells)

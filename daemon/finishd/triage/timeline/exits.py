"""What srun, torchrun and mpirun say of the processes that failed."""

import re
from dataclasses import dataclass

from finishd.triage.rules.rule import named_in
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.markers import EXITS, Marker
from finishd.triage.scan.prefixes import speaker_of
from finishd.triage.timeline.progress import Span

_MOST = 20_000
_FLOOD = 20
_SUMMARY_LINES = 30
_ENTRY_LINES = 2


@dataclass(kw_only=True, slots=True)
class Exit:
    """A launcher's word that a process failed. `ranks` may be a list such as `0-3,7`."""

    marker: Marker
    node: str | None
    ranks: str | None
    local_rank: str | None = None
    status: str | None = None
    """Its exit code or signal, where that has a line of its own."""
    task: int | None = None
    """The label that `srun -l` gave to the launcher."""
    line: int = 0


class Exits:
    def __init__(self) -> None:
        self.all: list[Exit] = []
        self._hosts: dict[int | None, str] = {}
        self._summaries: dict[int | None, int] = {}

    def note(self, marker: Marker, match: re.Match[str], line: int) -> None:
        """Several launchers may write at once, and only their labels tell them apart."""
        task = speaker_of(match.string).task
        node = named_in(match, "node")
        if marker is Marker.TORCHRUN_ROOT:
            self._summaries[task] = line
            self._hosts.pop(task, None)
        elif marker is Marker.TORCHRUN_HOST and node:
            self._hosts[task] = node
        elif marker is Marker.EXIT_STATUS:
            last = next((each for each in reversed(self.all[-_FLOOD:]) if each.task == task), None)
            if (
                last
                and last.status is None
                and (task is not None or line - last.line <= _ENTRY_LINES)
            ):
                last.status = named_in(match, "status")
        elif marker is Marker.TORCHRUN_RANK:
            first = line - self._summaries.pop(task, -_SUMMARY_LINES) < _SUMMARY_LINES
            kind = Marker.TORCHRUN_ROOT if first else marker
            self._add(kind, match, self._hosts.get(task), task, line)
        elif marker in EXITS or marker in (Marker.TORCHRUN_FAILED, Marker.LOST_NODE):
            self._add(marker, match, node, task, line)

    def text(self, span: Span) -> None:
        """The scanner passes over the middle of a flood, where the guilty rank's node may be."""
        if _FLOOD <= len(self.all) < _MOST:
            chunk, start, end = span
            line = chunk.line_at(start)
            for match in TERMS["marker.task_failed"].regex.finditer(chunk.data[start:end].decode()):
                self._add(Marker.TASK_FAILED, match, match["node"], None, line)

    def _add(
        self, marker: Marker, match: re.Match[str], node: str | None, task: int | None, line: int
    ) -> None:
        if len(self.all) < _MOST:
            self.all.append(
                Exit(
                    marker=marker,
                    node=node,
                    ranks=named_in(match, "rank"),
                    local_rank=named_in(match, "local"),
                    status=named_in(match, "status"),
                    task=task,
                    line=line,
                )
            )

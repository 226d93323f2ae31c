"""Why logs or folders cannot be read now. Each reason is logged when it is new."""

from collections.abc import Hashable

import structlog

from finishd.files.names import path_text
from finishd.follow.sweep import Sweep
from finishd.model.ending import Scheduler
from finishd.model.health import SourceHealth
from finishd.stages.ingest.quiet import Quiet

log = structlog.get_logger()


def cannot_read(path: str, error: Exception) -> str:
    why = error.strerror if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
    return f"cannot read {path}: {why}"


class Problems:
    def __init__(self, quiet: Quiet, event: str = "source_unreadable") -> None:
        self.of: dict[str, str] = {}
        self._quiet, self._event = quiet, event

    def note(self, source: str, problem: str | None, culprit: Hashable = None) -> None:
        if problem is None:
            self.of.pop(source, None)
        elif (problem := path_text(problem)) != self.of.get(source):
            self.of[source] = problem
            if self._quiet.allows(self._event, culprit):
                effect = "it is read as soon as it can be"
                log.warning(self._event, file=path_text(source), problem=problem, effect=effect)


def glob_health(
    scheduler: Scheduler,
    kind: str,
    sweep: Sweep,
    problems: Problems,
    unread_bytes: int | None = None,
) -> SourceHealth:
    pattern, known = sweep.pattern, sweep.known
    source = path_text(pattern.text)
    failed = [why for path, why in problems.of.items() if path in known]
    problem = next(iter(failed), problems.of.get(pattern.text))
    if len(failed) > 1:
        problem = f"{problem}, nor {len(failed) - 1:,} more"
    partial = bool(problem) and not pattern.root_failed and len(failed) < max(len(known), 1)
    if partial:
        problem = f"{problem}; the rest of {source} is being read"
    return SourceHealth(
        scheduler=scheduler,
        kind=kind,
        source=source,
        files=len(known),
        unread_bytes=unread_bytes,
        problem=problem,
        partial=partial,
    )

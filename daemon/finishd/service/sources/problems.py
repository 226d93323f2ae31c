"""Why logs or folders cannot be read now. Each reason is logged when it is new."""

from collections.abc import Hashable

import structlog

from finishd.service.sources.chunks import path_text
from finishd.service.sources.quiet import Quiet

log = structlog.get_logger()


def cannot_read(path: str, error: Exception) -> str:
    why = error.strerror if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
    return f"cannot read {path}: {why}"


class Problems:
    def __init__(self, quiet: Quiet) -> None:
        self.of: dict[str, str] = {}
        self._quiet = quiet

    def note(self, source: str, problem: str | None, culprit: Hashable = None) -> None:
        if problem is None:
            self.of.pop(source, None)
        elif (problem := path_text(problem)) != self.of.get(source):
            self.of[source] = problem
            if self._quiet.allows("source_unreadable", culprit):
                effect = "it is read as soon as it can be"
                log.warning("source_unreadable", problem=problem, effect=effect)

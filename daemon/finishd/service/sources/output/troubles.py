"""The output files that cannot be read or placed. Each is told once, and costs only its owner."""

import time
from collections.abc import Container, Iterable

import structlog

from finishd.model.ending import Ending
from finishd.service.sources.sink import path_text

log = structlog.get_logger()

_LONGEST_REST_S = 3600
_NAMED_A_LINE = 20


class Troubles:
    def __init__(self) -> None:
        self._unreadable: dict[str, str] = {}
        self._misdated: set[str] = set()
        self._rests_s: dict[str, float] = {}
        self._rests_until: dict[str, float] = {}

    def among(self, paths: Container[str]) -> str | None:
        said = (
            f"cannot read {path_text(at)}: {why}"
            for at, why in self._unreadable.items()
            if at in paths
        )
        return next(said, None)

    def note_read(self, path: str, problem: str | None) -> None:
        if problem is None:
            self._unreadable.pop(path, None)
            self._rests_s.pop(path, None)
            return
        if path not in self._unreadable:
            log.warning("output_unreadable", file=path_text(path), error=problem)
        self._unreadable[path] = problem

    def note_time(self, path: str) -> None:
        if path not in self._misdated:
            self._misdated.add(path)
            effect = "the time of its last change counts instead"
            log.warning("output_misdated", file=path_text(path), effect=effect)

    def note_guesses(self, endings: Iterable[Ending]) -> None:
        files = [
            each.details["output_file"] for each in endings if each.details.get("job_id_guessed")
        ]
        if files:
            log.warning(
                "output_not_placed",
                files=files[:_NAMED_A_LINE],
                count=len(files),
                effect="Slurm knows no job that wrote these, so the job ids come from their names",
            )

    def rest(self, path: str, first_rest_s: float) -> None:
        """After a read that hung or crashed, leave the file alone for longer each time."""
        rest_s = min(2 * self._rests_s.get(path, first_rest_s), _LONGEST_REST_S)
        self._rests_s[path], self._rests_until[path] = rest_s, time.monotonic() + rest_s

    def resting(self, path: str) -> str | None:
        """Why the file is being left alone, if it is."""
        return self._unreadable.get(path) if path in self._rests_until else None

    def rested(self) -> list[str]:
        """The files whose rest has just ended."""
        now = time.monotonic()
        over = [path for path, until in self._rests_until.items() if until <= now]
        for path in over:
            del self._rests_until[path]
        return over

    def forget(self, path: str) -> None:
        self.note_read(path, None)
        self._misdated.discard(path)
        self._rests_until.pop(path, None)

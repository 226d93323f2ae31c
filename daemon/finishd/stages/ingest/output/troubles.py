"""The output files that cannot be read or placed. Each is told once, and costs only its owner."""

import time
from collections import Counter
from collections.abc import Iterable

import structlog

from finishd.backoff import Backoff
from finishd.files.names import path_text
from finishd.model.ending import Ending
from finishd.stages.ingest.problems import Problems
from finishd.stages.ingest.quiet import Quiet

log = structlog.get_logger()

_LONGEST_REST_S = 3600
_NAMED_A_LINE = 20


class Troubles:
    def __init__(self) -> None:
        self._quiet = Quiet()
        self.problems = Problems(self._quiet, "output_unreadable")
        self._misdated: set[str] = set()
        self._failures: Counter[str] = Counter()
        self._rests_until: dict[str, float] = {}

    def note_read(self, path: str, problem: str | None, uid: int | None = None) -> None:
        self.problems.note(path, problem and f"cannot read {path}: {problem}", uid)
        if problem is None:
            self._failures.pop(path, None)

    def note_time(self, path: str, uid: int) -> None:
        if path not in self._misdated and self._quiet.allows("output_misdated", uid):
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
        self._failures[path] += 1
        rest_s = Backoff(2 * first_rest_s, _LONGEST_REST_S).pause_s(self._failures[path])
        self._rests_until[path] = time.monotonic() + rest_s

    def resting(self, path: str) -> bool:
        return path in self._rests_until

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

"""The shape of a control: ask a scheduler about jobs, and have it run one again."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from finishd.errors import FinishdError
from finishd.model.decision import Changes
from finishd.model.ending import Ending, State
from finishd.model.live import LiveJob, Phase

_CONSENT = re.compile(r"(?<![\w-])finishd:(no-)?restart(?![\w-])", re.IGNORECASE)


class RefusedError(FinishdError):
    """The scheduler understood the command and said no, so nothing was changed."""


class Fitted(NamedTuple):
    """The changes that a job can take, and a sentence for each that was left out."""

    changes: Changes
    warnings: tuple[str, ...] = ()


class Control(Protocol):
    """Every method that asks the scheduler may raise SchedulerUnavailableError."""

    forgets_soon: bool
    """Whether a restart cannot wait, so that the scheduler itself has to delay the next start."""

    def available(self) -> bool:
        """Whether the scheduler's commands are installed here."""

    def reaches(self, cluster: str) -> bool:
        """Whether the commands talk to this cluster. Job ids mean nothing on another."""

    def look_up(self, job_ids: Sequence[str]) -> dict[str, LiveJob]:
        """The jobs by the ids asked for, in a few commands. Unknown and invalid ids are absent."""

    def same_attempt(self, ending: Ending, live: LiveJob) -> bool:
        """Whether the job is still at the attempt of `ending`, and has the owner it names."""

    def as_recorded(self, ending: Ending) -> LiveJob:
        """The job as the log's record alone describes it. Runs no command."""

    def attempt_id(self, cluster: str, live: LiveJob) -> str | None:
        """The id that the log will give the job's present attempt, if that can be told."""

    def output_files(self, ending: Ending, live: LiveJob | None) -> tuple[Path, ...]:
        """The job's output file, then its error file. Touches no filesystem."""

    def fit(self, live: LiveJob, wanted: Changes) -> Fitted:
        """Leave out what this scheduler cannot do, or what would keep the job from starting."""

    def restart(self, live: LiveJob, changes: Changes) -> None:
        """Have the job run again. `live` must be fresh. May raise RefusedError."""

    def adjust(self, live: LiveJob, changes: Changes) -> Fitted:
        """After `restart`: make the changes that had to wait for it. Safe to repeat."""

    def stranded_dependents(self, live: LiveJob) -> tuple[str, ...]:
        """The jobs that will not start even if this one succeeds next time."""


def consent_in(text: str) -> bool | None:
    """What a job's comment or description says about restarts. A no outweighs a yes."""
    refusals = _CONSENT.findall(text)
    return not any(refusals) if refusals else None


def recorded_job(ending: Ending) -> LiveJob:
    """What every scheduler's record says."""
    total_bytes, account = ending.memory_requested_bytes, ending.details.get("account")
    return LiveJob(
        job_id=ending.job_id,
        user=ending.user or "",
        phase=Phase.HELD if ending.state is State.HELD else Phase.ENDED,
        state=ending.state,
        account=account if isinstance(account, str) else None,
        queue=ending.queue,
        array_id=ending.array_id or None,
        nodes=ending.nodes,
        memory_bytes=total_bytes and total_bytes // max(len(ending.nodes), 1),
    )


def same_owner(ending: Ending, live: LiveJob) -> bool:
    return ending.user in (None, live.user)


def absolute(name: object, folder: object) -> str | None:
    """`name` as seen from `folder`; None where that names no place."""
    if not isinstance(name, str) or not name:
        return None
    path = Path(folder, name) if isinstance(folder, str) else Path(name)
    return str(path) if path.is_absolute() and "\0" not in str(path) else None


def distinct_files(*names: str | None) -> tuple[Path, ...]:
    paths = {str(path): path for path in map(Path, filter(None, names))}
    paths.pop("/dev/null", None)
    return tuple(paths.values())

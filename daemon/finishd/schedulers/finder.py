"""What `finishd why` asks of a scheduler, with no more rights than any user has."""

from abc import ABC, abstractmethod

import msgspec

from finishd.model.ending import Ending, State
from finishd.model.live import LiveJob
from finishd.model.running import RunningJob

LOOK_BACK_DAYS = 30
"""For a user's last failure."""
NO_FAILURE = (State.COMPLETED, State.CANCELLED, State.REQUEUED)


class Known(msgspec.Struct, frozen=True, kw_only=True):
    """A job, or a task of an array, as the queue and the accounting have it."""

    job_id: str
    user: str
    name: str | None = None
    endings: tuple[Ending, ...] = ()
    """Oldest first."""
    over: bool = True
    """Whether the last of `endings` is how things stand."""
    live: LiveJob | None = None
    running: RunningJob | None = None
    waits_for: str | None = None
    """Why it has not started, in the scheduler's words."""
    note: str | None = None
    """What finishd has left on the job."""
    tasks: int = 1
    """Tasks that never started may share one record."""


class Finder(ABC):
    """Its methods that ask the scheduler may raise SchedulerUnavailableError."""

    @abstractmethod
    def available(self) -> bool:
        """Whether the scheduler's commands are installed here."""

    @abstractmethod
    def takes(self, job: str) -> bool:
        """Whether this has the form of one of the scheduler's ids."""

    @abstractmethod
    def find(self, job: str) -> list[Known]:
        """The job, or each task of the array. Empty if neither queue nor accounting has any."""

    @abstractmethod
    def in_queue(self, job: str) -> list[Known]:
        """The same from the queue alone."""

    @abstractmethod
    def why_absent(self, job: str) -> str:
        """A sentence on a job that `find` did not find."""

    @abstractmethod
    def last_failure(self, user: str) -> Ending | None:
        """A job that was cancelled is no failure."""

"""What the watch asks of a scheduler."""

from abc import ABC, abstractmethod

from finishd.model.running import RunningJob


class Lister(ABC):
    """Lists the running jobs, again and again. Its methods may raise SchedulerUnavailableError."""

    @abstractmethod
    def cluster(self) -> str:
        """The name that the jobs' endings will have."""

    @abstractmethod
    def running(self, user: str | None = None) -> list[RunningJob]:
        """Those that hold their nodes, suspended or not, from one query. By default, everyone's."""

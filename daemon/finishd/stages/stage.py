"""The shape of a stage: a step that the supervisor repeats on a thread of its own."""

import threading
from abc import ABC, abstractmethod

from finishd.config.settings import Config
from finishd.model.health import Health


class Stage(ABC):
    """An exception from `step` is logged and costs one round, so a step must be safe to repeat."""

    def __init__(self, name: str, wake: threading.Event | None = None) -> None:
        self.name = name
        self.wake = wake or threading.Event()
        """Set it to cut the pause between steps short."""

    @abstractmethod
    def step(self) -> float:
        """Do a bounded piece of work, and return the longest pause in seconds before the next.

        The watchdog takes a step that lasts for minutes as a sign that the stage is dead.
        """

    @abstractmethod
    def idle(self) -> bool:
        """Whether all that was there has been handled. `--once` ends when every stage is idle."""

    def health(self) -> Health:
        """Called on other threads."""
        return Health()

    def reload(self, config: Config) -> None:  # noqa: B027
        """Take on new settings. Called on the stage's thread, between steps."""

    def close(self) -> None:  # noqa: B027
        """Let go of threads, processes and connections. Called on the stage's thread."""

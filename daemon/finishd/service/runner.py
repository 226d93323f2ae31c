"""The thread that repeats one stage's step."""

import sqlite3
import threading
import time

import structlog

from finishd.backoff import Backoff
from finishd.config.settings import Config
from finishd.errors import StateError
from finishd.stages.stage import Stage
from finishd.store.database import is_damage

log = structlog.get_logger()

_BACKOFF = Backoff(first_s=0.2, longest_s=10)


class Runner(threading.Thread):
    """Repeats one stage's step. An error costs a round, unless going on cannot help."""

    def __init__(self, stage: Stage, stopping: threading.Event) -> None:
        super().__init__(name=stage.name, daemon=True)
        self.stage = stage
        self.new_config: Config | None = None
        self.fatal: BaseException | None = None
        self.failures = 0
        """Steps in a row that raised."""
        self.last_error: str | None = None
        self._step_began: float | None = None
        self._stopping = stopping

    def alive(self, stall_s: float) -> bool:
        """False once the thread has ended, or it or a helper has been busy for `stall_s`."""
        began = self._step_began
        busy_s = 0 if began is None else time.monotonic() - began
        return self.is_alive() and max(busy_s, self.stage.health().busy_s) < stall_s

    def run(self) -> None:
        while True:
            self.stage.wake.clear()
            if self._stopping.is_set():
                break
            self._step_began = time.monotonic()
            pause_s = self._step()
            self._step_began = None
            if pause_s > 0:
                (self._stopping if self.failures else self.stage.wake).wait(pause_s)
        try:
            self.stage.close()
        except (sqlite3.DatabaseError, StateError) as error:
            log.error("store_unavailable", stage=self.name, error=str(error))
        except Exception:
            log.exception("stage_close_failed", stage=self.name)

    def _step(self) -> float:
        try:
            if config := self.new_config:
                self.new_config = None
                self.stage.reload(config)
            pause_s = self.stage.step()
        except Exception as error:
            self.last_error = f"{type(error).__name__}: {error}"[:300]
            self.failures += 1
            if isinstance(error, BrokenPipeError | StateError) or is_damage(error):
                self.fatal = error
                self._stopping.set()
            elif isinstance(error, sqlite3.OperationalError):
                log.error("store_unavailable", stage=self.name, error=str(error))
            else:
                log.exception("stage_failed", stage=self.name)
            return _BACKOFF.pause_s(self.failures)
        self.failures = 0
        return pause_s

"""Takes the stages' pulse. It only reads what they keep anyway, so it costs them nothing."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.files.kernel import may_change_ids
from finishd.model.masking import mask_secrets
from finishd.service import systemd
from finishd.service.monitoring import pulse
from finishd.service.monitoring.pulse import Pulse, StagePulse
from finishd.service.runner import Runner

if TYPE_CHECKING:
    from finishd.service.monitoring.server import Server

log = structlog.get_logger()

_LOOK_EVERY_S = 1
_REWRITE_EVERY_S = 10


class Monitor:
    """The supervisor's thread calls `beat`. Any thread may call `pulse` and `counts`."""

    def __init__(self, runners: Sequence[Runner], config: Config, folder: Path | None) -> None:
        self.config = config
        self.reload_error: str | None = None
        self._runners = runners
        self._settings = config.monitoring
        self._folder = folder
        self._started_at = datetime.now(UTC).replace(microsecond=0)
        self._workdir = _workdir()
        self._server: Server | None = None
        self._told: Pulse | None = None
        self._headline = ""
        self._look_at = self._rewrite_at = 0.0
        self._unwritable = False

    def bind(self) -> None:
        """Take the port, if the settings ask for one. Raises FinishdError if it cannot be had."""
        if self._settings.port is not None:
            from finishd.service.monitoring.metrics import Metrics
            from finishd.service.monitoring.server import Server

            metrics = Metrics(self.pulse, self.counts, self._folder)
            self._server = Server(self._settings, self.pulse, metrics.render)

    def start(self) -> None:
        if self._server:
            self._server.start()
            log.info("monitoring_started", url=self._server.url)
        self.beat(at_once=True)

    def reload(self, config: Config) -> None:
        self.config, self.reload_error = config, None

    def close(self) -> None:
        self.beat(at_once=True)
        if self._server:
            self._server.close()

    def beat(self, *, at_once: bool = False) -> None:
        """Tell systemd and `finishd status` what has changed."""
        now = time.monotonic()
        if now < self._look_at and not at_once:
            return
        self._look_at = now + _LOOK_EVERY_S
        current = self.pulse()
        if current != self._told or self._unwritable or now >= self._rewrite_at:
            self._told, self._rewrite_at = current, now + _REWRITE_EVERY_S
            self._tell_systemd(current)
            self._write(current)

    def pulse(self) -> Pulse:
        healths = [runner.stage.health() for runner in self._runners]
        return Pulse(
            pid=os.getpid(),
            started_at=self._started_at,
            workdir=self._workdir,
            restart_mode=self.config.restart.mode,
            stall_s=self.config.stall_s,
            reads_as_owner=may_change_ids(),
            watches=self.config.watch.enabled,
            monitoring_url=self._server.url if self._server else None,
            reload_error=_text(self.reload_error),
            stages=tuple(
                StagePulse(
                    name=runner.name,
                    alive=runner.alive(self.config.stall_s),
                    failures=runner.failures,
                    error=_text(runner.last_error) if runner.failures else None,
                    problem=_text(health.problem),
                    warning=_text(health.warning),
                )
                for runner, health in zip(self._runners, healths, strict=True)
            ),
            sources=tuple(
                replace(each, problem=_text(each.problem))
                for health in healths
                for each in health.sources
            ),
            outages=tuple(each for health in healths for each in health.outages),
            brokers=tuple(
                replace(each, error=_text(each.error))
                for health in healths
                for each in health.brokers
            ),
        )

    def counts(self) -> Counter[str]:
        """The totals of the stages that keep some."""
        totals: Counter[str] = Counter()
        for runner in self._runners:
            totals.update(runner.stage.health().counts)
        return totals

    def _tell_systemd(self, current: Pulse) -> None:
        outages = [f"the outage {each} is not over" for each in current.outages]
        said = "; ".join(current.problems() + outages + current.warnings())
        headline = " ".join(said.split())[:500] or "All is well"
        if headline != self._headline:
            self._headline = headline
            systemd.notify(f"STATUS={headline}")

    def _write(self, current: Pulse) -> None:
        if self._folder is None:
            return
        try:
            pulse.write(self._folder, current)
            self._unwritable = False
        except OSError as error:
            if not self._unwritable:
                log.warning("status_not_written", folder=str(self._folder), error=error.strerror)
            self._unwritable = True


def _text(text: str | None) -> str | None:
    """An error may quote a secret, or a path with bytes that JSON cannot hold."""
    return text and mask_secrets(text.encode(errors="backslashreplace").decode())


def _workdir() -> str:
    try:
        return _text(os.getcwd()) or "/"  # noqa: PTH109
    except OSError:
        return "/"

"""The site's own command for whether an outage is over."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import structlog

from finishd.config.schedulers import SchedulerConfig
from finishd.errors import SchedulerUnavailableError
from finishd.model.incident import Incident
from finishd.schedulers.commands import Commands

log = structlog.get_logger()

_TIMEOUT_S = 30


class Probe:
    """It runs on a thread, since a probe of a dead filesystem hangs."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._commands = Commands(SchedulerConfig(command_timeout_s=_TIMEOUT_S))
        self._threads = ThreadPoolExecutor(thread_name_prefix="probe")
        self._running: dict[str, Future[bool]] = {}

    def passes(self, outage: Incident) -> bool | None:
        """None until a run has ended."""
        key = outage.incident_id
        if key not in self._running:
            self._running[key] = self._threads.submit(self._run, outage)
        return self._running.pop(key).result() if self._running[key].done() else None

    def _run(self, outage: Incident) -> bool:
        about = {
            "FINISHD_INCIDENT": outage.incident_id,
            "FINISHD_CAUSE": outage.cause.value,
            "FINISHD_CLUSTER": outage.cluster,
        }
        try:
            return self._commands.run(*self._command, env=about).status == 0
        except SchedulerUnavailableError as error:
            log.warning("probe_failed", problem=str(error), effect="the outage's jobs wait on")
            return False

"""The one way in which the daemon, a worker and the restarter take their settings."""

from collections.abc import Callable

import structlog
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.service.logging import set_up_logs

log = structlog.get_logger()

_NEED_A_RESTART = ("state_dir", "amqp", "monitoring")

Check = Callable[[Config], None]


class Settings:
    """`check` raises ConfigError for what the process cannot run with.

    At the start each stage refuses what it cannot use. A reload asks `check_stages` first, so that
    no stage takes on settings that another will refuse.
    """

    def __init__(
        self, load: Callable[[], Config], check: Check, check_stages: Check | None = None
    ) -> None:
        self._load, self._check, self._check_stages = load, check, check_stages
        self.at_start = load()
        check(self.at_start)
        set_up_logs(self.at_start.log_level)

    def reload(self) -> Config:
        """The new settings, but for those that hold until the next start."""
        fresh, running = self._load(), self.at_start
        kept = {name: getattr(running, name) for name in _NEED_A_RESTART}
        kept["triage"] = replace(fresh.triage, in_daemon=running.triage.in_daemon)
        config = replace(fresh, **kept)
        self._check(config)
        if self._check_stages:
            self._check_stages(config)
        set_up_logs(config.log_level)
        if ignored := [name for name, value in kept.items() if getattr(fresh, name) != value]:
            log.warning("restart_needed", settings=ignored, effect="these keep their old values")
        return config

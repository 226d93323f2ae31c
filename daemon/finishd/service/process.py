"""The one way in which the daemon, a worker and the restarter take their settings and store."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import structlog
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.service import systemd
from finishd.service.logging import set_up_logs
from finishd.store.database import Store, Subscription
from finishd.store.lock import exclusive

log = structlog.get_logger()

_NEED_A_RESTART = ("state_dir", "amqp", "monitoring")
_MIGRATION_STEP_S = 120

Check = Callable[[Config], None]


@contextmanager
def own_store(config: Config, subscriptions: Iterable[Subscription]) -> Iterator[Store]:
    """The store, which no other daemon or restarter may use meanwhile."""
    folder = config.state_path
    with exclusive(folder), Store(folder, subscriptions, on_progress=_migrating) as store:
        yield store


def _migrating(done: int, total: int) -> None:
    log.info("migrating", messages_done=done, messages=total)
    status = f"STATUS=Upgrading the store: {done:,} of {total:,} messages"
    systemd.notify(status, f"EXTEND_TIMEOUT_USEC={_MIGRATION_STEP_S * 10**6}")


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

"""All settings together."""

import os
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from finishd.config.amqp import AmqpConfig
from finishd.config.llm import LlmConfig
from finishd.config.monitoring import MonitoringConfig
from finishd.config.nodes import NodesConfig
from finishd.config.notify import NotifyConfig
from finishd.config.restart import RestartConfig
from finishd.config.schedulers import SchedulerConfig
from finishd.config.section import PositiveSeconds, Section
from finishd.config.triage import TriageConfig
from finishd.config.watch import WatchConfig
from finishd.config.web import WebConfig
from finishd.config.zone import find_zone
from finishd.model.ending import Scheduler
from finishd.schedulers import SCHEDULERS

if TYPE_CHECKING:
    _SchedulerSections = Section
else:
    _SchedulerSections = msgspec.defstruct(
        "_SchedulerSections",
        [(str(name), plugin.settings, plugin.settings()) for name, plugin in SCHEDULERS.items()],
        bases=(Section,),
        kw_only=True,
    )


class Config(_SchedulerSections, frozen=True, kw_only=True):
    """It also has a section named after each scheduler, which `of` gives."""

    state_dir: str | None = None
    """The store's folder, on a local disk. Default: systemd's, else ~/.local/state/finishd."""
    timezone: str | None = None
    """The zone of the local times in the schedulers' logs, if not this host's."""
    retention_days: Annotated[float, msgspec.Meta(gt=0, le=36500)] = 30
    """How long delivered messages stay in the store."""
    sweep_interval_s: PositiveSeconds = 1
    """How often logs are checked when no file event arrives."""
    stall_s: PositiveSeconds = 300
    """A stage that is stuck for this long counts as dead, for the watchdog and the health check."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe lines of finishd's own log that are written."""
    amqp: AmqpConfig = AmqpConfig()
    triage: TriageConfig = TriageConfig()
    llm: LlmConfig = LlmConfig()
    restart: RestartConfig = RestartConfig()
    nodes: NodesConfig = NodesConfig()
    watch: WatchConfig = WatchConfig()
    notify: NotifyConfig = NotifyConfig()
    monitoring: MonitoringConfig = MonitoringConfig()
    web: WebConfig = WebConfig()

    def __post_init__(self) -> None:
        if self.timezone is not None:
            find_zone(self.timezone)

    @property
    def zone(self) -> tzinfo:
        return find_zone(self.timezone)

    @property
    def state_path(self) -> Path:
        """`state_dir`, else systemd's StateDirectory, else the user's XDG state folder."""
        if chosen := self.state_dir or os.environ.get("STATE_DIRECTORY", "").split(":")[0]:
            return Path(chosen).expanduser()
        return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "finishd"

    def of(self, scheduler: Scheduler) -> SchedulerConfig:
        section: SchedulerConfig = getattr(self, scheduler)
        return section

"""What the schedulers' parts of `finishd init` and `finishd doctor` share. Nothing is changed."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.files.names import user_of
from finishd.model.ending import Scheduler
from finishd.model.finding import Finding, error, ok
from finishd.model.verdict import Cause
from finishd.schedulers import make_control
from finishd.schedulers.commands import Commands
from finishd_parsers.text import decode

_SETTING = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*([^#\r\n]*)", re.MULTILINE)


@dataclass
class Found:
    """A scheduler that is installed here. `notes` say what a person still has to do."""

    scheduler: Scheduler
    bin_dir: str
    environment: dict[str, str]
    """The variables that a service needs for it."""
    cluster: str | None = None
    log: str | None = None
    polled: str | None = None
    """What is asked for endings, where there is no log."""
    config_lines: list[str] = field(default_factory=list)
    """For the keys that only this scheduler has."""
    notes: list[str] = field(default_factory=list)

    @property
    def source(self) -> str | None:
        return self.log or self.polled

    def take_log(self, log: str, where: str) -> None:
        self.log = log
        if not os.path.isdir(Path(log).parent):  # noqa: PTH112
            self.notes.append(f"{log} cannot be seen from here. Run finishd {where}.")


@dataclass(frozen=True, kw_only=True)
class Checkup:
    """`discover` and `check` may raise SchedulerUnavailableError."""

    programs: tuple[str, ...]
    """The commands that finishd runs. The first one tells that the scheduler is installed."""
    variables: tuple[str, ...] = ()
    """Those that the commands need, if they are set."""
    bin_dir_variable: str | None = None
    """One that names the commands' folder, which sudo drops from PATH."""
    discover: Callable[[Found, Commands], None]
    """Fills in what the scheduler says of its cluster and its log."""
    check: Callable[[Commands, Config], Iterator[Finding]]
    if_no_answer: str
    """The remedy for commands that fail."""


def account() -> str:
    return user_of(os.geteuid()) or str(os.geteuid())


def enforces(config: Config) -> bool:
    return any(config.restart.mode_for(cause) is Mode.ENFORCE for cause in Cause)


def check_cluster(scheduler: Scheduler, name: str, config: Config) -> Iterator[Finding]:
    named = config.of(scheduler).cluster
    if named and not make_control(scheduler, config).reaches(named):
        summary = f"{scheduler}.cluster is {named}, but the commands reach {name}"
        yield error(scheduler, summary, f'set {scheduler}.cluster = "{name}"')
    else:
        yield ok(scheduler, f"the cluster {name} answers")


def number_in(settings: dict[str, str], name: str) -> int | None:
    found = re.match(r"\d+", settings.get(name, ""))
    return int(found[0]) if found else None


def file_variables(path: Path) -> dict[str, str]:
    """The assignments in a file such as systemd's EnvironmentFile; none if it cannot be read."""
    try:
        return _assignments(path.read_bytes())
    except OSError:
        return {}


def file_settings(*paths: str) -> dict[str, str]:
    """Those of the first file that can be read."""
    for path in paths:
        try:
            return settings_in(Path(path).read_bytes())
        except OSError:
            continue
    return {}


def settings_in(text: bytes) -> dict[str, str]:
    """By lower-case name."""
    return {name.lower(): value for name, value in _assignments(text).items()}


def _assignments(text: bytes) -> dict[str, str]:
    pairs = _SETTING.findall(decode(text))
    return {name: _unquoted(value.strip()) for name, value in pairs}


def _unquoted(value: str) -> str:
    return value[1:-1] if value[:1] in ("'", '"') and value[-1] == value[0] else value

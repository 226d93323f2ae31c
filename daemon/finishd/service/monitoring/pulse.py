"""What only the running process knows, and the file in which it tells `finishd status`."""

import os
from datetime import datetime
from pathlib import Path

import msgspec

from finishd.config.restart import Mode
from finishd.model.health import BrokerHealth, SourceHealth

FILE_NAME = "status.json"

_FAILURES_TO_REPORT = 3


class StagePulse(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    alive: bool
    failures: int = 0
    """Steps in a row that raised."""
    error: str | None = None
    problem: str | None = None
    warning: str | None = None


class Pulse(msgspec.Struct, frozen=True, kw_only=True):
    pid: int
    started_at: datetime
    workdir: str
    """What relative sources start from."""
    restart_mode: Mode
    stall_s: float
    reads_as_owner: bool = False
    watches: bool = False
    monitoring_url: str | None = None
    reload_error: str | None = None
    stages: tuple[StagePulse, ...] = ()
    sources: tuple[SourceHealth, ...] = ()
    brokers: tuple[BrokerHealth, ...] = ()
    outages: tuple[str, ...] = ()

    @property
    def alive(self) -> bool:
        return all(stage.alive for stage in self.stages)

    def problems(self) -> list[str]:
        """The gravest first."""
        found = [f"the stage {each.name} is stuck" for each in self.stages if not each.alive]
        found += [
            f"the stage {each.name} keeps failing: {each.error}"
            for each in self.stages
            if each.failures >= _FAILURES_TO_REPORT
        ]
        found += [
            f"the broker {each.address} is {each.state}: {each.error or 'not connected yet'}"
            for each in self.brokers
            if each.state != "up"
        ]
        found += [each.problem for each in self.sources if each.problem and not each.partial]
        found += [each.problem for each in self.stages if each.problem]
        if self.reload_error:
            found.append(f"a reload was refused, and the old settings stay: {self.reload_error}")
        return list(dict.fromkeys(found))

    def warnings(self) -> list[str]:
        found = [each.problem for each in self.sources if each.problem and each.partial]
        return found + [each.warning for each in self.stages if each.warning]


def write(folder: Path, pulse: Pulse) -> None:
    """Whole or not at all. It is not synced: after a crash it is old news anyway.

    If that fails, as on a full disk, the last pulse is removed: it may say that all is well.
    """
    try:
        _replace(folder, pulse)
    except OSError:
        (folder / FILE_NAME).unlink(missing_ok=True)
        _replace(folder, pulse)


def _replace(folder: Path, pulse: Pulse) -> None:
    draft = folder / f"{FILE_NAME}.new"
    draft.unlink(missing_ok=True)
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o640)) as file:
        file.write(msgspec.json.encode(pulse))
    draft.replace(folder / FILE_NAME)


def read(folder: Path) -> tuple[Pulse, float] | None:
    """The last pulse and when it was written, if there is one that this release understands."""
    path = folder / FILE_NAME
    try:
        return msgspec.json.decode(path.read_bytes(), type=Pulse), path.stat().st_mtime
    except (FileNotFoundError, ValueError):
        return None

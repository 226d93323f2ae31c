"""Ask each scheduler how it is set up. Every function may raise SchedulerUnavailableError."""

import os
import re
from pathlib import Path

from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.schedulers.commands import Commands
from finishd_parsers.records import decode

PROGRAMS = {
    Scheduler.SLURM: ("scontrol", "squeue", "sinfo"),
    Scheduler.CONDOR: (
        *("condor_config_val", "condor_q", "condor_history"),
        *("condor_status", "condor_qedit", "condor_release"),
    ),
    Scheduler.LSF: ("lsid", "bjobs", "brequeue"),
}
"""The commands that finishd runs. The first one tells that the scheduler is installed."""

_SETTING = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*([^#\r\n]*)", re.MULTILINE)


def slurm_settings(commands: Commands) -> dict[str, str]:
    """The running controller's settings, by lower-case name."""
    return _settings(commands.output("scontrol", "show", "config"))


def slurm_file_settings() -> dict[str, str]:
    """What slurm.conf itself says, for when the controller is down."""
    named = os.environ.get("SLURM_CONF")
    return _first_file(
        [named] if named else ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf"]
    )


def slurm_jobcomp(settings: dict[str, str]) -> str | None:
    if settings.get("jobcomptype", "").lower().endswith("filetxt"):
        return settings.get("jobcomploc") or "/var/log/slurm_jobcomp.log"
    return None


def slurm_has_database(settings: dict[str, str]) -> bool:
    return settings.get("accountingstoragetype", "").lower().endswith("slurmdbd")


def condor_setting(commands: Commands, name: str) -> str | None:
    done = commands.run("condor_config_val", name)
    if done.status != 0 and "not defined" not in done.complaint.lower():
        raise SchedulerUnavailableError(done.complaint)
    return (decode(done.stdout).strip() or None) if done.status == 0 else None


def lsf_cluster(commands: Commands) -> str:
    if found := re.search(r"My cluster name is (\S+)", decode(commands.output("lsid"))):
        return found[1]
    raise SchedulerUnavailableError("lsid names no cluster")


def lsf_share_dir() -> Path | None:
    from_file = _first_file([f"{os.environ.get('LSF_ENVDIR') or '/etc'}/lsf.conf"])
    folder = os.environ.get("LSB_SHAREDIR") or from_file.get("lsb_sharedir")
    return Path(folder) if folder else None


def lsf_settings(commands: Commands) -> dict[str, str]:
    return _settings(commands.output("bparams", "-a"))


def file_variables(path: Path) -> dict[str, str]:
    """The assignments in a file such as systemd's EnvironmentFile; none if it cannot be read."""
    try:
        return _assignments(path.read_bytes())
    except OSError:
        return {}


def _first_file(paths: list[str]) -> dict[str, str]:
    for path in paths:
        try:
            return _settings(Path(path).read_bytes())
        except OSError:
            continue
    return {}


def _settings(text: bytes) -> dict[str, str]:
    return {name.lower(): value for name, value in _assignments(text).items()}


def _assignments(text: bytes) -> dict[str, str]:
    pairs = _SETTING.findall(decode(text.removeprefix(b"\xef\xbb\xbf")))
    return {name: _unquoted(value.strip()) for name, value in pairs}


def _unquoted(value: str) -> str:
    return value[1:-1] if value[:1] in ("'", '"') and value[-1] == value[0] else value

"""Find the schedulers of this host and their logs."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from finishd.checkup import site
from finishd.config.schedulers import SchedulerConfig
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.schedulers.commands import Commands

# Variables that name the commands' folder, which sudo drops from PATH.
_BIN_DIRS = {Scheduler.LSF: "LSF_BINDIR"}
_ENVIRONMENT = {
    Scheduler.SLURM: ("SLURM_CONF",),
    Scheduler.CONDOR: ("CONDOR_CONFIG",),
    Scheduler.LSF: ("LSF_ENVDIR", "LSF_SERVERDIR", "LSF_LIBDIR", "LSF_BINDIR"),
}


@dataclass
class Found:
    """A scheduler that is installed here. `notes` say what a person still has to do."""

    scheduler: Scheduler
    bin_dir: str
    environment: dict[str, str]
    """The variables that a service needs for it."""
    cluster: str | None = None
    log: str | None = None
    sacct: bool = False
    notes: list[str] = field(default_factory=list)


def discover() -> list[Found]:
    installed = []
    for scheduler, look in _LOOKS.items():
        program = site.PROGRAMS[scheduler][0]
        named = os.environ.get(_BIN_DIRS.get(scheduler, ""))
        if not (path := shutil.which(program) or (named and shutil.which(program, path=named))):
            continue
        names = (name for name in _ENVIRONMENT[scheduler] if os.environ.get(name))
        environment = {name: os.environ[name] for name in names}
        found = Found(scheduler, str(Path(path).absolute().parent), environment)
        try:
            look(found, Commands(SchedulerConfig(bin_dir=found.bin_dir, command_timeout_s=20)))
        except SchedulerUnavailableError as error:
            found.notes.append(f"It does not answer: {error}.")
        installed.append(found)
    return installed


def _slurm(found: Found, commands: Commands) -> None:
    try:
        settings = site.slurm_settings(commands)
    except SchedulerUnavailableError as error:
        if not (settings := site.slurm_file_settings()):
            raise
        found.notes.append(f"It does not answer, so slurm.conf was read: {error}.")
    # Slurm lowers the name that slurm.conf gives.
    found.cluster = settings.get("clustername", "").lower() or None
    log = site.slurm_jobcomp(settings)
    if site.slurm_has_database(settings) and not (log and os.path.exists(log)):  # noqa: PTH110
        found.sacct = True
    elif log:
        _take(found, log, "on the host of slurmctld")
    else:
        found.notes.append(
            "It keeps no record of finished jobs. Set JobCompType=jobcomp/filetxt and "
            "JobCompLoc=/var/log/slurm/jobcomp.log in slurm.conf, and restart slurmctld."
        )


def _condor(found: Found, commands: Commands) -> None:
    # A log of any other account than HTCondor's is taken for a user's own.
    if ids := os.environ.get("CONDOR_IDS") or site.condor_setting(commands, "CONDOR_IDS"):
        found.environment["CONDOR_IDS"] = ids
    if log := site.condor_setting(commands, "EVENT_LOG"):
        _take(found, log, "on the access point")
    else:
        found.notes.append(
            "It keeps no global event log. Set EVENT_LOG as deploy/examples/condor.toml shows, "
            "and run condor_reconfig."
        )


def _lsf(found: Found, commands: Commands) -> None:
    share = site.lsf_share_dir()
    try:
        found.cluster = site.lsf_cluster(commands)
    except SchedulerUnavailableError as error:
        logs = list(share.glob("*/logdir/lsb.acct")) if share else []
        if len(logs) != 1:
            raise
        found.cluster = logs[0].parents[1].name
        found.notes.append(f"It does not answer, so its folders were searched: {error}.")
    if share:
        _take(found, str(share / found.cluster / "logdir" / "lsb.acct"), "on a management host")
    else:
        found.notes.append("No lsf.conf names LSB_SHAREDIR. Source profile.lsf first.")


def _take(found: Found, log: str, where: str) -> None:
    found.log = log
    if not os.path.isdir(Path(log).parent):  # noqa: PTH112
        found.notes.append(f"{log} cannot be seen from here. Run finishd {where}.")


_LOOKS: dict[Scheduler, Callable[[Found, Commands], None]] = {
    Scheduler.SLURM: _slurm,
    Scheduler.CONDOR: _condor,
    Scheduler.LSF: _lsf,
}

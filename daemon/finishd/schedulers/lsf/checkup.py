"""Find LSF and its log on this host, and check its settings and our rights."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.model.finding import Finding, warning
from finishd.schedulers.checkup import (
    Checkup,
    Found,
    account,
    check_cluster,
    enforces,
    file_settings,
    number_in,
    settings_in,
)
from finishd.schedulers.commands import Commands
from finishd.schedulers.lsf.control import LsfControl, cluster_name
from finishd_parsers.text import decode


def _discover(found: Found, commands: Commands) -> None:
    share = share_dir()
    try:
        found.cluster = cluster_name(commands)
    except SchedulerUnavailableError as error:
        logs = list(share.glob("*/logdir/lsb.acct")) if share else []
        if len(logs) != 1:
            raise
        found.cluster = logs[0].parents[1].name
        found.notes.append(f"It does not answer, so its folders were searched: {error}.")
    if share:
        found.take_log(str(share / found.cluster / "logdir" / "lsb.acct"), "on a management host")
    else:
        found.notes.append("No lsf.conf names LSB_SHAREDIR. Source profile.lsf first.")


def _check(commands: Commands, config: Config) -> Iterator[Finding]:
    name = cluster_name(commands)
    LsfControl(config).look_up(["1"])
    yield from check_cluster(Scheduler.LSF, name, config)
    if config.restart.mode is not Mode.OFF and commands.exist("bparams"):
        period_s = number_in(settings_in(commands.output("bparams", "-a")), "clean_period")
        if period_s is not None and period_s <= config.restart.max_backoff_s:
            summary = f"LSF forgets a job after {period_s} s, and a restart may wait for longer"
            yield warning("lsf", summary, "raise CLEAN_PERIOD, or lower restart.max_backoff_s")
    if enforces(config) and os.geteuid() != 0 and commands.exist("lsclusters"):
        # Administrators may also be named by their group, so this is only a warning.
        said = decode(commands.run("lsclusters", "-l", name).stdout)
        admins = re.search(r"LSF administrators:(.*)", said)
        if admins and account() not in admins[1].split():
            remedy = f"add {account()} to Administrators in lsf.cluster.{name}"
            yield warning("lsf", f"{account()} is not named as an LSF administrator", remedy)


def share_dir() -> Path | None:
    from_file = file_settings(f"{os.environ.get('LSF_ENVDIR') or '/etc'}/lsf.conf")
    folder = os.environ.get("LSB_SHAREDIR") or from_file.get("lsb_sharedir")
    return Path(folder) if folder else None


CHECKUP = Checkup(
    programs=("lsid", "bjobs", "brequeue"),
    variables=("LSF_ENVDIR", "LSF_SERVERDIR", "LSF_LIBDIR", "LSF_BINDIR"),
    bin_dir_variable="LSF_BINDIR",
    discover=_discover,
    check=_check,
    if_no_answer="check mbatchd, and set LSF_ENVDIR as profile.lsf does; LSF must be 10.1",
)

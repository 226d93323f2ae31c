"""Find Slurm and its log on this host, and check its settings and our rights."""

import os
import re
from collections.abc import Iterator

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.model.finding import Finding, error, ok, warning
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
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.settings import slurm_section
from finishd.schedulers.slurm.submissions import CONTROLLER_SHOWS_LINE_FROM
from finishd_parsers.text import decode

_LEAST_MIN_JOB_AGE_S = 300
_LEAST_REQUEUE_DELAY_S = 10


def _discover(found: Found, commands: Commands) -> None:
    try:
        settings = _settings(commands)
    except SchedulerUnavailableError as error:
        if not (settings := _file_settings()):
            raise
        found.notes.append(f"It does not answer, so slurm.conf was read: {error}.")
    # Slurm lowers the name that slurm.conf gives.
    found.cluster = settings.get("clustername", "").lower() or None
    log = _jobcomp(settings)
    if _has_database(settings) and not (log and os.path.exists(log)):  # noqa: PTH110
        found.polled = "slurmdbd, through sacct"
        found.config_lines = [
            "# There is no jobcomp file on this host, so slurmdbd is polled.",
            "sacct = true",
        ]
    elif log:
        found.take_log(log, "on the host of slurmctld")
    else:
        found.notes.append(
            "It keeps no record of finished jobs. Set JobCompType=jobcomp/filetxt and "
            "JobCompLoc=/var/log/slurm/jobcomp.log in slurm.conf, and restart slurmctld."
        )


def _check(commands: Commands, config: Config) -> Iterator[Finding]:
    section, settings = slurm_section(config), _settings(commands)
    yield from check_cluster(Scheduler.SLURM, settings.get("clustername", "?"), config)
    log = _jobcomp(settings)
    if section.logs and log is None:
        remedy = "set JobCompType=jobcomp/filetxt in slurm.conf, or slurm.sacct = true"
        yield warning("slurm", "this cluster writes no jobcomp file", remedy)
    lax = "associations" not in settings.get("accountingstorageenforce", "")
    if section.logs and not section.cluster and _has_database(settings) and lax:
        summary = "the jobs of users without an association will count as another cluster's"
        yield warning("slurm", summary, f'set slurm.cluster = "{settings.get("clustername")}"')
    if section.sacct:
        done = commands.run("sacct", "--noheader", "--allocations", "--starttime=now-1")
        if done.status == 0:
            yield ok("slurm", "slurmdbd answers")
        else:
            yield error("slurm", done.complaint, "check slurmdbd, or follow a jobcomp file")
    yield from _check_ages(settings, config)
    if config.restart.mode is not Mode.OFF:
        yield from _check_chains(config, settings)
    flags = settings.get("accountingstoreflags", "").lower()
    if config.restart.leave_note and _has_database(settings) and "job_comment" not in flags:
        summary = "a note on a job is lost when the controller forgets the job"
        yield warning("slurm", summary, "add job_comment to AccountingStoreFlags in slurm.conf")
    hidden = "jobs" in settings.get("privatedata", "").lower()
    if (hidden or enforces(config)) and not _has_level(commands, settings, "operator", "admin"):
        verb = "see" if hidden else "restart"
        remedy = f"sacctmgr add user {account()} account=root adminlevel=operator"
        if not _has_database(settings):
            remedy = "run finishd, or `finishd restarter`, as SlurmUser"
        yield warning("slurm", f"{account()} may {verb} only its own jobs", remedy)
    if config.nodes.drain is Mode.ENFORCE and not config.nodes.drain_command:
        yield _check_draining(commands, settings)


def _check_draining(commands: Commands, settings: dict[str, str]) -> Finding:
    if _has_level(commands, settings, "admin"):
        return ok("slurm", f"{account()} may drain nodes")
    remedy = f"sacctmgr modify user {account()} set adminlevel=admin"
    if not _has_database(settings):
        remedy = "run finishd, or `finishd restarter`, as SlurmUser"
    return error(
        "slurm", f"{account()} may not drain nodes", f"{remedy}, or set nodes.drain_command"
    )


def _check_ages(settings: dict[str, str], config: Config) -> Iterator[Finding]:
    section, least_s = slurm_section(config), _LEAST_MIN_JOB_AGE_S
    if section.sacct and not section.logs:
        least_s = max(least_s, round(3 * section.sacct_interval_s))
    # With 0, Slurm never purges a job.
    if 0 < (age_s := number_in(settings, "minjobage") or 0) < least_s:
        summary = f"MinJobAge is {age_s} s, so jobs may be purged before finishd has seen them"
        yield warning("slurm", summary, f"set MinJobAge={least_s} in slurm.conf")
    else:
        yield ok("slurm", f"MinJobAge is {age_s} s")
    if config.restart.mode is Mode.OFF:
        return
    if settings.get("jobrequeue", "1").lower() in ("0", "no"):
        remedy = "set JobRequeue=1 in slurm.conf, or have users add sbatch --requeue"
        yield warning("slurm", "jobs cannot be requeued by default", remedy)
    # requeue_delay came with 25.11, and defaults to cred_expire.
    delay = re.search(r"(requeue_delay)=(\d+)", settings.get("schedulerparameters", ""))
    delay = delay or re.search(r"(cred_expire)=(\d+)", settings.get("authinfo", ""))
    if delay and int(delay[2]) < _LEAST_REQUEUE_DELAY_S:
        summary = f"with {delay[0]}, a job may run again before finishd has changed it"
        yield warning("slurm", summary, f"set {delay[1]}={_LEAST_REQUEUE_DELAY_S} or more")


def _check_chains(config: Config, settings: dict[str, str]) -> Iterator[Finding]:
    commands = SlurmCommands(slurm_section(config))
    if _has_database(settings) and commands.exist("sacct"):
        yield ok("slurm", "slurmdbd shows what a job was waiting for")
    else:
        hidden = "why a job was waiting"
        if commands.release("scontrol") < CONTROLLER_SHOWS_LINE_FROM:
            hidden = "a dependency that has been met"
        summary = (
            f"without sacct, Slurm cannot show {hidden}, so a job that only seems to have a "
            "successor is not restarted"
        )
        remedy = "put sacct beside squeue" if _has_database(settings) else "run slurmdbd"
        yield warning("slurm", summary, remedy)
    if "kill_invalid_depend" in settings.get("dependencyparameters", ""):
        summary = "Slurm cancels the afterok children of a failed job before they can be revived"
        yield warning("slurm", summary, "remove kill_invalid_depend from DependencyParameters")


def _has_level(commands: Commands, settings: dict[str, str], *levels: str) -> bool:
    if os.geteuid() == 0 or settings.get("slurmuser", "").partition("(")[0] == account():
        return True
    if not _has_database(settings) or not commands.exist("sacctmgr"):
        return False
    done = commands.run("sacctmgr", "-nP", "show", "user", f"name={account()}", "format=AdminLevel")
    return decode(done.stdout).strip().lower().startswith(levels)


def _settings(commands: Commands) -> dict[str, str]:
    """The running controller's settings, by lower-case name."""
    return settings_in(commands.output("scontrol", "show", "config"))


def _file_settings() -> dict[str, str]:
    """What slurm.conf itself says, for when the controller is down."""
    named = os.environ.get("SLURM_CONF")
    usual = "/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf"
    return file_settings(named) if named else file_settings(*usual)


def _jobcomp(settings: dict[str, str]) -> str | None:
    if settings.get("jobcomptype", "").lower().endswith("filetxt"):
        return settings.get("jobcomploc") or "/var/log/slurm_jobcomp.log"
    return None


def _has_database(settings: dict[str, str]) -> bool:
    return settings.get("accountingstoragetype", "").lower().endswith("slurmdbd")


CHECKUP = Checkup(
    programs=("scontrol", "squeue", "sinfo"),
    variables=("SLURM_CONF",),
    discover=_discover,
    check=_check,
    if_no_answer="check slurmctld and munge, and set SLURM_CONF if slurm.conf is elsewhere",
)

"""Checks of each scheduler: its commands, its settings, and our rights. Nothing is changed."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from finishd.checkup import site
from finishd.checkup.finding import Finding, error, ok, warning
from finishd.checkup.host import account
from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.model.verdict import Cause
from finishd.schedulers.commands import Commands
from finishd.schedulers.condor.authors import ordinary_author
from finishd.schedulers.controls import make_control
from finishd_parsers.records import decode

_LEAST_MIN_JOB_AGE_S = 300
_LEAST_REQUEUE_DELAY_S = 10
_CONDOR_ATTRIBUTES = ("Owner", "Iwd", "Out", "Err")
_NO_ANSWER = {
    Scheduler.SLURM: "check slurmctld and munge, and set SLURM_CONF if slurm.conf is elsewhere",
    Scheduler.CONDOR: "check the schedd, and set CONDOR_CONFIG if its config is elsewhere",
    Scheduler.LSF: "check mbatchd, and set LSF_ENVDIR as profile.lsf does; LSF must be 10.1",
}


def is_used(scheduler: Scheduler, config: Config) -> bool:
    section, slurm = config.of(scheduler), config.slurm
    other_source = scheduler is Scheduler.SLURM and (slurm.sacct or slurm.output)
    return bool(section.logs or section.bin_dir or other_source)


def check_scheduler(scheduler: Scheduler, config: Config) -> Iterator[Finding]:
    commands = Commands(config.of(scheduler))
    polled = scheduler is Scheduler.SLURM and config.slurm.sacct
    grave = error if polled or _enforces(config) else warning
    programs = (*site.PROGRAMS[scheduler], *(["sacct"] if polled else []))
    if missing := [name for name in programs if not commands.exist(name)]:
        place = config.of(scheduler).bin_dir or "PATH"
        summary = f"{', '.join(missing)} not found in {place}, so jobs cannot be restarted"
        yield grave(scheduler, summary, f"set {scheduler}.bin_dir to the commands' folder")
        return
    try:
        yield from _CHECKS[scheduler](commands, config)
    except SchedulerUnavailableError as problem:
        yield grave(scheduler, str(problem), _NO_ANSWER[scheduler])


def _enforces(config: Config) -> bool:
    return any(config.restart.mode_for(cause) is Mode.ENFORCE for cause in Cause)


def _check_cluster(scheduler: Scheduler, name: str, config: Config) -> Iterator[Finding]:
    named = config.of(scheduler).cluster
    if named and not make_control(scheduler, config).reaches(named):
        summary = f"{scheduler}.cluster is {named}, but the commands reach {name}"
        yield error(scheduler, summary, f'set {scheduler}.cluster = "{name}"')
    else:
        yield ok(scheduler, f"the cluster {name} answers")


def _number(settings: dict[str, str], name: str) -> int | None:
    found = re.match(r"\d+", settings.get(name, ""))
    return int(found[0]) if found else None


def _slurm(commands: Commands, config: Config) -> Iterator[Finding]:
    settings = site.slurm_settings(commands)
    yield from _check_cluster(Scheduler.SLURM, settings.get("clustername", "?"), config)
    log = site.slurm_jobcomp(settings)
    if config.slurm.logs and log is None:
        remedy = "set JobCompType=jobcomp/filetxt in slurm.conf, or slurm.sacct = true"
        yield warning("slurm", "this cluster writes no jobcomp file", remedy)
    if config.slurm.sacct:
        done = commands.run("sacct", "--noheader", "--allocations", "--starttime=now-1")
        if done.status == 0:
            yield ok("slurm", "slurmdbd answers")
        else:
            yield error("slurm", done.complaint, "check slurmdbd, or follow a jobcomp file")
    yield from _check_slurm_ages(settings, config)
    hidden = "jobs" in settings.get("privatedata", "").lower()
    if (hidden or _enforces(config)) and not _is_slurm_operator(commands, settings):
        verb = "see" if hidden else "restart"
        remedy = f"sacctmgr add user {account()} account=root adminlevel=operator"
        if not site.slurm_has_database(settings):
            remedy = "run finishd, or `finishd restarter`, as SlurmUser"
        yield warning("slurm", f"{account()} may {verb} only its own jobs", remedy)


def _check_slurm_ages(settings: dict[str, str], config: Config) -> Iterator[Finding]:
    least_s = _LEAST_MIN_JOB_AGE_S
    if config.slurm.sacct and not config.slurm.logs:
        least_s = max(least_s, round(3 * config.slurm.sacct_interval_s))
    # With 0, Slurm never purges a job.
    if 0 < (age_s := _number(settings, "minjobage") or 0) < least_s:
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


def _is_slurm_operator(commands: Commands, settings: dict[str, str]) -> bool:
    if os.geteuid() == 0 or settings.get("slurmuser", "").partition("(")[0] == account():
        return True
    if not site.slurm_has_database(settings) or not commands.exist("sacctmgr"):
        return False
    done = commands.run("sacctmgr", "-nP", "show", "user", f"name={account()}", "format=AdminLevel")
    return decode(done.stdout).strip().lower().startswith(("operator", "admin"))


def _condor(commands: Commands, config: Config) -> Iterator[Finding]:
    def names(setting: str) -> list[str]:
        return re.split(r"[\s,]+", (site.condor_setting(commands, setting) or "").lower())

    commands.output("condor_q", "-totals")
    yield ok("condor", "the schedd answers")
    if event_log := site.condor_setting(commands, "EVENT_LOG"):
        yield from _check_author(Path(event_log))
        logged = names("EVENT_LOG_JOB_AD_INFORMATION_ATTRS")
        if missing := [name for name in _CONDOR_ATTRIBUTES if name.lower() not in logged]:
            remedy = "set EVENT_LOG_JOB_AD_INFORMATION_ATTRS as in deploy/examples/condor.toml"
            yield warning("condor", f"the event log lacks jobs' {', '.join(missing)}", remedy)
        if names("EVENT_LOG_MAX_ROTATIONS") in (["1"], [""]):
            summary = "only one archive of the event log is kept, so an outage can lose endings"
            yield warning("condor", summary, "set EVENT_LOG_MAX_ROTATIONS = 5")
    if config.restart.mode is not Mode.OFF and "finishd" not in names("JOB_TRANSFORM_NAMES"):
        remedy = "copy deploy/condor/finishd-transform.conf to /etc/condor/config.d/"
        yield warning("condor", "a failed job leaves the queue, and cannot be restarted", remedy)
    if _enforces(config) and os.geteuid() != 0:
        trusted = {name.partition("@")[0] for name in names("QUEUE_SUPER_USERS")}
        if account().lower() not in trusted:
            remedy = f"set QUEUE_SUPER_USERS = $(QUEUE_SUPER_USERS), {account()}"
            yield warning("condor", f"{account()} may restart only its own jobs", remedy)
        yield from _check_user_record(commands)


def _check_user_record(commands: Commands) -> Iterator[Finding]:
    """HTCondor 23 refuses even a queue super user until that account has submitted a job."""
    if commands.exist("condor_qusers"):
        done = commands.run("condor_qusers", "-af", "User")
        known = {name.partition("@")[0] for name in decode(done.stdout).split()}
        if done.status == 0 and account() not in known:
            summary = f"the schedd has no record of {account()}, and may refuse its restarts"
            remedy = f"as {account()}, once: condor_submit /dev/null executable=/bin/true -queue 1"
            yield warning("condor", summary, remedy)


def _check_author(event_log: Path) -> Iterator[Finding]:
    try:
        status = event_log.stat()
    except OSError:
        return
    if author := ordinary_author(Scheduler.CONDOR, status.st_uid):
        summary = f"{event_log} belongs to {author}, so every job in it would count as theirs"
        ids = f"CONDOR_IDS={status.st_uid}.{status.st_gid}"
        yield warning("condor", summary, f"if that is HTCondor's account, set the variable {ids}")


def _lsf(commands: Commands, config: Config) -> Iterator[Finding]:
    name = site.lsf_cluster(commands)
    make_control(Scheduler.LSF, config).look_up(["1"])
    yield from _check_cluster(Scheduler.LSF, name, config)
    if config.restart.mode is not Mode.OFF and commands.exist("bparams"):
        period_s = _number(site.lsf_settings(commands), "clean_period")
        if period_s is not None and period_s <= config.restart.max_backoff_s:
            summary = f"LSF forgets a job after {period_s} s, and a restart may wait for longer"
            yield warning("lsf", summary, "raise CLEAN_PERIOD, or lower restart.max_backoff_s")
    if _enforces(config) and os.geteuid() != 0 and commands.exist("lsclusters"):
        # Administrators may also be named by their group, so this is only a warning.
        said = decode(commands.run("lsclusters", "-l", name).stdout)
        admins = re.search(r"LSF administrators:(.*)", said)
        if admins and account() not in admins[1].split():
            remedy = f"add {account()} to Administrators in lsf.cluster.{name}"
            yield warning("lsf", f"{account()} is not named as an LSF administrator", remedy)


_CHECKS: dict[Scheduler, Callable[[Commands, Config], Iterator[Finding]]] = {
    Scheduler.SLURM: _slurm,
    Scheduler.CONDOR: _condor,
    Scheduler.LSF: _lsf,
}

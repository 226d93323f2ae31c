"""Find HTCondor and its log on this host, and check its settings and our rights."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.finding import Finding, ok, warning
from finishd.schedulers.checkup import (
    Checkup,
    Found,
    account,
    enforces,
)
from finishd.schedulers.commands import Commands
from finishd.schedulers.condor.authors import ordinary_author
from finishd_parsers.text import decode

_ATTRIBUTES = ("Owner", "Iwd", "Out", "Err")


def _discover(found: Found, commands: Commands) -> None:
    # A log of any other account than HTCondor's is taken for a user's own.
    if ids := os.environ.get("CONDOR_IDS") or _setting(commands, "CONDOR_IDS"):
        found.environment["CONDOR_IDS"] = ids
    if log := _setting(commands, "EVENT_LOG"):
        found.take_log(log, "on the access point")
    else:
        found.notes.append(
            "It keeps no global event log. Set EVENT_LOG as deploy/examples/condor.toml shows, "
            "and run condor_reconfig."
        )


def _check(commands: Commands, config: Config) -> Iterator[Finding]:
    def names(setting: str) -> list[str]:
        return re.split(r"[\s,]+", (_setting(commands, setting) or "").lower())

    commands.output("condor_q", "-totals")
    yield ok("condor", "the schedd answers")
    if event_log := _setting(commands, "EVENT_LOG"):
        yield from _check_author(Path(event_log))
        logged = names("EVENT_LOG_JOB_AD_INFORMATION_ATTRS")
        if missing := [name for name in _ATTRIBUTES if name.lower() not in logged]:
            remedy = "set EVENT_LOG_JOB_AD_INFORMATION_ATTRS as in deploy/examples/condor.toml"
            yield warning("condor", f"the event log lacks jobs' {', '.join(missing)}", remedy)
        if names("EVENT_LOG_MAX_ROTATIONS") in (["1"], [""]):
            summary = "only one archive of the event log is kept, so an outage can lose endings"
            yield warning("condor", summary, "set EVENT_LOG_MAX_ROTATIONS = 5")
    if config.restart.mode is not Mode.OFF and "finishd" not in names("JOB_TRANSFORM_NAMES"):
        remedy = "copy deploy/condor/finishd-transform.conf to /etc/condor/config.d/"
        yield warning("condor", "a failed job leaves the queue, and cannot be restarted", remedy)
    if enforces(config) and os.geteuid() != 0:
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
    if author := ordinary_author(status.st_uid):
        summary = f"{event_log} belongs to {author}, so every job in it would count as theirs"
        ids = f"CONDOR_IDS={status.st_uid}.{status.st_gid}"
        yield warning("condor", summary, f"if that is HTCondor's account, set the variable {ids}")


def _setting(commands: Commands, name: str) -> str | None:
    done = commands.run("condor_config_val", name)
    if done.status != 0 and "not defined" not in done.complaint.lower():
        raise SchedulerUnavailableError(done.complaint)
    return (decode(done.stdout).strip() or None) if done.status == 0 else None


CHECKUP = Checkup(
    programs=(
        *("condor_config_val", "condor_q", "condor_history"),
        *("condor_status", "condor_qedit", "condor_release"),
    ),
    variables=("CONDOR_CONFIG",),
    discover=_discover,
    check=_check,
    if_no_answer="check the schedd, and set CONDOR_CONFIG if its config is elsewhere",
)

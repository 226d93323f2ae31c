"""The settings of `finishd run --mine`, which come from asking the schedulers on this host."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from finishd.cli.show.text import complain
from finishd.config.load import load_config
from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import FinishdError, SchedulerUnavailableError
from finishd.files.access import own_name
from finishd.model.ending import Scheduler
from finishd.schedulers import SCHEDULERS, path_flags
from finishd.schedulers.commands import Commands
from finishd.schedulers.slurm.accounting import ended_between
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.settings import slurm_section

Flags = dict[str, Any]

_DEFAULTS: Flags = {"slurm.sacct_interval_s": 10, "watch.enabled": True}


def own_settings(
    path: Path | None, given: Mapping[str, Any], *, opt_in: str | None, quiet: bool
) -> Callable[[], Config]:
    """Raises FinishdError if no scheduler answers.

    The system's config is the administrator's, with the site's state, broker and notices.
    """
    path = path or Path(os.environ.get("FINISHD_CONFIG") or os.devnull)
    defaults = _DEFAULTS | ({"log_level": "warning"} if quiet else {})
    flags: Flags = {
        **given,
        **{f"{name}.{key}": [] for name, key in path_flags().values()},
        "slurm.sacct": False,
        "nodes.drain": Mode.OFF.value,
    }
    if opt_in:
        flags["restart.opt_in_users"] = [own_name()]
    return partial(load_config, path, flags | _sources(load_config(path, flags)), defaults)


def greeting(config: Config) -> str:
    """What is followed, and what will be done."""
    titles = [SCHEDULERS[name].title for name in Scheduler if config.of(name).own_jobs_only]
    lines = [f"Following the jobs of {own_name()} on {' and '.join(titles)}. Ctrl-C ends it."]
    if slurm_section(config).mine and not slurm_section(config).sacct:
        lines.append("There is no accounting to ask, so endings are seen only while this runs.")
    if config.restart.mode is Mode.DRY_RUN:
        lines.append("It only says what it would restart. With --restart enforce, it does so.")
    if config.restart.mode is not Mode.OFF and not config.restart.opt_in_users:
        lines.append("Only jobs that ask for it are restarted. --opt-in restart asks for all.")
    return "\n".join([*lines, f"Its state is in {config.state_path}."])


def _sources(config: Config) -> Flags:
    flags: Flags = {}
    problems = []
    for scheduler, ask in ((Scheduler.SLURM, _slurm), (Scheduler.CONDOR, _condor)):
        try:
            flags |= ask(config)
        except SchedulerUnavailableError as error:
            problems.append(f"{SCHEDULERS[scheduler].title} does not answer: {error}")
    if not flags:
        raise FinishdError(
            "; ".join(problems or ["neither squeue nor condor_q is on PATH"])
            + "; --mine needs a host where you submit jobs to Slurm or HTCondor"
        )
    for problem in problems:
        complain(f"{problem}; its jobs are not followed")
    return flags


def _slurm(config: Config) -> Flags:
    commands = SlurmCommands(section := slurm_section(config))
    if not commands.exist("squeue", "scontrol"):
        return {}
    # Accounting has the name in small letters, and an attempt's id must not depend on its source.
    cluster = commands.cluster_name().lower()
    return {
        "slurm.mine": True,
        "slurm.cluster": section.cluster or cluster,
        "slurm.sacct": commands.has_database() and _accounting_answers(commands),
    }


def _accounting_answers(commands: SlurmCommands) -> bool:
    """Some sites keep slurmdbd out of their login nodes' reach."""
    now = int(time.time())
    try:
        ended_between(commands, now - 1, now, uid=os.getuid())
    except SchedulerUnavailableError:
        return False
    return True


def _condor(config: Config) -> Flags:
    commands = Commands(config.of(Scheduler.CONDOR))
    if not commands.exist("condor_q", "condor_history"):
        return {}
    commands.output("condor_q", "-limit", "1", "-af", "ClusterId")
    return {"condor.mine": True}

"""Find the schedulers of this host, and check one. What to ask is each scheduler's own affair."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.model.finding import Finding, error, warning
from finishd.schedulers import SCHEDULERS
from finishd.schedulers.checkup import Found, enforces
from finishd.schedulers.commands import Commands


def discover() -> list[Found]:
    installed = []
    for scheduler, plugin in SCHEDULERS.items():
        checkup = plugin.checkup()
        program, named = checkup.programs[0], os.environ.get(checkup.bin_dir_variable or "")
        if not (path := shutil.which(program) or (named and shutil.which(program, path=named))):
            continue
        environment = {name: os.environ[name] for name in checkup.variables if os.environ.get(name)}
        found = Found(scheduler, str(Path(path).absolute().parent), environment)
        commands = Commands(plugin.settings(bin_dir=found.bin_dir, command_timeout_s=20))
        try:
            checkup.discover(found, commands)
        except SchedulerUnavailableError as problem:
            found.notes.append(f"It does not answer: {problem}.")
        installed.append(found)
    return installed


def is_used(scheduler: Scheduler, config: Config) -> bool:
    section = config.of(scheduler)
    return section.has_source or bool(section.bin_dir)


def check_scheduler(scheduler: Scheduler, config: Config) -> Iterator[Finding]:
    checkup, section = SCHEDULERS[scheduler].checkup(), config.of(scheduler)
    commands = Commands(section)
    grave = error if section.polled_programs or enforces(config) else warning
    programs = (*checkup.programs, *section.polled_programs)
    if missing := [name for name in programs if not commands.exist(name)]:
        place = section.bin_dir or "PATH"
        summary = f"{', '.join(missing)} not found in {place}, so jobs cannot be restarted"
        yield grave(scheduler, summary, f"set {scheduler}.bin_dir to the commands' folder")
        return
    try:
        yield from checkup.check(commands, config)
    except SchedulerUnavailableError as problem:
        yield grave(scheduler, str(problem), checkup.if_no_answer)

"""Whether the service can read jobs' logs. Without them nearly every verdict is `unknown`."""

import itertools
import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from finishd.config.settings import Config
from finishd.errors import StateError
from finishd.files.access import Opener
from finishd.model.finding import Finding, ok, warning
from finishd.model.message import FinishedMessage
from finishd.schedulers.checkup import account
from finishd.service.monitoring import pulse
from finishd.service.monitoring.status import reading
from finishd.store import messages
from finishd.triage.combine import READ_AS_OWNER

_UNITS = Path("/etc/systemd/system")
_PEOPLE = range(1000, 60000)
_SAMPLE = 200


def check_job_logs(config: Config, role: str) -> Iterator[Finding]:
    unit = "finishd-worker" if role == "worker" else "finishd"
    drop_in = _UNITS / f"{unit}.service.d/read-as-owner.conf"
    last = _last_pulse(config) if role == "run" else None
    stages = last.stages if last else ()
    if problem := next((each.problem for each in stages if each.name == "triage"), None):
        summary, _, remedy = problem.partition("; ")
        yield warning("rights", summary, remedy)
    elif (last and last.reads_as_owner) or Opener([]).privileged or drop_in.exists():
        yield ok("rights", "job logs are read with their owners' rights")
    elif closed := sorted(filter(_is_closed, _latest_workdirs(config) or _homes())):
        others = f" and {len(closed) - 1} more" if len(closed) > 1 else ""
        summary = f"{account()} may not enter {closed[0]}{others}, so job logs there cannot be read"
        yield warning("rights", summary, READ_AS_OWNER)
    else:
        yield ok("rights", f"job logs are read with the rights of {account()}")


def _last_pulse(config: Config) -> pulse.Pulse | None:
    with suppress(OSError):
        if last := pulse.read(config.state_path):
            return last[0]
    return None


def _latest_workdirs(config: Config) -> set[str]:
    try:
        with reading(config.state_path, may_upgrade=False) as store:
            if not store.is_current:
                return set()
            latest = itertools.islice(messages.newest_first(store, "finished"), _SAMPLE)
            folders = {each.data.workdir for each in latest if isinstance(each, FinishedMessage)}
    except StateError:
        return set()
    return {folder for folder in folders if folder and folder.startswith("/")}


def _homes() -> set[str]:
    people = (entry for entry in pwd.getpwall() if entry.pw_uid in _PEOPLE)
    return {entry.pw_dir for entry in itertools.islice(people, _SAMPLE)}


def _is_closed(folder: str) -> bool:
    try:
        os.stat(f"{folder}/.")  # noqa: PTH116
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)
    return False

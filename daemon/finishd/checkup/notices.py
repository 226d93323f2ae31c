"""Whether notices and notes on jobs can reach people. It sends none."""

import socket
from collections.abc import Iterator

from finishd.config.settings import Config
from finishd.errors import ConfigError, StateError
from finishd.model.finding import Finding, error, ok, warning
from finishd.schedulers.checkup import enforces
from finishd.service.monitoring.status import reading
from finishd.stages.notify.channels import OWNERS, make_channels
from finishd.store import outbox

_TIMEOUT_S = 5
_TRY_IT = "try it with `finishd test-notice`"


def check_job_notes(config: Config) -> Iterator[Finding]:
    if not config.restart.leave_note:
        return
    if enforces(config):
        yield ok("notes", "a note is left on each job that is restarted or given up on")
    else:
        yield ok("notes", "no note is left on a job, until restart.mode is enforce")


def check_notices(config: Config) -> Iterator[Finding]:
    notify = config.notify
    if not notify.enabled:
        return
    try:
        channels = make_channels(notify)
    except ConfigError as problem:
        yield error("notices", str(problem), "correct [notify]")
        return
    errors = _last_errors(config)
    for name, channel in channels.items():
        if (server := channel.server()) and (why := _unreachable(*server)):
            summary = f"the mail server of {name}, {server[0]}:{server[1]}, does not answer: {why}"
            yield error("notices", summary, "start it, or correct the URL; notices are kept")
        elif name in errors:
            yield warning("notices", f"{name} has notices waiting: {errors[name]}", _TRY_IT)
        else:
            yield ok("notices", f"{name} is valid; {_TRY_IT}")
    if notify.owner_url and "{user}" not in notify.owner_url:
        summary = f"{OWNERS} has no {{user}}, so every owner's notices go to one place"
        yield warning("notices", summary, "put {user} where the owner's name belongs")


def _unreachable(host: str, port: int) -> str | None:
    try:
        socket.create_connection((host, port), _TIMEOUT_S).close()
    except OSError as problem:
        return problem.strerror or str(problem)
    return None


def _last_errors(config: Config) -> dict[str, str]:
    try:
        with reading(config.state_path, may_upgrade=False) as store:
            piles = outbox.piles(store) if store.is_current else []
    except StateError:
        return {}  # The check of the state says what is wrong with it.
    return {each.channel: each.error for each in piles if each.error}

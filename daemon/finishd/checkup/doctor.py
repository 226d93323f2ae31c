"""Every check, in the order in which a person would mend things."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from finishd.checkup import host, nodes, schedulers, services
from finishd.checkup.environment import take_service_environment
from finishd.checkup.job_logs import check_job_logs
from finishd.checkup.notices import check_job_notes, check_notices
from finishd.checkup.watch import check_watch
from finishd.checkup.web import check_web
from finishd.config.load import SYSTEM_CONFIG, find_config, load_config
from finishd.config.nodes import NodesConfig
from finishd.config.restart import Mode, RestartConfig
from finishd.config.settings import Config
from finishd.errors import ConfigError
from finishd.model.ending import Scheduler
from finishd.model.finding import Finding, error, ok, warning
from finishd.schedulers.checkup import account
from finishd.service import daemon
from finishd.triage.rules.load import load_rules


def examine(path: Path | None, flags: dict[str, object], role: str) -> Iterator[Finding]:
    """`role` is the command that the settings are for: `run`, `restarter` or `worker`."""
    take_service_environment(path)
    try:
        config = load_config(path, flags)
    except ConfigError as problem:
        yield error("config", str(problem), "correct it; docs/configuration.md lists every key")
        return
    path = find_config(path)
    checks: list[Callable[[Config], Iterator[Finding]]] = [
        partial(_check_config, path=path, role=role),
        partial(host.check_secrets, config_path=path),
        host.check_rights,
    ]
    if role != "worker":
        checks.append(host.check_state)
    if role == "run":
        checks.append(host.check_sources)
    used = [each for each in Scheduler if schedulers.is_used(each, config)]
    checks += [partial(schedulers.check_scheduler, each) for each in used]
    if role == "restarter" or (role == "run" and config.triage.in_daemon):
        checks += [nodes.check_draining, nodes.check_syslog]
    if role == "run":
        checks += [check_watch, check_web]
    checks.append(services.check_broker)
    if role != "worker":
        checks += [check_notices, check_job_notes]
    if role == "worker" or (role == "run" and config.triage.in_daemon):
        checks += [partial(check_job_logs, role=role), _check_rules, services.check_model]
    checks.append(services.check_port)
    if role == "worker":
        config = replace(config, restart=RestartConfig(mode=Mode.OFF), nodes=NodesConfig())
    for check in checks:
        try:
            yield from check(config)
        except OSError as problem:
            place = problem.filename or "a file"
            yield error("host", f"cannot check {place}: {problem.strerror}", "check its folder")


def _check_config(config: Config, path: Path | None, role: str) -> Iterator[Finding]:
    if path is None and os.path.lexists(SYSTEM_CONFIG.parent):
        summary = f"{SYSTEM_CONFIG} is missing, or {account()} may not read it"
        yield warning("config", summary, "run this as the daemon's account, or give --config")
    try:
        if role == "run":
            daemon.check_sources(config)
    except ConfigError as problem:
        remedy = "see deploy/examples/. --mine needs no config, and `finishd status` checks it"
        yield error("config", str(problem), remedy)
        return
    if role != "run" and not config.amqp.enabled:
        yield error("config", f"a {role} takes its work from RabbitMQ", "set amqp.url_file")
    elif role == "restarter" and config.restart.mode is Mode.OFF:
        yield error("config", "restarts are off", 'set restart.mode = "dry-run" or "enforce"')
    else:
        yield ok("config", f"{path} is valid" if path else "the settings are valid")


def _check_rules(config: Config) -> Iterator[Finding]:
    try:
        rules = load_rules(config.triage.rules_path)
    except ConfigError as problem:
        yield error("rules", str(problem), "correct it, and try it with `finishd rules test`")
    else:
        yield ok("rules", f"{len(rules)} rules load")

"""The state of a daemon or restarter, seen from another process, whether it runs or not."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import StateError
from finishd.files.names import path_text
from finishd.follow.mark import SAMPLE_BYTES, continues
from finishd.follow.opened import OpenLog, signature
from finishd.follow.pattern import Pattern, list_archives
from finishd.follow.sweep import Sweep
from finishd.model.ending import Scheduler
from finishd.model.health import BrokerHealth, SourceHealth
from finishd.model.incident import Incident, IncidentKind
from finishd.model.node import NodeStatus
from finishd.model.restarts import OpenBreaker, Pause
from finishd.schedulers import SCHEDULERS
from finishd.service.monitoring import pulse
from finishd.service.monitoring.holdings import Backlog, BadNode, Holdings, WaitingJobs, survey
from finishd.service.monitoring.pulse import Pulse, StagePulse
from finishd.store import census, positions, set_aside
from finishd.store.database import Queue, Store, damage_error, is_damage
from finishd.store.outbox import Pile
from finishd.store.watched import Tally
from finishd_parsers.hostlist import compress_hostlist

Daemon = Literal["running", "starting", "silent", "stopped"]

_SILENT_AFTER_S = 60
_FULL_BYTES = 2**16


class Status(msgspec.Struct, frozen=True, kw_only=True):
    """What only a running daemon knows is null or empty otherwise."""

    healthy: bool
    problems: list[str]
    warnings: list[str]
    daemon: Daemon
    pid: int | None
    started_at: datetime | None
    last_seen_at: datetime | None
    state_dir: str
    monitoring_url: str | None
    stages: tuple[StagePulse, ...]
    sources: list[SourceHealth]
    brokers: tuple[BrokerHealth, ...]
    backlog: dict[Queue, Backlog]
    restart_mode: Mode
    pause: Pause | None
    open_breakers: list[OpenBreaker]
    open_incidents: list[Incident]
    bad_nodes: list[BadNode]
    waiting: list[WaitingJobs]
    running: Tally
    notices: list[Pile]
    set_aside: dict[set_aside.Kind, int]
    store_bytes: int
    free_bytes: int


@contextmanager
def reading(folder: Path, *, may_upgrade: bool = True) -> Iterator[Store]:
    """The store of another process. What goes wrong with it becomes a StateError."""
    try:
        with Store(folder, create=False, may_upgrade=may_upgrade) as store:
            yield store
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            raise damage_error(folder, error) from None
        raise StateError(f"cannot read the state in {folder}: {error}") from None
    except PermissionError as error:
        raise StateError(
            f"cannot read {error.filename}: {error.strerror}; run this as the daemon's account"
        ) from None


def take_status(store: Store, config: Config) -> Status:
    folder = store.path.parent
    last, seen_at = pulse.read(folder) or (None, None)
    daemon = daemon_state(census.locked_since(folder), seen_at)
    live = last if daemon == "running" else None
    holdings = survey(store)
    sources = _of_running(store, live, holdings) if live else _measured(store, last, config)
    problems = {
        "running": live.problems() if live else [],
        "starting": ["the daemon is still starting, or cannot write to its state folder"],
        "silent": ["the daemon has stopped reporting; it hangs, or its disk is full"],
        "stopped": ["the daemon is not running"],
    }[daemon]
    problems += [each.problem for each in sources if each.problem and not live]
    problems += _store_problems(holdings, live)
    return Status(
        healthy=not problems,
        problems=problems,
        warnings=[
            *(live.warnings() if live else ()),
            *_paused(holdings),
            *_bad_nodes(holdings),
            *_stalls(holdings),
        ],
        daemon=daemon,
        pid=live.pid if live else None,
        started_at=live.started_at if live else None,
        last_seen_at=datetime.fromtimestamp(int(seen_at), UTC) if seen_at else None,
        state_dir=path_text(str(folder)),
        monitoring_url=live.monitoring_url if live else None,
        stages=live.stages if live else (),
        sources=[
            replace(each, behind_s=holdings.sacct_behind_s) if each.kind == "sacct" else each
            for each in sources
        ],
        brokers=live.brokers if live else (),
        backlog=holdings.backlog,
        restart_mode=last.restart_mode if last else config.restart.mode,
        pause=holdings.pause,
        open_breakers=holdings.open_breakers,
        open_incidents=holdings.open_incidents,
        bad_nodes=holdings.bad_nodes,
        waiting=holdings.waiting,
        running=holdings.running,
        notices=holdings.notices,
        set_aside=holdings.set_aside,
        store_bytes=holdings.size_bytes,
        free_bytes=holdings.free_bytes,
    )


def daemon_state(locked_at: float | None, seen_at: float | None) -> Daemon:
    if locked_at is None:
        return "stopped"
    if time.time() - max(locked_at, seen_at or 0) > _SILENT_AFTER_S:
        return "silent"
    return "starting" if seen_at is None or seen_at < locked_at else "running"


def _store_problems(holdings: Holdings, live: Pulse | None) -> Iterator[str]:
    if holdings.free_bytes < _FULL_BYTES:
        yield "the state folder's disk is full, so no ending can be stored; make room there"
    if live:
        for stage, backlog in holdings.backlog.items():
            if (waited_s := backlog.oldest_s or 0) > live.stall_s:
                yield f"{stage} is behind: its oldest message has waited for {waited_s:.0f} s"
    for outage in holdings.open_incidents:
        if outage.kind is IncidentKind.OUTAGE:
            yield (
                f"{outage.scheduler}/{outage.cluster} has an outage ({outage.cause}); "
                "see `finishd incidents`"
            )
    for breaker in holdings.open_breakers:
        yield (
            f"the breaker of {breaker.scheduler}/{breaker.cluster} is open after a storm of "
            "restarts; `finishd resume` closes it"
        )


def _paused(holdings: Holdings) -> Iterator[str]:
    if holdings.pause:
        yield "restarts and drains are paused; `finishd resume` ends that"


def _bad_nodes(holdings: Holdings) -> Iterator[str]:
    """No problem: a large cluster always has one."""
    titles = {NodeStatus.SUSPECT: "suspected of a fault", NodeStatus.DRAINED: "drained by finishd"}
    for status, title in titles.items():
        if bad := {each.node for each in holdings.bad_nodes if each.status is status}:
            yield f"{title}: {compress_hostlist(sorted(bad))}; see `finishd nodes`"


def _stalls(holdings: Holdings) -> Iterator[str]:
    """No problem either: one user can bring these about."""
    for each in holdings.open_incidents:
        if each.kind is IncidentKind.SILENCE:
            yield f"{each.failures:,} running jobs fell silent together; see `finishd incidents`"
    running = holdings.running
    if stuck := sum(count for status, count in running.jobs.items() if status.is_stuck):
        jobs = "1 running job makes" if stuck == 1 else f"{stuck:,} running jobs make"
        gpus = f", on {running.idle_gpus:,} GPUs" if running.idle_gpus > 1 else ""
        yield f"{jobs} no progress{gpus}; see `finishd running`"


def _of_running(store: Store, live: Pulse, holdings: Holdings) -> list[SourceHealth]:
    """A daemon that cannot store what it reads goes on telling its last figures."""
    if holdings.free_bytes >= _FULL_BYTES and not any(each.failures for each in live.stages):
        return list(live.sources)
    measured = ((each, _measure(store, each, Path(live.workdir))) for each in live.sources)
    return [replace(now, problem=told.problem or now.problem) for told, now in measured]


def _measured(store: Store, last: Pulse | None, config: Config) -> list[SourceHealth]:
    """The daemon's last sources, which flags may have named, as they are on disk now."""
    named = [
        SourceHealth(scheduler=scheduler, kind="log", source=text)
        for scheduler in Scheduler
        for text in config.of(scheduler).logs
    ]
    if last is None or not last.sources:
        return [_measure(store, source, Path()) for source in named]
    return [_measure(store, source, Path(last.workdir)) for source in last.sources]


def _measure(store: Store, source: SourceHealth, workdir: Path) -> SourceHealth:
    if source.kind != "log":
        return replace(source, files=None, unread_bytes=None, problem=None)
    pattern = Pattern(str(workdir / os.path.expanduser(source.source)))  # noqa: PTH111
    try:
        if pattern.named:
            Path(pattern.path).stat()
            logs = {pattern.path: list_archives(pattern.path)}
        else:
            of_users = SCHEDULERS[source.scheduler].users_write_logs
            sweep = Sweep(pattern, rotated=True, infix=not of_users)
            logs = {log: sweep.archives.get(log, []) for log in sweep.changed(0)}
        unread = sum(_unread_bytes(store, *each, named=pattern.named) for each in logs.items())
    except OSError as error:
        problem = f"cannot read {path_text(pattern.path)}: {error.strerror}"
        return replace(source, files=0, unread_bytes=None, problem=problem)
    return replace(source, files=len(logs), unread_bytes=unread, problem=None)


def _unread_bytes(store: Store, log: str, archives: list[str], *, named: bool) -> int:
    """A compressed archive counts with its size on disk."""
    marks = positions.marks(store, path_text(log)).values()
    done = {file for mark in marks for file in mark.files}
    total = 0
    for path in (log, *archives):
        try:
            with OpenLog(path, follow_symlinks=named) as file:
                if signature(status := file.status()) not in done:
                    start = file.read(0, SAMPLE_BYTES)
                    offsets = (mark.offset for mark in marks if continues(file, start, mark))
                    total += max(0, status.st_size - max(offsets, default=0))
        except OSError:
            if named and path == log:
                raise
    return total

"""Run each stage on its own thread, and handle signals, reloads and systemd's watchdog."""

import gc
import signal
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence

import structlog

from finishd.config.settings import Config
from finishd.errors import FinishdError
from finishd.service import systemd
from finishd.service.monitoring.monitor import Monitor
from finishd.service.runner import Runner
from finishd.stages.stage import Stage
from finishd.store.database import damage_error, is_damage

log = structlog.get_logger()

_STOP_TIMEOUT_S = 10
_LOOK_S = 0.15


def supervise(
    stages: Sequence[Stage],
    config: Config,
    reload_config: Callable[[], Config],
    *,
    has_state: bool = True,
    once: bool = False,
) -> None:
    """Run until SIGTERM or SIGINT; with `once`, until all stages, given upstream first, are idle.

    On SIGHUP `reload_config` gives new settings, or raises FinishdError to keep the old ones.
    """
    stopping = threading.Event()
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # A handler runs between any two bytecodes, so it takes no lock.
        signal.signal(number, lambda received, _: signals.append(received))
    runners = [Runner(stage, stopping) for stage in stages]
    monitor = Monitor(runners, config, config.state_path if has_state else None)
    # A batch is thousands of records without cycles, over which the collector would go in vain.
    gc.freeze()
    gc.set_threshold(20_000)
    _start(runners, monitor, serve=not once)
    watchdog = _Watchdog(runners)
    try:
        while not stopping.wait(0.02 if once else 0.2):
            if signals:
                if signals.pop(0) != signal.SIGHUP:
                    break
                _reload(runners, monitor, reload_config)
            if once and all(stage.idle() for stage in stages):
                break
            monitor.beat()
            watchdog.feed(monitor.config.stall_s)
    except sqlite3.DatabaseError as error:
        raise damage_error(config.state_path, error) if is_damage(error) else error from None
    finally:
        _stop(runners, monitor, stopping)
    for runner in runners:
        if runner.fatal:
            damaged = is_damage(runner.fatal)
            raise damage_error(config.state_path, runner.fatal) if damaged else runner.fatal


def _start(runners: Sequence[Runner], monitor: Monitor, *, serve: bool) -> None:
    """The port comes first: a process that cannot have it ends before it has done anything."""
    try:
        if serve:
            monitor.bind()
    except FinishdError:
        for runner in runners:
            runner.stage.close()
        raise
    for runner in runners:
        runner.start()
    monitor.start()
    log.info("started", stages=[runner.name for runner in runners])
    systemd.notify("READY=1")


def _reload(
    runners: Sequence[Runner], monitor: Monitor, reload_config: Callable[[], Config]
) -> None:
    systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
    try:
        config = reload_config()
    except Exception as error:
        monitor.reload_error = str(error)
        log.error(
            "reload_refused",
            error=str(error),
            effect="the old settings stay",
            exc_info=not isinstance(error, FinishdError),
        )
    else:
        monitor.reload(config)
        for runner in runners:
            runner.new_config = config
            runner.stage.wake.set()
        log.info("reloaded")
    monitor.beat(at_once=True)
    systemd.notify("READY=1")


def _stop(runners: Sequence[Runner], monitor: Monitor, stopping: threading.Event) -> None:
    systemd.notify("STOPPING=1")
    monitor.close()
    stopping.set()
    for runner in runners:
        runner.stage.wake.set()
    deadline = time.monotonic() + _STOP_TIMEOUT_S
    for runner in runners:
        runner.join(max(0, deadline - time.monotonic()))
        if runner.is_alive():
            log.warning("stage_abandoned", stage=runner.name)
    log.info("stopped")


class _Watchdog:
    """Feeds systemd's watchdog, but only while every stage is alive."""

    def __init__(self, runners: Sequence[Runner]) -> None:
        self._runners = runners
        self._period_s = systemd.watchdog_period_s()
        self._fed_at = self._looked_at = 0.0
        self._stalled: list[str] = []

    def feed(self, stall_s: float) -> None:
        if (now := time.monotonic()) - self._looked_at < _LOOK_S:
            return
        self._looked_at = now
        stalled = [runner.name for runner in self._runners if not runner.alive(stall_s)]
        if stalled and stalled != self._stalled:
            log.error("stage_stalled", stages=stalled)
        self._stalled = stalled
        if self._period_s and not stalled and now - self._fed_at > self._period_s / 4:
            self._fed_at = now
            systemd.notify("WATCHDOG=1")

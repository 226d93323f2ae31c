"""The stage that follows the nodes' kernel logs, and keeps the faults of GPUs."""

import os
import re
import sqlite3
import stat
import time
from collections.abc import Generator
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path

import structlog

from finishd.config.settings import Config
from finishd.files.names import path_text
from finishd.follow.log import FollowedLog
from finishd.follow.mark import Mark
from finishd.follow.pattern import Pattern
from finishd.follow.sweep import Sweep
from finishd.model.health import Health
from finishd.policy.kernel import weigh
from finishd.stages.ingest.problems import Problems, cannot_read
from finishd.stages.ingest.quiet import Quiet
from finishd.stages.stage import Stage
from finishd.store import kernel_faults, positions
from finishd.store.database import Store
from finishd_parsers.syslog import parse_syslog
from finishd_parsers.times import from_epoch

log = structlog.get_logger()

_MOST_OPEN = 16
_AHEAD_S = 300
_WILDCARD = re.compile(r"[*?]|\[.*\]")


class KernelLogSource(Stage):
    """Logs take turns, a chunk each. They are looked at every `sweep_interval_s`."""

    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("kernel-logs")
        self._store = store
        self._quiet = Quiet()
        self._problems = Problems(self._quiet)
        self._logs: dict[str, FollowedLog] = {}
        self._passes: dict[str, Generator[None, None, None]] = {}
        self._health = Health()
        self.reload(config)

    def reload(self, config: Config) -> None:
        self.close()
        self._config = config
        patterns = [Pattern(text) for text in config.nodes.syslog]
        self._sweeps = {each: Sweep(each, rotated=True) for each in patterns if not each.named}
        self._watched = {each.path: each for each in patterns if each.named}
        self._waiting: dict[str, Pattern] = {}
        self._problems.of.clear()
        self._sweep_at, self._idle = 0.0, False

    def step(self) -> float:
        if time.monotonic() >= self._sweep_at:
            self._sweep()
        for path in [each for each in self._waiting if each not in self._passes][:_MOST_OPEN]:
            if len(self._passes) < _MOST_OPEN:
                self._start(path, self._waiting.pop(path))
        for path in list(self._passes):
            self._advance(path)
        if self._passes or self._waiting:
            return 0
        problem = next(iter(self._problems.of.values()), None)
        self._health = Health(problem=problem and f"{problem}; check nodes.syslog")
        self._idle = True
        return self._sweep_at - time.monotonic()

    def idle(self) -> bool:
        return self._idle

    def health(self) -> Health:
        return self._health

    def close(self) -> None:
        while self._passes:
            self._passes.popitem()[1].close()
        while self._logs:
            self._logs.popitem()[1].close()

    def _sweep(self) -> None:
        interval_s = self._config.sweep_interval_s
        self._waiting |= self._watched
        for pattern, sweep in self._sweeps.items():
            self._waiting |= dict.fromkeys(sweep.changed(interval_s), pattern)
            self._problems.note(pattern.text, pattern.problem)
        self._sweep_at = time.monotonic() + interval_s

    def _start(self, path: str, pattern: Pattern) -> None:
        if path not in self._logs:
            sink = _Sink(self._store, self._config, path, host_in(path, pattern), self._quiet)
            self._logs[path] = FollowedLog(path, sink.marks(), sink, named=pattern.named)
        self._watched[path] = pattern
        sweep = self._sweeps.get(pattern)
        self._passes[path] = self._logs[path].read(sweep.archives.get(path, ()) if sweep else ())

    def _advance(self, path: str) -> None:
        followed, under_way = self._logs[path], self._passes.pop(path)
        try:
            next(under_way)
            self._passes[path] = under_way
            return
        except StopIteration:
            pass
        except OSError as error:
            followed.problem = cannot_read(path, error)
        missing = f"{path} does not exist" if followed.named and not followed.exists else None
        self._problems.note(path, followed.problem or missing)
        if not followed.watchful:
            del self._watched[path]
            self._logs.pop(path).close()


def host_in(path: str, pattern: Pattern) -> str | None:
    """What the glob's first `*` stands for, for lines that do not name their host."""
    for wanted, name in zip(Path(pattern.path).parts, Path(path).parts, strict=False):
        if wanted != name:
            before, *_, after = _WILDCARD.split(wanted) * 2
            # In gpu*.log the fixed start belongs to the host, and in kern-*.log it does not.
            start = len(before) if before.endswith(("-", "_", ".")) else 0
            return name[start:].removesuffix(after) or None
    return None


class _Sink:
    def __init__(
        self, store: Store, config: Config, path: str, host: str | None, quiet: Quiet
    ) -> None:
        self._store, self._config, self._quiet = store, config, quiet
        self._name, self._host = f"kernel:{path_text(path)}", host and path_text(host)

    def marks(self) -> dict[str, Mark]:
        return positions.marks(self._store, self._name)

    def transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._store.transaction()

    def take(self, file: str, offset: int, data: bytes, status: os.stat_result, final: bool) -> int:
        now = datetime.now(UTC)
        written_at = from_epoch(int(status.st_mtime)) or now
        taken, reports = parse_syslog(data, self._config.zone, written_at, final=final)
        trusted = self._config.nodes.trust_syslog and not status.st_mode & stat.S_IWOTH
        faults = []
        for report in reports:
            if (host := report.host or self._host) is None:
                self._skip(file, "it names no host; collect the host's name, or a file for each")
            elif (report.at - now).total_seconds() > _AHEAD_S:
                self._skip(file, "it is dated in the future; check timezone and the node's clock")
            elif fault := weigh(report, host, trusted=trusted):
                faults.append(fault)
        kernel_faults.add(self._store, faults)
        return taken

    def save_mark(self, key: str, mark: Mark | None) -> None:
        positions.save_mark(self._store, self._name, key, mark)

    def report_gap(self, file: str, offset: int, reason: str) -> None:
        if self._quiet.allows("gap_in_kernel_log", None):
            log.warning("gap_in_kernel_log", file=path_text(file), offset=offset, reason=reason)

    def withdraw(self, file: str, first: int, last: int, since: float) -> None:
        """Gaps are only logged, so there is nothing to take back."""

    def _skip(self, file: str, why: str) -> None:
        if self._quiet.allows("kernel_line_skipped", None):
            log.warning("kernel_line_skipped", file=path_text(file), reason=why)

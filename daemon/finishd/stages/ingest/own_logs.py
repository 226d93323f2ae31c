"""The stage that finds the event logs of this account's HTCondor jobs, and reads what is new."""

import time
from collections.abc import Generator

import structlog

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.files.access import own_name
from finishd.files.names import path_text
from finishd.follow.log import FollowedLog
from finishd.model.ending import Scheduler
from finishd.model.health import Health, SourceHealth
from finishd.schedulers import make_reader
from finishd.schedulers.commands import Commands
from finishd.schedulers.condor.own_logs import logs_changed_since
from finishd.schedulers.condor.settings import CondorConfig
from finishd.schedulers.gateway import Gateway
from finishd.stages.ingest.problems import cannot_read
from finishd.stages.ingest.quiet import Quiet
from finishd.stages.ingest.sink import StoreSink
from finishd.stages.stage import Stage
from finishd.store import positions
from finishd.store.database import Store

log = structlog.get_logger()

_BACKFILL_S = 86400
_OVERLAP_S = 120
"""An event, the queue and the history learn of an ending one after the other."""


class OwnLogsSource(Stage):
    """A log is open only while it is read, so a job array may have one for each task.

    The logs are this account's own, so they need no reader process.
    """

    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("own-logs")
        self._store = store
        self._notes = positions.own_jobs(store, Scheduler.CONDOR)
        self._gateway = Gateway("schedd", "it is asked again")
        self._quiet = Quiet()
        self._round: Generator[None, None, None] | None = None
        self._caught_up = False
        self._warned: set[str] = set()
        self.reload(config)

    def reload(self, config: Config) -> None:
        section = config.of(Scheduler.CONDOR)
        assert isinstance(section, CondorConfig)
        self._commands, self._interval_s = Commands(section), section.mine_interval_s
        self._reader = make_reader(Scheduler.CONDOR, cluster=section.cluster, zone=config.zone)

    def idle(self) -> bool:
        return self._caught_up

    def health(self) -> Health:
        problem = self._gateway.problem
        source = SourceHealth(
            scheduler=Scheduler.CONDOR, kind="queue", source="condor_q", problem=problem
        )
        return Health(sources=(source,))

    def step(self) -> float:
        under_way, self._round = self._round or self._read_all(), None
        try:
            next(under_way)
        except StopIteration:
            return self._interval_s
        self._round = under_way
        return 0

    def close(self) -> None:
        if self._round:
            self._round.close()

    def _read_all(self) -> Generator[None, None, None]:
        now = int(time.time())
        since = min(int(self._notes.get("asked_at") or now - _BACKFILL_S), now) - _OVERLAP_S
        try:
            found = logs_changed_since(self._commands, own_name(), since)
        except SchedulerUnavailableError as error:
            self._gateway.failed(error)
            return
        self._gateway.answered()
        if new := sorted(found.without - self._warned):
            remedy = "add `log = job.log` to the submit file, or their endings are not seen"
            log.warning("jobs_without_log", clusters=new[:20], remedy=remedy)
        self._warned |= found.without
        for path in found.paths:
            yield from self._read(path)
        self._notes["asked_at"] = b"%d" % now
        self._caught_up = True

    def _read(self, path: str) -> Generator[None, None, None]:
        sink = StoreSink(self._store, path, Scheduler.CONDOR, self._reader, quiet=self._quiet)
        followed = FollowedLog(path, sink.marks(), sink, named=True, infix=False)
        try:
            yield from followed.read()
        except OSError as error:
            followed.problem = cannot_read(path, error)
        finally:
            followed.close()
        if followed.problem and path not in self._warned:
            self._warned.add(path)
            log.warning("log_unreadable", file=path_text(path), problem=path_text(followed.problem))

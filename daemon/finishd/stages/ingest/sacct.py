"""The stage that polls slurmdbd for endings, for sites that keep no jobcomp file."""

import os
import time

import structlog

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import DEFAULT_CLUSTER, Scheduler
from finishd.model.health import Health, SourceHealth
from finishd.model.message import finished_message
from finishd.schedulers.gateway import Gateway
from finishd.schedulers.slurm.accounting import Row, ended_between, row_ending
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.resizes import across_resizes
from finishd.schedulers.slurm.settings import slurm_section
from finishd.stages.ingest.twins import known_by_another_id, without_twins
from finishd.stages.stage import Stage
from finishd.store import messages, positions, set_aside
from finishd.store.database import Store
from finishd.store.positions import SacctCursor

log = structlog.get_logger()

_OVERLAP_S = 600
"""How far out of order endings may reach the database."""
_LATEST_ARRIVAL_S = 7 * 86400
"""How long slurmctld may hold endings back while slurmdbd answers us."""
_SHORTEST_STRIDE_S, _LONGEST_STRIDE_S = 60, 6 * 3600
_PLACEHOLDER_WAIT_S = 120
_PLACEHOLDER_POLL_S = 2
_JOBCOMP_HEAD_START_S = 5
"""Where there is a jobcomp file too it goes first, because its exit codes are exact."""


def _start_of(cursor: SacctCursor) -> int:
    """slurmctld queues endings while it cannot reach slurmdbd, and hands them over later, in order.

    So a query starts from the newest ending seen, not from the time of the last query.
    """
    return max(cursor.newest_end, cursor.asked_until - _LATEST_ARRIVAL_S) - _OVERLAP_S


class SacctSource(Stage):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("sacct")
        self._gateway = Gateway("sacct", "it is asked again")
        self._store = store
        self._seen = positions.sacct_rows_seen(store)
        self._notes = positions.reader_notes(store, "sacct")
        self._stride_s = _LONGEST_STRIDE_S
        self._caught_up = False
        self._placeholders: dict[str, float] = {}
        """When each was first seen."""
        self.reload(config)

    def reload(self, config: Config) -> None:
        self._section, self._zone = slurm_section(config), config.zone
        self._commands = SlurmCommands(self._section)

    @property
    def problem(self) -> str | None:
        return self._gateway.problem

    def idle(self) -> bool:
        return self._caught_up

    def health(self) -> Health:
        source = SourceHealth(
            scheduler=Scheduler.SLURM, kind="sacct", source="sacct", problem=self.problem
        )
        return Health(sources=(source,))

    def step(self) -> float:
        slurm = self._section
        now = int(time.time()) - (_JOBCOMP_HEAD_START_S if slurm.logs else 0)
        cursor = self._cursor(now)
        until = min(now, cursor.asked_until + self._stride_s)
        uid = os.getuid() if slurm.mine else None
        try:
            rows = ended_between(self._commands, _start_of(cursor), until, uid)
        except SchedulerUnavailableError as error:
            self._gateway.failed(error)
            self._caught_up = False
            # The answer may have been too large to come in time.
            self._stride_s = max(self._stride_s // 2, _SHORTEST_STRIDE_S)
            return slurm.sacct_interval_s
        self._gateway.answered()
        self._stride_s = min(self._stride_s * 2, _LONGEST_STRIDE_S)
        newest_end = max([cursor.newest_end, *(row.end_time for row in rows)])
        waiting = self._awaited(rows)
        moved = SacctCursor(min([newest_end, until, *waiting.values()]), until)
        self._commit([row for row in rows if row.key not in waiting], moved, _start_of(cursor))
        self._caught_up = until == now and not waiting
        if waiting:
            return min(slurm.sacct_interval_s, _PLACEHOLDER_POLL_S)
        return slurm.sacct_interval_s if self._caught_up else 0

    def _awaited(self, rows: list[Row]) -> dict[str, int]:
        """The end times of the rows that slurmdbd may yet fill in."""
        now = time.monotonic()
        ends = {row.key: row.end_time for row in rows if row.is_placeholder}
        self._placeholders = {key: self._placeholders.get(key, now) for key in ends}
        return {
            key: end
            for key, end in ends.items()
            if now - self._placeholders[key] < _PLACEHOLDER_WAIT_S and not self._seen.get(key)
        }

    def _cursor(self, now: int) -> SacctCursor:
        if cursor := positions.sacct_cursor(self._store):
            # The clock may have been set back.
            return SacctCursor(min(cursor.newest_end, now), min(cursor.asked_until, now))
        start = now - round(self._section.sacct_backfill_days * 86400)
        cursor = SacctCursor(newest_end=start, asked_until=start)
        positions.save_sacct_cursor(self._store, cursor)
        return cursor

    def _commit(self, rows: list[Row], cursor: SacctCursor, forget_before: int) -> None:
        # The store drops repeats too, but only within its retention period.
        seen = {key: int(end) for key, end in self._seen.items()}
        with self._store.transaction():
            for row in rows:
                if row.key not in seen:
                    self._report(row)
                # Requeuing a finished job moves its end.
                if seen.get(row.key) != row.end_time:
                    seen[row.key] = row.end_time
                    self._seen[row.key] = b"%d" % row.end_time
            for key in seen.keys() - {row.key for row in rows}:
                if seen[key] < forget_before:
                    del self._seen[key]
            positions.save_sacct_cursor(self._store, cursor)

    def _report(self, row: Row) -> None:
        cluster = self._section.cluster or DEFAULT_CLUSTER
        ending = row_ending(row, self._notes, cluster=cluster, zone=self._zone)
        if ending is None:
            reason = "the row lacks its id or its times"
            raw = "|".join(cell for cell in row if isinstance(cell, str)).encode()
            set_aside.add(self._store, "malformed", "sacct", 0, reason, raw)
            log.warning("record_malformed", file="sacct", job_id=row.JobID, reason=reason)
            return
        ending = across_resizes(ending, self._notes)
        if ending and not (self._section.logs and known_by_another_id(self._store, ending)):
            messages.add(self._store, map(finished_message, without_twins(self._store, [ending])))

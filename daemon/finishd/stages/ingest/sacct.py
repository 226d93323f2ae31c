"""The stage that polls slurmdbd for endings, for sites that keep no jobcomp file."""

import time

import structlog

from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import DEFAULT_CLUSTER, Ending, Scheduler
from finishd.model.health import Health, SourceHealth
from finishd.model.message import FinishedMessage, finished_message
from finishd.schedulers.slurm.accounting import Row, ended_between, row_ending
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.resizes import across_resizes
from finishd.stages.ingest.twins import without_twins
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
        self.problem: str | None = None
        """Why the last query failed."""
        self._store = store
        self._seen = positions.sacct_rows_seen(store)
        self._notes = positions.reader_notes(store, "sacct")
        self._stride_s = _LONGEST_STRIDE_S
        self._caught_up = False
        self._placeholders: dict[str, float] = {}
        """When each was first seen."""
        self.reload(config)

    def reload(self, config: Config) -> None:
        self._config = config
        self._commands = SlurmCommands(config.slurm)

    def idle(self) -> bool:
        return self._caught_up

    def health(self) -> Health:
        source = SourceHealth(
            scheduler=Scheduler.SLURM, kind="sacct", source="sacct", problem=self.problem
        )
        return Health(sources=(source,))

    def step(self) -> float:
        slurm = self._config.slurm
        now = int(time.time()) - (_JOBCOMP_HEAD_START_S if slurm.logs else 0)
        cursor = self._cursor(now)
        until = min(now, cursor.asked_until + self._stride_s)
        try:
            rows = ended_between(self._commands, _start_of(cursor), until)
        except SchedulerUnavailableError as error:
            if self.problem is None:
                log.warning("sacct_unavailable", problem=str(error), effect="it is asked again")
            self.problem, self._caught_up = str(error), False
            # The answer may have been too large to come in time.
            self._stride_s = max(self._stride_s // 2, _SHORTEST_STRIDE_S)
            return slurm.sacct_interval_s
        if self.problem is not None:
            log.info("sacct_available")
        self.problem = None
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
        start = now - round(self._config.slurm.sacct_backfill_days * 86400)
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
        cluster = self._config.slurm.cluster or DEFAULT_CLUSTER
        ending = row_ending(row, self._notes, cluster=cluster, zone=self._config.zone)
        if ending is None:
            reason = "the row lacks its id or its times"
            raw = "|".join(cell for cell in row if isinstance(cell, str)).encode()
            set_aside.add(self._store, "malformed", "sacct", 0, reason, raw)
            log.warning("record_malformed", file="sacct", job_id=row.JobID, reason=reason)
            return
        ending = across_resizes(ending, self._notes)
        if ending and not (self._config.slurm.logs and self._known_by_another_id(ending)):
            messages.add(self._store, map(finished_message, without_twins(self._store, [ending])))

    def _known_by_another_id(self, ending: Ending) -> bool:
        """jobcomp's id differs for a record cut before its submit time, and for a resized job."""
        raw_job_id = ending.details["raw_job_id"]
        known = (
            message.data
            for job_id in {ending.job_id, str(raw_job_id)}
            for message in messages.about_job(self._store, job_id)
            if isinstance(message, FinishedMessage) and message.data.scheduler is Scheduler.SLURM
        )
        return ending.started_at is not None and any(
            other.details.get("raw_job_id") == raw_job_id
            and (other.cluster == ending.cluster or other.details.get("record_cut"))
            and (other.started_at == ending.started_at or _end_of_one_resized(other, ending))
            for other in known
        )


def _end_of_one_resized(one: Ending, other: Ending) -> bool:
    """Each source may have seen other stretches of a resized job, and so give it another start."""
    resized = one.details.get("resized") or other.details.get("resized")
    return bool(resized) and (
        one.submitted_at == other.submitted_at or one.ended_at == other.ended_at
    )

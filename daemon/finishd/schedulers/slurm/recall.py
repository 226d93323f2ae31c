"""Ask slurmdbd for what jobcomp leaves out: a job's files, and the node that failed."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, tzinfo

from msgspec.structs import replace

from finishd.model.ending import Ending
from finishd.schedulers.commands import chunks
from finishd.schedulers.slurm.accounting import FAILED_NODE_FROM, Row, rows_of
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.queue import is_job_id
from finishd_parsers.times import from_epoch
from finishd_parsers.units import parse_count

_IDS_A_QUERY = 5000


def recall(commands: SlurmCommands, endings: Sequence[Ending], zone: tzinfo) -> dict[str, Ending]:
    """Those that slurmdbd knows to have ended, filled in. Raises SchedulerUnavailableError."""
    # The leader's id fetches every component, and its files are theirs.
    ids = {str(each.details.get("het_job_id") or each.job_id) for each in endings}
    asked = sorted(filter(is_job_id, ids))
    if not asked or not commands.has_database():
        return {}
    if commands.release("sacct") < FAILED_NODE_FROM:
        return {}
    rows: dict[str, list[Row]] = defaultdict(list)
    for chunk in chunks(asked, _IDS_A_QUERY):
        for row in rows_of(commands, "--allusers", f"--jobs={','.join(chunk)}"):
            rows[row.job_id].append(row)
    return {
        ending.attempt_id: replace(ending, details=ending.details | row.details)
        for ending in endings
        for row in rows[ending.job_id]
        if row.end_time and _is_of(row, ending, zone)
    }


def _is_of(row: Row, ending: Ending, zone: tzinfo) -> bool:
    def clock(moment: datetime | None) -> datetime | None:
        # jobcomp cannot tell the two passes of an hour that daylight time repeats apart.
        return moment and moment.astimezone(zone).replace(tzinfo=None)

    if row.User != ending.user:
        return False
    # A record that was cut short has no submit time.
    said, ours = (
        (row.Submit, ending.submitted_at) if ending.submitted_at else (row.End, ending.ended_at)
    )
    return clock(from_epoch(parse_count(said) or 0)) == clock(ours)

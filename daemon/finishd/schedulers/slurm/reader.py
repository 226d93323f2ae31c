"""Endings from Slurm's jobcomp file."""

from datetime import datetime, tzinfo

import msgspec

from finishd.schedulers.base import Batch, Notes, Reader
from finishd.schedulers.slurm.endings import NO_ENDING, slurm_ending
from finishd.schedulers.slurm.resizes import across_resizes
from finishd_parsers.records import Malformed
from finishd_parsers.slurm.jobcomp import parse_jobcomp
from finishd_parsers.times import OUT_OF_ORDER, parse_time, to_utc

_LOG_NOTE = "jobcomp"


class _LastRecord(msgspec.Struct):
    cluster: str | None = None
    """For a record that was cut before it named its own."""
    ended_at: datetime | None = None
    """For telling the two passes of a repeated hour apart."""


class JobcompReader(Reader):
    """The second record that the requeue of a finished job writes has the id of the first."""

    def __init__(self, cluster: str, zone: tzinfo) -> None:
        self._cluster = cluster
        self._zone = zone

    def read(self, data: bytes, notes: Notes, *, written_at: datetime, final: bool) -> Batch:
        parsed = parse_jobcomp(data, final=final)
        batch = Batch(consumed=parsed.consumed, malformed=parsed.malformed())
        if not parsed.records:
            return batch
        last = msgspec.json.decode(notes.get(_LOG_NOTE) or b"{}", type=_LastRecord)
        for record in parsed.records:
            if record.state in NO_ENDING:
                continue
            if not (ended_at := parse_time(record.end_time, self._zone)):
                raw = data[record.offset : record.end]
                reason = f"EndTime={record.end_time} is not a time"
                batch.malformed.append(Malformed(offset=record.offset, raw=raw, reason=reason))
                continue
            if record.cluster:
                # Without accounting, Slurm writes `unknown`.
                last.cluster = None if record.cluster == "unknown" else record.cluster[:64]
            started_at = parse_time(record.start_time, self._zone)
            last.ended_at = max(
                to_utc(ended_at, last.ended_at and last.ended_at - OUT_OF_ORDER),
                to_utc(ended_at, started_at and to_utc(started_at)),
            )
            ending = slurm_ending(
                record,
                notes,
                cluster=last.cluster or self._cluster,
                submitted_at=parse_time(record.submit_time, self._zone),
                started_at=started_at,
                ended_at=last.ended_at,
            )
            if whole := across_resizes(ending, notes):
                batch.endings.append(whole)
        notes[_LOG_NOTE] = msgspec.json.encode(last)
        return batch

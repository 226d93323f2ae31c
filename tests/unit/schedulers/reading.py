"""Feed a reader as the daemon does."""

from datetime import UTC, datetime
from itertools import pairwise

from finishd.model.ending import Scheduler
from finishd.schedulers import make_reader
from finishd.schedulers.base import Batch
from finishd_parsers.records import MAX_RECORD_BYTES

WRITTEN_AT = datetime(2026, 12, 25, 12, tzinfo=UTC)


def read(
    scheduler,
    data,
    *,
    cuts=(),
    final=True,
    zone=UTC,
    written_at=WRITTEN_AT,
    notes=None,
    legacy=False,
):
    """All of `data` in one Batch. It arrives split at `cuts`, and each piece gets a new reader."""
    notes = {} if notes is None else notes
    total = Batch()
    edges = [0, *sorted(cuts), len(data)]
    for number, (_, end) in enumerate(pairwise(edges), 2):
        reader = make_reader(Scheduler(scheduler), cluster=None, zone=zone, legacy=legacy)
        last = final and number == len(edges)
        batch = reader.read(data[total.consumed : end], notes, written_at=written_at, final=last)
        total.consumed += batch.consumed
        total.endings += batch.endings
        total.malformed += batch.malformed
        total.legacy |= batch.legacy
        assert end - total.consumed < (1 if last else MAX_RECORD_BYTES)
    return total


def only(scheduler, data, **options):
    batch = read(scheduler, data, **options)
    assert batch.malformed == []
    (ending,) = batch.endings
    return ending


def job_ids(batch):
    return [ending.job_id for ending in batch.endings]

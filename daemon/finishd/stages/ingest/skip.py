"""Mark the earlier part of a log as read, so that the daemon starts after it."""

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.errors import InputError, either
from finishd.follow.cursor import CHUNK_BYTES
from finishd.follow.mark import mark_at
from finishd.follow.opened import OpenLog
from finishd.follow.pygtail import files_of
from finishd.model.ending import Scheduler
from finishd.schedulers import SCHEDULERS, detect_scheduler, make_reader
from finishd.stages.ingest.sink import StoreSink
from finishd.store.database import Store
from finishd.store.lock import exclusive
from finishd_parsers.records import MAX_RECORD_BYTES


def skip_to(config: Config, log: str, file: str, offset: int) -> int:
    """Skip the archives older than `file`, and its whole records within `offset` bytes.

    Returns the offset at which reading will go on.
    """
    files = files_of(log)
    with exclusive(config.state_path), Store(config.state_path) as store, store.transaction():
        try:
            with OpenLog(file, follow_symlinks=True) as current:
                scheduler = _scheduler_of(current)
                reader = make_reader(scheduler, cluster=None, zone=config.zone)
                sink = StoreSink(store, log, scheduler, reader)
                if sink.marks():
                    raise InputError(
                        f"finishd has already read from {log}, and skipping now could lose "
                        f"endings; the state in {config.state_path} is unchanged"
                    )
                offset = _pass_over(current, offset, sink)
                if offset:
                    sink.save_mark("current", mark_at(current, offset))
            for number, older in enumerate(files[: files.index(file)]):
                with OpenLog(older, follow_symlinks=True) as archive:
                    if size := archive.size():
                        sink.save_mark(str(number), replace(mark_at(archive, size), complete=True))
        except OSError as error:
            raise InputError(f"cannot read {error.filename or log}: {error.strerror}") from None
    return offset


def _scheduler_of(file: OpenLog) -> Scheduler:
    head = file.read(0, 2**16)
    scheduler = detect_scheduler(head)
    if scheduler is None and head.strip():
        titles = either(plugin.title for plugin in SCHEDULERS.values())
        raise InputError(f"{file.path} is not a log of {titles}")
    return scheduler or next(iter(SCHEDULERS))  # Any reader will do for an empty file.


def _pass_over(file: OpenLog, end: int, sink: StoreSink) -> int:
    """Read without reporting: that finds a record's edge, and notes the jobs still running."""
    offset = 0
    while True:
        data = file.read(offset, min(end - offset, MAX_RECORD_BYTES + CHUNK_BYTES))
        consumed = sink.pass_over(data, file.status())
        if not consumed:
            return offset
        offset += consumed

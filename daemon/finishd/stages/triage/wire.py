"""What triage sends to its reader processes, which answer each `Request` with a `Reading`."""

from datetime import datetime

import msgspec

from finishd.stages.readers import Access
from finishd.triage.combine import ReadTo
from finishd.triage.rules.rule import Rule


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """The rules travel with it, so that a file spoilt since the last reload harms no new reader."""

    rules: tuple[Rule, ...]
    access: Access
    max_log_bytes: int


class Request(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One attempt's logs. Times are epoch seconds."""

    files: tuple[str, ...]
    owner: str | int | None = None
    log_globs: tuple[str, ...] = ()
    checkpoint_globs: tuple[str, ...] = ()
    start_offset: int = 0
    end_offset: int | None = None
    before: tuple[ReadTo, ...] = ()
    """How far the files reached before the attempt began."""
    written_since: float | None = None
    """A file unchanged since this time is an earlier attempt's, as when HTCondor sent none back."""
    written_by: float | None = None
    """A file that changed after this time holds what a later attempt or another job wrote."""
    reason: str | None = None
    """The scheduler's words, to be put to the rules as well."""
    failed: bool | None = None
    """This and the next five are those of `SchedulerView`."""
    slurm_id: int | None = None
    started_at: datetime | None = None
    elapsed_s: int | None = None
    timed_out_at: datetime | None = None
    nodes: tuple[str, ...] = ()
    wants_excerpt: bool = False

"""A job that changes size has a record for each stretch, and the last one knows only its own."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from finishd.model.ending import Ending
from finishd.schedulers.base import Notes


class _Stretches(msgspec.Struct, frozen=True):
    submitted_at: datetime | None
    started_at: datetime | None
    until: datetime
    cpu_s: int = 0
    gpu_s: int = 0

    def lead_to(self, stretch: Ending) -> bool:
        """jobcomp keeps the submit time, and sacct puts the time of the resize there."""
        return stretch.submitted_at in (self.submitted_at, self.until)

    def extended(self, stretch: Ending) -> "_Stretches":
        span_s = max(int((stretch.ended_at - self.until).total_seconds()), 0)
        return replace(
            self,
            until=max(self.until, stretch.ended_at),
            cpu_s=self.cpu_s + span_s * (stretch.cpus or 0),
            gpu_s=self.gpu_s + span_s * (stretch.gpus or 0),
        )


def across_resizes(stretch: Ending, notes: Notes) -> Ending | None:
    """The whole attempt that this record ends, or None if the job ran on at another size."""
    key = f"resized:{stretch.details['raw_job_id']}"
    runs_on = stretch.details["job_state"] == "RESIZING"
    note = notes.get(key)
    before = msgspec.json.decode(note, type=_Stretches) if note else None
    if before is None or not before.lead_to(stretch):
        if not runs_on:
            return stretch
        # jobcomp writes the time of the resize as the start, so the real one is lost.
        started_at = stretch.started_at if stretch.elapsed_s else None
        before = _Stretches(stretch.submitted_at, started_at, started_at or stretch.ended_at)
    whole = before.extended(stretch)
    if runs_on:
        notes[key] = msgspec.json.encode(whole)
        return None
    del notes[key]
    start = whole.started_at
    used = {"cpu_s": whole.cpu_s, "gpu_s": whole.gpu_s if whole.gpu_s or stretch.gpus else None}
    return replace(
        stretch,
        submitted_at=whole.submitted_at or stretch.submitted_at,
        started_at=start,
        elapsed_s=int((whole.until - start).total_seconds()) if start else None,
        details=stretch.details | {"resized": True} | used,
    )

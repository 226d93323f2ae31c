"""The stop of a running job that has stalled: asked for by the watch, made by the restart stage."""

from enum import StrEnum

import msgspec

from finishd.model.decision import Changes
from finishd.model.ending import Scheduler
from finishd.model.live import LiveJob
from finishd.model.verdict import Verdict


class StopStep(StrEnum):
    ASKED = "asked"
    DECLINED = "declined"
    WOULD_STOP = "would_stop"
    SIGNALLED = "signalled"
    """The job has been told to dump its state, and is given time for that."""
    ACTING = "acting"
    """The command may or may not have been given."""
    STOPPED = "stopped"


class Stop(msgspec.Struct, frozen=True, kw_only=True):
    """Times are epoch seconds."""

    scheduler: Scheduler
    cluster: str
    live: LiveJob
    """The attempt, as the scheduler listed it while it ran."""
    verdict: Verdict
    """What its ending is to be given: `hang`, or the fatal error that was seen."""
    looked_at: float
    """When its output was last read to the end, and showed no progress."""
    step: StopStep = StopStep.ASKED
    stepped_at: float = 0
    code: str | None = None
    reason: str | None = None
    changes: Changes = Changes()
    warnings: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return stop_key(self.scheduler, self.live)


def stop_key(scheduler: Scheduler, live: LiveJob) -> str:
    started_s = int(live.started_at.timestamp()) if live.started_at else 0
    return f"{scheduler}/{live.job_id}/{started_s}"

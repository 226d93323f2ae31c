"""A job that is running, as its scheduler lists it."""

import msgspec

from finishd.model.job_words import StallLimit
from finishd.model.live import LiveJob


class RunningJob(msgspec.Struct, frozen=True, kw_only=True):
    live: LiveJob
    """It has a start time."""
    stall: StallLimit | None = None
    gpus: int | None = None
    suspensions: int = 0
    """Rises when the job has been suspended, also between two listings."""
    output_is_live: bool = True
    """False where the scheduler may keep the output back until the job ends."""

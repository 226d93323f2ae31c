"""A restart that waits, and the trial that lets an outage's jobs go. Times are epoch seconds."""

import msgspec

from finishd.model.ending import Attempt


class Wait(Attempt, frozen=True, kw_only=True):
    code: str
    """What it waits for: `outage`, `paused`, `breaker_open`, `user_cap` or `array_cap`."""
    incident_id: str | None = None
    dry: bool = False
    since: float
    until: float
    """When the job runs, whatever has happened."""
    not_before: float = 0
    """The end of its own back-off, which a release does not cut short."""
    array_id: str | None = None
    released_at: float | None = None
    told: float | None = None
    """The start time that the scheduler, or the plan, was last given."""
    nodes: int = 1
    tries: int = 0
    """How many of the job's attempts the outage has ended."""
    fails_within_s: float = 0
    """How long the outage takes to end this job, as far as that is known."""

    @property
    def start_at(self) -> float:
        return self.until if self.released_at is None else max(self.released_at, self.not_before)

    @property
    def is_told(self) -> bool:
        """Until then the job keeps the start time that it had, which may be far away."""
        return self.told == self.start_at


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """A canary is a wave of one."""

    wave: int = 0
    """The size of the last wave, or 0 if the fault has shown itself since."""
    tried_at: float = 0
    setbacks: int = 0
    passed_at: float | None = None
    """When a wave last got through."""
    settle_s: float = 0
    """How long a job of the last wave must run to count as through."""

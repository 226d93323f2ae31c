"""Who held a job, by its HoldReasonCode."""

from finishd.model.live import Obstacle

BY_PERSON = (1, 15, 16)
"""condor_hold, submitted on hold, and input being spooled."""
BY_JOB_POLICY = 3
BY_STARTD = 21
BY_SITE_POLICY = 26
OUT_OF_RESOURCES = 34


def obstacle(code: object) -> Obstacle | None:
    # Tools that hold a job on a person's behalf do not always give a code.
    if code in BY_PERSON or not code:
        return Obstacle.HELD_BY_PERSON
    return Obstacle.HELD_BY_SITE if code == BY_SITE_POLICY else None

"""How much of its budget a job has used, and whether it is getting anywhere."""

from collections.abc import Sequence
from typing import NamedTuple

from finishd.model.restarts import PastAttempt


class Standing(NamedTuple):
    used: int
    """Restarts since the job last made progress, but for those after an incident."""
    ever: int
    same_fault: int
    """Attempts since then that this fault ended, the present one included."""


def went_further(attempt: PastAttempt, earlier: Sequence[PastAttempt]) -> bool:
    """Whether it beat every earlier attempt. Only checkpoints count, once there is one."""
    checkpoints = [each.checkpoint for each in earlier if each.checkpoint is not None]
    if checkpoints or attempt.checkpoint is not None:
        return (attempt.checkpoint or 0) > max(checkpoints, default=0)
    return (attempt.iteration or 0) > max((each.iteration or 0 for each in earlier), default=0)


def standing(past: Sequence[PastAttempt], present: PastAttempt) -> Standing:
    """`past` is oldest first. It may lack attempts, for which the scheduler's count makes up."""
    chain = [*past, present]
    ever = _restarts_between(past, present.restarts)
    for index in range(len(past), 0, -1):
        if went_further(chain[index], chain[:index]):
            since = past[index:]
            then = chain[index].restarts
            if present.restarts is None or then is None:
                used = min(len(since), ever)
            else:
                used = _restarts_between(since, present.restarts - then)
            break
    else:
        since, used = past, ever
    if present.free:
        return Standing(0, ever, 1)
    own = [each for each in since if not each.free]
    fault = present.fingerprint
    same_fault = 1 + sum(bool(fault) and each.fingerprint == fault for each in own)
    return Standing(max(used - (len(since) - len(own)), 0), ever, same_fault)


def _restarts_between(attempts: Sequence[PastAttempt], counted: int | None) -> int:
    """Our own count stands even if the scheduler's is lost or reset."""
    if counted is None:
        return len(attempts)
    return max(counted, sum(each.granted for each in attempts))

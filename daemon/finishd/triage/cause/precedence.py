"""Of two errors in one attempt, which is the cause and which the consequence?

The earlier is the cause, unless one of the reasons here says otherwise.
"""

from finishd.model.verdict import Action, Cause
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import CONTAGIOUS, DEEP, Hit

NEAR_LINES = 40
FAR_LINES = 300
_MESSAGE_LINES = 6


def supersedes(later: Hit, earlier: Hit) -> bool:
    """Both are hits of causes or of general rules."""
    if later.file == earlier.file and later.steps < earlier.steps:
        # The job went on in between, unless that was only the survivors' last step.
        return not (later.cause in CONTAGIOUS and earlier.has(Trait.OWN))
    if _is_underlying(later, earlier):
        return later.role is Role.CAUSE or earlier.role is Role.GENERAL
    if earlier.role is Role.GENERAL:
        if later.role is Role.GENERAL:
            if earlier.cause is Cause.USER_CODE and later.cause is not Cause.USER_CODE:
                linked = later.chained or _is_announced(later, earlier)
                return not earlier.has(Trait.OWN) or (linked and not earlier.has(Trait.BUG))
            vague = earlier.cause is Cause.USER_CODE and not earlier.has(Trait.OWN)
            return vague and later.has(Trait.OWN) and not later.chained
        return _explains(later, earlier)
    if later.role is Role.GENERAL or later.has(Trait.BUG):
        return _stands_alone(later, earlier)
    return _lies_deeper(later, earlier)


def continues(later: Hit, earlier: Hit) -> bool:
    """Whether `later` may be a further line of the message that `earlier` begins."""
    return 0 <= later.place - earlier.place <= _MESSAGE_LINES and later.speaker.may_be(
        earlier.speaker
    )


def _is_announced(later: Hit, earlier: Hit) -> bool:
    """A message that ends in a colon gives its reason below."""
    stops = later.cause.action is Action.STOP
    return stops and earlier.has(Trait.ANNOUNCES) and continues(later, earlier)


def _is_near(later: Hit, earlier: Hit) -> bool:
    return later.place - earlier.place <= NEAR_LINES


def _is_underlying(later: Hit, earlier: Hit) -> bool:
    return later.has(Trait.UNDERLYING) and later.place - earlier.place <= 10 * NEAR_LINES


def _explains(cause: Hit, general: Hit) -> bool:
    if cause.chained or cause.has(Trait.BROKEN_GPU):
        return True
    if cause.cause.action is Action.STOP:
        if cause.cause in DEEP or continues(cause, general):
            return True
        return not general.has(Trait.BUG) and (_is_near(cause, general) or cause.is_fatal)
    # Peers lose their connections, and trackers fail to upload, after any crash.
    if not general.has(Trait.OWN):
        return True
    if general.has(Trait.BUG) or (general.has(Trait.CRASH) and cause.cause not in DEEP):
        return False
    return cause.cause in DEEP or (continues(cause, general) and not cause.is_fatal)


def _stands_alone(general: Hit, cause: Hit) -> bool:
    if general.chained:
        return False
    if cause.cause in DEEP:
        grave = cause.is_fatal or cause.has(Trait.BROKEN_GPU)
        return general.has(Trait.OWN) and not grave and not _is_near(general, cause)
    if general.has(Trait.BUG) and cause.cause.action is Action.RESTART:
        return cause.cause is not Cause.PREEMPTED
    if cause.is_fatal:
        return False
    return general.has(Trait.BUG) or (general.has(Trait.OWN) and not _is_near(general, cause))


def _lies_deeper(later: Hit, earlier: Hit) -> bool:
    if later.cause is earlier.cause:
        return False
    if earlier.cause is Cause.GPU_HARDWARE and not earlier.has(Trait.BROKEN_GPU):
        return later.cause in (Cause.USER_CODE, Cause.GPU_OOM) and not later.chained
    if earlier.cause is Cause.CANCELLED and later.cause is Cause.TIME_LIMIT:
        return True  # Some schedulers enforce a limit by deleting the job as a person would.
    if earlier.cause is Cause.FILESYSTEM and later.cause is Cause.DISK_FULL:
        # A write that was buffered fails as an I/O error when the disk turns out to be full.
        return True
    if earlier.cause is Cause.FILESYSTEM and later.has(Trait.BROKEN_GPU):
        return True
    if earlier.cause in DEEP:
        grave = earlier.is_fatal or earlier.has(Trait.BROKEN_GPU)
        return later.is_fatal and not grave and not _is_near(later, earlier)
    if later.cause in DEEP:
        if later.cause.action is Action.STOP or earlier.cause.action is Action.RESTART:
            return True
        if later.cause is Cause.FILESYSTEM:
            return earlier.cause is Cause.DATA or not earlier.is_fatal
        return later.has(Trait.BROKEN_GPU) or not earlier.is_fatal
    if later.chained:
        return earlier.cause in CONTAGIOUS and later.cause is Cause.SERVICE
    if earlier.cause in CONTAGIOUS:
        if later.cause in CONTAGIOUS:
            return later.cause is Cause.NODE_FAILURE or earlier.cause is Cause.HANG
        return later.is_fatal or later.cause is Cause.PREEMPTED
    if earlier.cause is Cause.SERVICE and later.cause is not Cause.DATA:
        return later.is_fatal and later.cause.action is Action.STOP
    if later.cause in CONTAGIOUS or earlier.is_fatal:
        return False
    return later.is_fatal and not _is_near(later, earlier)

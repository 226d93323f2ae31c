"""Of two errors in one attempt, which is the cause and which the consequence?

The earlier is the cause, unless one of the reasons here says otherwise.
"""

from finishd.model.verdict import Action, Cause
from finishd.triage.rules.rule import Role
from finishd.triage.scan import kinds
from finishd.triage.scan.kinds import CONTAGIOUS, DEEP
from finishd.triage.scan.prefixes import speaker_of
from finishd.triage.scan.scanner import Hit

NEAR_LINES = 40
FAR_LINES = 300
_MESSAGE_LINES = 6


def supersedes(later: Hit, earlier: Hit) -> bool:
    """Both are hits of causes or of general rules."""
    if later.file == earlier.file and later.steps < earlier.steps:
        # The job went on in between, unless that was only the survivors' last step.
        return not (later.cause in CONTAGIOUS and kinds.is_own(earlier))
    if _is_underlying(later, earlier):
        return later.role is Role.CAUSE or earlier.role is Role.GENERAL
    if earlier.role is Role.GENERAL:
        if later.role is Role.GENERAL:
            if earlier.cause is Cause.USER_CODE and later.cause is not Cause.USER_CODE:
                linked = later.chained or _is_announced(later, earlier)
                return not kinds.is_own(earlier) or (linked and not kinds.is_bug(earlier))
            vague = earlier.cause is Cause.USER_CODE and not kinds.is_own(earlier)
            return vague and kinds.is_own(later) and not later.chained
        return _explains(later, earlier)
    if later.role is Role.GENERAL or kinds.is_bug(later):
        return _stands_alone(later, earlier)
    return _lies_deeper(later, earlier)


def continues(later: Hit, earlier: Hit) -> bool:
    """Whether `later` may be a further line of the message that `earlier` begins."""
    return 0 <= later.place - earlier.place <= _MESSAGE_LINES and speaker_of(later.text).may_be(
        speaker_of(earlier.text)
    )


def _is_announced(later: Hit, earlier: Hit) -> bool:
    """A message that ends in a colon gives its reason below."""
    stops = later.cause.action is Action.STOP
    return stops and earlier.text.rstrip().endswith(":") and continues(later, earlier)


def _is_near(later: Hit, earlier: Hit) -> bool:
    return later.place - earlier.place <= NEAR_LINES


def _is_underlying(later: Hit, earlier: Hit) -> bool:
    """Java and Julia print an exception's cause after it."""
    return "caused by: " in later.text.lower() and later.place - earlier.place <= 10 * NEAR_LINES


def _explains(cause: Hit, general: Hit) -> bool:
    if cause.chained or kinds.is_broken_gpu(cause):
        return True
    if cause.cause.action is Action.STOP:
        if cause.cause in DEEP or continues(cause, general):
            return True
        return not kinds.is_bug(general) and (_is_near(cause, general) or kinds.is_fatal(cause))
    # Peers lose their connections, and trackers fail to upload, after any crash.
    if not kinds.is_own(general):
        return True
    if kinds.is_bug(general) or (kinds.is_crash(general) and cause.cause not in DEEP):
        return False
    return cause.cause in DEEP or (continues(cause, general) and not kinds.is_fatal(cause))


def _stands_alone(general: Hit, cause: Hit) -> bool:
    if general.chained:
        return False
    if cause.cause in DEEP:
        grave = kinds.is_fatal(cause) or kinds.is_broken_gpu(cause)
        return kinds.is_own(general) and not grave and not _is_near(general, cause)
    if kinds.is_bug(general) and cause.cause.action is Action.RESTART:
        return cause.cause is not Cause.PREEMPTED
    if kinds.is_fatal(cause):
        return False
    return kinds.is_bug(general) or (kinds.is_own(general) and not _is_near(general, cause))


def _lies_deeper(later: Hit, earlier: Hit) -> bool:
    if later.cause is earlier.cause:
        return False
    if earlier.cause is Cause.GPU_HARDWARE and not kinds.is_broken_gpu(earlier):
        return later.cause in (Cause.USER_CODE, Cause.GPU_OOM) and not later.chained
    if earlier.cause is Cause.CANCELLED and later.cause is Cause.TIME_LIMIT:
        return True  # Some schedulers enforce a limit by deleting the job as a person would.
    if earlier.cause is Cause.FILESYSTEM and later.cause is Cause.DISK_FULL:
        # A write that was buffered fails as an I/O error when the disk turns out to be full.
        return True
    if earlier.cause is Cause.FILESYSTEM and kinds.is_broken_gpu(later):
        return True
    if earlier.cause in DEEP:
        grave = kinds.is_fatal(earlier) or kinds.is_broken_gpu(earlier)
        return kinds.is_fatal(later) and not grave and not _is_near(later, earlier)
    if later.cause in DEEP:
        if later.cause.action is Action.STOP or earlier.cause.action is Action.RESTART:
            return True
        if later.cause is Cause.FILESYSTEM:
            return earlier.cause is Cause.DATA or not kinds.is_fatal(earlier)
        return kinds.is_broken_gpu(later) or not kinds.is_fatal(earlier)
    if later.chained:
        return earlier.cause in CONTAGIOUS and later.cause is Cause.SERVICE
    if earlier.cause in CONTAGIOUS:
        if later.cause in CONTAGIOUS:
            return later.cause is Cause.NODE_FAILURE or earlier.cause is Cause.HANG
        return kinds.is_fatal(later) or later.cause is Cause.PREEMPTED
    if earlier.cause is Cause.SERVICE and later.cause is not Cause.DATA:
        return kinds.is_fatal(later) and later.cause.action is Action.STOP
    if later.cause in CONTAGIOUS or kinds.is_fatal(earlier):
        return False
    return kinds.is_fatal(later) and not _is_near(later, earlier)

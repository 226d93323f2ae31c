"""Which evidence still stood when the log ended."""

from finishd.model.verdict import Cause
from finishd.triage.cause.precedence import FAR_LINES, NEAR_LINES
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import CONTAGIOUS, DEEP, ERRORS, Hit

# One step may still be printed after a fatal error: by another rank, or by a bar as it closes.
SURVIVED_STEPS = 2
MANY_STEPS = 50
NO_KILL_BRINGS = (Cause.GPU_OOM, Cause.ENVIRONMENT, Cause.CONFIGURATION, Cause.NUMERICAL)


def without_headers(hits: list[Hit]) -> list[Hit]:
    """A traceback's first line counts only if its last is missing or unknown."""
    kept = []
    explained_at = None
    for hit in reversed(hits):
        if not hit.has(Trait.HEADER):
            telling = hit.role is Role.CAUSE or hit.has(Trait.EXCEPTION)
            if telling or (hit.role is Role.SYMPTOM and not hit.has(Trait.LAUNCHER)):
                explained_at = hit.place
        elif explained_at is not None and explained_at - hit.place <= FAR_LINES:
            continue
        kept.append(hit)
    return kept[::-1]


def was_outlived(hit: Hit, hits: list[Hit]) -> bool:
    if hit.role is Role.REPORT:
        return False
    if hit.role is Role.FINISHED:
        return hit.iterations > 0 or hit.steps >= MANY_STEPS
    if hit.role is Role.ENDING and hit.cause is not Cause.STEP_CANCELLED:
        later = [other for other in hits[hits.index(hit) + 1 :] if other.file == hit.file]
        return hit.steps >= MANY_STEPS or _ran_again(hit, later)
    return hit.steps >= SURVIVED_STEPS


def _ran_again(ending: Hit, later: list[Hit]) -> bool:
    """A job may work on while it is being ended, and fail noisily, but meets no new fault."""
    tasks_ended = False
    for hit in later:
        tasks_ended = tasks_ended or hit.has(Trait.ABOUT_TASKS)
        if hit.is_mild or hit.role is Role.PAUSED:
            continue
        if hit.role is Role.FINISHED:
            return True
        telling = hit.role is not Role.SYMPTOM or hit.cause is Cause.HANG
        if telling and ending.steps - hit.steps >= (1 if hit.has(Trait.BUG) else SURVIVED_STEPS):
            return True
        afterwards = tasks_ended or hit.place - ending.place > NEAR_LINES
        if afterwards and hit.role is Role.CAUSE and hit.cause in NO_KILL_BRINGS:
            return True
    return False


def is_superfluous(hit: Hit, following: list[Hit], end: int) -> bool:
    """A mere complaint, after which the job went its way."""
    if hit.is_fatal or hit.cause in DEEP:
        return False
    return (following[0].place if following else end) - hit.place > 2 * NEAR_LINES


def believed_success(live: list[Hit], end: int, *, ended: bool) -> Hit | None:
    """The last word of success, if it can be believed."""
    for hit in reversed(live):
        if hit.role is Role.FINISHED:
            return hit
    for index, hit in reversed(list(enumerate(live))):
        if hit.role is Role.SUCCESS and not ended and end - hit.place <= FAR_LINES:
            # A script goes on to say "Done" after its program has failed.
            return None if any(_belies(each, hit) for each in live[:index]) else hit
    return None


def _belies(error: Hit, success: Hit) -> bool:
    if error.is_mild or error.steps > success.steps:
        return False
    distance = success.place - error.place
    if error.is_grave or (error.role is Role.SYMPTOM and error.cause is not Cause.UNKNOWN):
        return distance <= FAR_LINES / 3
    return error.role in ERRORS and distance <= 3


def spoils(hit: Hit, success: Hit) -> bool:
    """Whether `hit` is a failure after the success, and not the noise of shutting down."""
    if hit.is_mild or hit.has(Trait.HEADER):
        return False
    far = success.role is Role.SUCCESS and hit.place - success.place > NEAR_LINES
    if hit.role not in ERRORS or hit.cause in CONTAGIOUS or hit.cause is Cause.SERVICE:
        return far and hit.cause is not Cause.UNKNOWN and hit.file == success.file
    if success.role is Role.FINISHED and hit.has(Trait.CRASH):
        return False
    if hit.role is Role.GENERAL:
        return hit.has(Trait.OWN) or (
            success.role is Role.SUCCESS and not hit.has(Trait.ABOUT_PEERS)
        )
    return hit.is_grave or (success.role is Role.SUCCESS and hit.file == success.file)

"""Which evidence still stood when the log ended."""

from finishd.model.verdict import Cause
from finishd.triage.cause.precedence import FAR_LINES, NEAR_LINES
from finishd.triage.rules.load import Role
from finishd.triage.scan import kinds
from finishd.triage.scan.scanner import Hit
from finishd.triage.scan.traits import EXCEPTION, Tone

# One step may still be printed after a fatal error: by another rank, or by a bar as it closes.
SURVIVED_STEPS = 2
MANY_STEPS = 50
NO_KILL_BRINGS = (Cause.GPU_OOM, Cause.ENVIRONMENT, Cause.CONFIGURATION, Cause.NUMERICAL)


def without_headers(hits: list[Hit]) -> list[Hit]:
    """A traceback's first line counts only if its last is missing or unknown."""
    kept = []
    explained_at = None
    for hit in reversed(hits):
        if not kinds.is_header(hit):
            telling = hit.role is Role.CAUSE or EXCEPTION.search(hit.text)
            if telling or (hit.role is Role.SYMPTOM and not kinds.is_from_launcher(hit)):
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
        tasks_ended = tasks_ended or (kinds.is_from_launcher(hit) and " task" in hit.text)
        if hit.tone is Tone.MILD or hit.role is Role.PAUSED:
            continue
        if hit.role is Role.FINISHED:
            return True
        telling = hit.role is not Role.SYMPTOM or hit.cause is Cause.HANG
        if telling and ending.steps - hit.steps >= (1 if kinds.is_bug(hit) else SURVIVED_STEPS):
            return True
        afterwards = tasks_ended or hit.place - ending.place > NEAR_LINES
        if afterwards and hit.role is Role.CAUSE and hit.cause in NO_KILL_BRINGS:
            return True
    return False

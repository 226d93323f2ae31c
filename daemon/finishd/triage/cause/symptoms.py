"""What symptoms say when no specific cause was found."""

from finishd.model.verdict import Action, Cause
from finishd.triage.cause.precedence import NEAR_LINES, continues
from finishd.triage.rules.load import Role
from finishd.triage.scan import kinds
from finishd.triage.scan.kinds import DEEP
from finishd.triage.scan.scanner import Hit
from finishd.triage.scan.traits import Tone


def against_symptoms(error: Hit | None, live: list[Hit]) -> Hit | None:
    """The error, unless it is only the echo of a symptom or of a warning."""
    if error and (error.role is Role.CAUSE or (kinds.is_own(error) and not error.chained)):
        return error
    # Whatever the tasks say once their step is cancelled follows from that.
    cancelled = [hit for hit in live if hit.cause is Cause.STEP_CANCELLED and not error]
    symptom = best_symptom(live[: live.index(cancelled[0])] if cancelled else live)
    outcome = symptom if error is None or (symptom and _echoes(error, symptom)) else error
    if outcome is None or outcome.cause in DEEP or kinds.is_bug(outcome):
        return outcome
    return next((hit for hit in live if _foretold(hit, outcome)), outcome)


def _foretold(warning: Hit, outcome: Hit) -> bool:
    """A rank that skips a batch for want of memory only warns, and the others wait for it."""
    return (
        warning.tone is Tone.MILD
        and warning.role is Role.CAUSE
        and warning.cause in DEEP
        and not warning.steps
        and abs(outcome.place - warning.place) <= NEAR_LINES
        and (warning.cause.action is Action.STOP or outcome.cause.action is Action.RESTART)
    )


def best_symptom(live: list[Hit]) -> Hit | None:
    telling = [hit for hit in live if hit.role is Role.SYMPTOM and hit.cause is not Cause.UNKNOWN]
    if not any(hit.role is not Role.SUCCESS and hit.tone is not Tone.MILD for hit in live):
        return None
    telling = [hit for hit in telling if hit.tone is not Tone.MILD] or telling
    # An abort blames the job only if it is no echo, and no other symptom says more.
    aborts = [hit for hit in telling if hit.cause is Cause.USER_CODE]
    others = [hit for hit in telling if hit.cause is not Cause.USER_CODE]
    if not others:
        return aborts[0] if aborts else None
    # A lost connection means that someone died, and a launcher may know how.
    order = (Cause.NODE_FAILURE, Cause.HANG)
    best = others[0]
    if best.cause is not Cause.HANG:
        best = min(
            others, key=lambda hit: (hit.cause.action is Action.RESTART, hit.cause not in order)
        )
    if best.cause.action is Action.RESTART and aborts and not _echoes(aborts[0], others[0]):
        return aborts[0]
    if best.cause is Cause.NETWORK and any(map(kinds.is_task_exit, live[: live.index(best)])):
        return None
    return best


def _echoes(general: Hit, symptom: Hit) -> bool:
    if symptom.cause.action is Action.STOP:
        return symptom.cause is not Cause.USER_CODE
    return (
        symptom.place <= general.place
        or kinds.is_about_peers(general)
        or (continues(symptom, general) and not kinds.is_own(general))
    )

"""How an attempt ended, and which errors can be the reason for such an ending."""

from finishd.model.verdict import Action, Cause
from finishd.triage.cause.discard import FAR_LINES, NEAR_LINES
from finishd.triage.cause.tiers import seems_survived
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import CONTAGIOUS, ERRORS, Hit
from finishd.triage.timeline.aftermath import FEW_LINES, STRETCH_LINES

_ENDINGS = (
    Cause.PREEMPTED,
    Cause.NODE_FAILURE,
    Cause.REQUEUED,
    Cause.TIME_LIMIT,
    Cause.CANCELLED,
)


def cut_at_ending(live: list[Hit]) -> tuple[Hit | None, list[Hit]]:
    """The scheduler's weightiest line, and the evidence from before it began to end the job."""
    endings = [hit for hit in live if hit.role is Role.ENDING and hit.cause in _ENDINGS]
    if not endings:
        return None, live
    before = live[: live.index(endings[0])]
    if all(hit.cause is Cause.REQUEUED for hit in endings):
        # A handler for the scheduler's warning signal requeues the job itself, and knows why.
        endings += [hit for hit in before if hit.cause is Cause.PREEMPTED]
    return min(endings, key=lambda hit: (_ENDINGS.index(hit.cause), hit.node is None)), before


def explains_ending(error: Hit, ending: Hit, before: list[Hit]) -> bool:
    """Whether the job was already dead or stuck of `error` when the scheduler ended it."""
    if ending.cause is Cause.PREEMPTED or error.cause in _ENDINGS or error.is_mild:
        return False
    if error.steps > ending.steps or seems_survived(error):
        return False
    stops = error.cause.action is Action.STOP
    if ending.cause is Cause.NODE_FAILURE:
        return error.has(Trait.BROKEN_GPU) or (stops and error.is_fatal and error.has(Trait.OWN))
    if ending.cause is Cause.CANCELLED and error.cause in CONTAGIOUS:
        return False
    calm = error.calm - ending.calm if error.file == ending.file else error.calm
    if calm >= (NEAR_LINES if error.has(Trait.BROKEN_GPU) else STRETCH_LINES):
        return False
    if error.role is Role.SYMPTOM:
        return error.cause is Cause.HANG
    if error.is_grave and (error.role is Role.CAUSE or error.has(Trait.OWN)):
        return calm < FEW_LINES or not error.restarted
    exited = any(hit.has(Trait.TASK_EXIT) and hit.place > error.place for hit in before)
    return exited and stops and not error.has(Trait.ABOUT_PEERS)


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
    if error.is_mild or error.steps > success.steps or error.has(Trait.SETUP):
        return False
    calm = error.calm - success.calm
    if error.restarted and not success.restarted and calm >= FEW_LINES:
        return False
    if error.is_grave or (error.role is Role.SYMPTOM and error.cause is not Cause.UNKNOWN):
        return calm < (NEAR_LINES if error.cause.action is Action.STOP else STRETCH_LINES)
    return error.role in ERRORS and calm < FEW_LINES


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

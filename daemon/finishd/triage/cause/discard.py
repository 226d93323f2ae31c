"""Which evidence still stood when the log ended."""

import itertools
from collections.abc import Callable

from finishd.model.verdict import Action, Cause
from finishd.triage.cause.finding import Finding
from finishd.triage.cause.tiers import SURVIVED_STEPS
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import CONTAGIOUS, DEEP, ERRORS, Hit
from finishd.triage.timeline.aftermath import FEW_LINES, MANY_LINES, STRETCH_LINES
from finishd.triage.timeline.builder import Timeline

MANY_STEPS = 50
NEAR_LINES = 40
FAR_LINES = 300
SURVIVORS_STEPS = 10
NO_KILL_BRINGS = (Cause.GPU_OOM, Cause.ENVIRONMENT, Cause.CONFIGURATION, Cause.NUMERICAL)


def standing(timeline: Timeline, finding: Finding) -> list[Hit]:
    """The hits that no filter drops. Each filter is told what the earlier ones have left."""
    hits = timeline.hits
    for hit in hits:
        hit.left_others_running = hit.steps < SURVIVORS_STEPS and was_death(hit, timeline)
    for name, dropped_by in _FILTERS:
        dropped = dropped_by(hits)
        for hit in hits:
            if hit in dropped:
                finding.note("discard", name, hit)
        hits = [hit for hit in hits if hit not in dropped]
    return hits


def was_death(hit: Hit, timeline: Timeline) -> bool:
    """Whether a process surely died of it. Ranks that need no one else may go on for a while."""
    return (
        hit.role in ERRORS
        and hit.cause.action is Action.STOP
        and hit.is_fatal
        and not hit.iterations
        and (hit.has(Trait.OWN) or hit.cause in DEEP)
        and (bool(timeline.exits) or hit.has(Trait.UNCAUGHT))
    )


def _headers(hits: list[Hit]) -> set[Hit]:
    """A traceback's first line counts only if its last is missing or unknown."""
    dropped, explained_at = set(), None
    for hit in reversed(hits):
        if not hit.has(Trait.HEADER):
            telling = hit.role is Role.CAUSE or hit.has(Trait.EXCEPTION)
            if telling or (hit.role is Role.SYMPTOM and not hit.has(Trait.LAUNCHER)):
                explained_at = hit.place
        elif explained_at is not None and explained_at - hit.place <= FAR_LINES:
            dropped.add(hit)
    return dropped


def _announcers(hits: list[Hit]) -> set[Hit]:
    """A message that ends in a colon gives its reason below."""
    return {
        hit
        for hit, later in itertools.pairwise(hits)
        if later.place == hit.place + 1
        and later.role in ERRORS
        and later.cause.action is Action.STOP
        and later.cause is not Cause.USER_CODE
        and hit.has(Trait.ANNOUNCES)
        and hit.has(Trait.VAGUE)
    }


def _links(hits: list[Hit]) -> set[Hit]:
    """Of a chain of exceptions the first counts, unless a later one says more."""
    dropped: set[Hit] = set()
    speaks_for: dict[Hit, Hit] = {}
    for hit in hits:
        first = hit.wraps and speaks_for.get(hit.wraps, hit.wraps)
        if first is None or first.is_mild:
            continue
        speaks_for[hit] = hit if _says_more(hit, first) else first
        dropped.add(first if speaks_for[hit] is hit else hit)
    return dropped


def _says_more(later: Hit, first: Hit) -> bool:
    if later.is_mild or later.cause in (first.cause, Cause.UNKNOWN):
        return False
    if later.cause is Cause.USER_CODE:
        return first.cause is Cause.UNKNOWN and not first.has(Trait.ABOUT_PEERS)
    if first.cause in (Cause.UNKNOWN, Cause.USER_CODE) and first.role is not Role.CAUSE:
        return later.role is Role.CAUSE or not first.has(Trait.BUG)
    if first.cause in CONTAGIOUS and later.cause is Cause.SERVICE:
        return True
    return later.role is Role.CAUSE and (
        first.role is not Role.CAUSE or (later.cause in DEEP and first.cause not in DEEP)
    )


def _followers(hits: list[Hit]) -> set[Hit]:
    """NCCL aborts a rank that has lost its peers, and the launcher then names that rank."""
    if not any(hit.rank and hit.cause is Cause.USER_CODE for hit in hits):
        return set()
    dropped, witnesses = set(), set()
    for hit in hits:
        if hit.role is not Role.SYMPTOM or hit.is_mild:
            continue
        if hit.cause in CONTAGIOUS and hit.speaker.rank is not None:
            witnesses.add(str(hit.speaker.rank))
        elif hit.cause is Cause.USER_CODE and hit.rank in witnesses:
            dropped.add(hit)
    return dropped


def _outlived(hits: list[Hit]) -> set[Hit]:
    return {hit for at, hit in enumerate(hits) if _was_outlived(hit, hits, at)}


def _was_outlived(hit: Hit, hits: list[Hit], at: int) -> bool:
    if hit.role is Role.REPORT:
        return False
    if hit.role is Role.FINISHED:
        return hit.iterations > 0 or hit.steps >= MANY_STEPS
    if hit.role is Role.ENDING and hit.cause is not Cause.STEP_CANCELLED:
        began_again = hit.restarted and hit.calm >= STRETCH_LINES
        if began_again or hit.long_ago or hit.steps >= MANY_STEPS or hit.calm >= MANY_LINES:
            return True
        return _ran_again(hit, [other for other in hits[at + 1 :] if other.file == hit.file])
    worked_on = hit.steps >= SURVIVED_STEPS and not hit.left_others_running
    return worked_on or hit.long_ago or hit.calm >= MANY_LINES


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
        if telling and ending.calm - hit.calm >= NEAR_LINES and hit.role is not Role.SUCCESS:
            return True
        afterwards = tasks_ended or hit.place - ending.place > NEAR_LINES
        if afterwards and hit.role is Role.CAUSE and hit.cause in NO_KILL_BRINGS:
            return True
    return False


def _passed(hits: list[Hit]) -> set[Hit]:
    """A restart needs a fault that lasted, so less output is enough to put one in doubt."""
    ends = [hit for hit in hits if hit.has(Trait.TASK_EXIT) or hit.role is Role.ENDING]
    dropped = set()
    for hit in hits:
        if hit.cause.action is not Action.RESTART or hit.role not in (*ERRORS, Role.SYMPTOM):
            continue
        end = next((each for each in ends if each.place >= hit.place), None)
        calm = hit.calm - (end.calm if end and end.file == hit.file else 0)
        enough = NEAR_LINES if end or hit.cause in (*DEEP, Cause.HANG) else STRETCH_LINES
        began_again = hit.restarted and calm >= FEW_LINES and not end
        if (calm >= enough or began_again) and not hit.has(Trait.BROKEN_GPU):
            dropped.add(hit)
    return dropped


_FILTERS: tuple[tuple[str, Callable[[list[Hit]], set[Hit]]], ...] = (
    ("its traceback has a last line", _headers),
    ("its reason is below it", _announcers),
    ("another exception of its chain says more", _links),
    ("its rank had lost the others first", _followers),
    ("the job outlived it", _outlived),
    ("the fault passed", _passed),
)

"""Pick the line that says why a cycle ended."""

import functools
from dataclasses import dataclass, field, replace

from finishd.model.verdict import Action, Cause
from finishd.triage.cause.discard import (
    MANY_STEPS,
    NO_KILL_BRINGS,
    SURVIVED_STEPS,
    believed_success,
    is_superfluous,
    spoils,
    was_outlived,
    without_headers,
)
from finishd.triage.cause.precedence import FAR_LINES, NEAR_LINES, continues, supersedes
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import CONTAGIOUS, DEEP, ERRORS, Hit
from finishd.triage.timeline.builder import Timeline

_ENDINGS = (
    Cause.PREEMPTED,
    Cause.NODE_FAILURE,
    Cause.REQUEUED,
    Cause.TIME_LIMIT,
    Cause.CANCELLED,
)


@dataclass(kw_only=True)
class Finding:
    root: Hit | None = None
    """None if nothing explains the ending."""
    others: list[Hit] = field(default_factory=list)
    """The other evidence that still stood at the end."""
    conflict: bool = False
    """Whether there is no root because the evidence both asks for a restart and forbids one."""
    failed: bool = False
    """Whether the scheduler or the log says that something failed."""


def find_root(timeline: Timeline, failed: bool | None) -> Finding:
    """`failed` is what the scheduler knows: None where it was not asked or cannot tell."""
    timeline = replace(timeline, hits=without_headers(timeline.hits))
    live = [hit for hit in timeline.hits if not was_outlived(hit, timeline.hits)]
    if timeline.report and failed is None:
        failed = not any(hit.role is Role.SUCCESS for hit in timeline.report)
    told = [hit for hit in timeline.report + live if hit.role is Role.REPORT]
    finding = Finding(failed=any(map(_shows_failure, live)) if failed is None else failed)
    if told:
        finding.root = told[0]
    else:
        _weigh(finding, live, timeline, failed)
    finding.others = [
        hit
        for hit in live + timeline.report
        if hit is not finding.root and hit.role is not Role.SUCCESS
    ]
    return finding


def _shows_failure(hit: Hit) -> bool:
    if hit.role in (Role.SYMPTOM, Role.ENDING):
        return not hit.is_mild
    return hit.is_grave


def _weigh(finding: Finding, live: list[Hit], timeline: Timeline, failed: bool | None) -> None:
    ending, live = _cut_at_ending(live)
    end = ending.place if ending else timeline.last_place
    if success := believed_success(live, end, ended=ending is not None):
        live = [hit for hit in live[live.index(success) + 1 :] if spoils(hit, success)]
        if not live:
            if success.role is Role.FINISHED or not _contradicts(success, timeline, failed):
                finding.root = success
            return
    if ending and ending.cause is Cause.PREEMPTED:
        finding.root = ending
        return
    error = _best_error(live, end)
    if ending:
        error = error or _best_symptom([hit for hit in live if hit.cause is Cause.HANG])
        finding.root = error if error and _beats_ending(error, ending, live) else ending
    elif failed is False and not (error and error.is_grave):
        finding.root = next((hit for hit in timeline.report if hit.role is Role.SUCCESS), None)
    else:
        finding.root = _against_symptoms(error, live) or _last_resort(
            live, timeline, finding.failed
        )
    if (root := finding.root) and root is not ending and (rival := _rival(root, live, timeline)):
        finding.root, finding.conflict, finding.failed = None, True, True
        if root.role is Role.SYMPTOM and not rival.iterations and rival.steps < MANY_STEPS / 5:
            finding.root, finding.conflict = rival, False


def _cut_at_ending(live: list[Hit]) -> tuple[Hit | None, list[Hit]]:
    """The scheduler's weightiest line, and the evidence from before it began to end the job."""
    endings = [hit for hit in live if hit.role is Role.ENDING and hit.cause in _ENDINGS]
    if not endings:
        return None, live
    before = live[: live.index(endings[0])]
    if all(hit.cause is Cause.REQUEUED for hit in endings):
        # A handler for the scheduler's warning signal requeues the job itself, and knows why.
        endings += [hit for hit in live if hit.cause is Cause.PREEMPTED]
    return min(endings, key=lambda hit: (_ENDINGS.index(hit.cause), hit.node is None)), before


def _contradicts(success: Hit, timeline: Timeline, failed: bool | None) -> bool:
    return failed is True or (failed is None and bool(timeline.exits) and not success.steps)


def _best_error(live: list[Hit], end: int) -> Hit | None:
    errors = [
        hit
        for index, hit in enumerate(live)
        if hit.role in ERRORS
        and not hit.is_mild
        and not is_superfluous(hit, live[index + 1 : index + 2], end)
    ]
    if not errors:
        return None
    return functools.reduce(lambda best, hit: hit if supersedes(hit, best) else best, errors)


def _beats_ending(error: Hit, ending: Hit, live: list[Hit]) -> bool:
    if error.cause in _ENDINGS or error.steps > ending.steps:
        return False
    if ending.cause is Cause.NODE_FAILURE:
        return error.has(Trait.BROKEN_GPU) or (
            error.cause.action is Action.STOP and error.is_fatal and error.has(Trait.OWN)
        )
    echoed = any(hit.role is Role.SYMPTOM for hit in live[live.index(error) + 1 :])
    if error.role is Role.SYMPTOM:
        return not error.is_mild and ending.cause is not Cause.CANCELLED
    if error.role is Role.GENERAL and not error.has(Trait.OWN):
        return echoed and not error.has(Trait.ABOUT_PEERS)
    if not error.is_grave:
        return echoed and error.cause.action is Action.STOP
    if error.cause in CONTAGIOUS and ending.cause is Cause.CANCELLED:
        return False
    lasting = error.cause.action is Action.STOP or error.has(Trait.BROKEN_GPU)
    return echoed or ending.place - error.place <= (FAR_LINES if lasting else NEAR_LINES)


def _last_resort(live: list[Hit], timeline: Timeline, failed: bool) -> Hit | None:
    """With no error and no telling symptom: a lone cancelled step, or a doubtful earlier error."""
    for index, hit in enumerate(live):
        if hit.cause is Cause.STEP_CANCELLED:
            exited = any(each.has(Trait.TASK_EXIT) or each.role in ERRORS for each in live[:index])
            if not exited and not any(each.role is Role.GENERAL for each in live):
                return hit
    if paused := [hit for hit in live if hit.role is Role.PAUSED]:
        return paused[-1]
    doubtful = [
        hit
        for hit in timeline.hits
        if hit.role in ERRORS
        and hit.cause.action is Action.STOP
        and not hit.iterations
        and hit.steps < MANY_STEPS
        and (not hit.is_mild or timeline.last_place - hit.place <= NEAR_LINES)
        and not (hit.is_mild and hit.role is Role.GENERAL)
        and (hit.is_grave or not hit.steps)
    ]
    return max(doubtful, key=lambda hit: hit.is_grave) if doubtful and failed else None


def _rival(root: Hit, live: list[Hit], timeline: Timeline) -> Hit | None:
    """Evidence that the job is at fault, when the root asks for a restart."""
    if root.cause.action is not Action.RESTART or root.cause in (Cause.PREEMPTED, Cause.REQUEUED):
        return None
    if root.role is Role.SYMPTOM:
        # Ranks that need no one else may go on for a while after one has died.
        rivals = [
            hit
            for hit in timeline.hits
            if hit.role in ERRORS
            and hit.cause.action is Action.STOP
            and hit.is_fatal
            and (hit.has(Trait.OWN) or hit.cause in DEEP)
            and not hit.iterations
            and SURVIVED_STEPS <= hit.steps < MANY_STEPS
            and (timeline.exits or hit.has(Trait.UNCAUGHT))
        ]
        return rivals[0] if rivals else None
    step_ended = False
    for hit in live[live.index(root) + 1 :]:
        step_ended = step_ended or hit.cause is Cause.STEP_CANCELLED
        if hit.role in ERRORS and hit.is_fatal and not hit.chained:
            # Once the step has ended, this is another program or another attempt.
            if step_ended and (hit.has(Trait.BUG) or hit.cause in NO_KILL_BRINGS):
                return hit
            if hit.has(Trait.BUG) and not root.has(Trait.BROKEN_GPU):
                return hit
    return None


def _against_symptoms(error: Hit | None, live: list[Hit]) -> Hit | None:
    """The error, unless it is only the echo of a symptom or of a warning."""
    if error and (error.role is Role.CAUSE or (error.has(Trait.OWN) and not error.chained)):
        return error
    # Whatever the tasks say once their step is cancelled follows from that.
    cancelled = [hit for hit in live if hit.cause is Cause.STEP_CANCELLED and not error]
    symptom = _best_symptom(live[: live.index(cancelled[0])] if cancelled else live)
    outcome = symptom if error is None or (symptom and _echoes(error, symptom)) else error
    if outcome is None or outcome.cause in DEEP or outcome.has(Trait.BUG):
        return outcome
    return next((hit for hit in live if _foretold(hit, outcome)), outcome)


def _foretold(warning: Hit, outcome: Hit) -> bool:
    """A rank that skips a batch for want of memory only warns, and the others wait for it."""
    return (
        warning.is_mild
        and warning.role is Role.CAUSE
        and warning.cause in DEEP
        and not warning.steps
        and abs(outcome.place - warning.place) <= NEAR_LINES
        and (warning.cause.action is Action.STOP or outcome.cause.action is Action.RESTART)
    )


def _best_symptom(live: list[Hit]) -> Hit | None:
    telling = [hit for hit in live if hit.role is Role.SYMPTOM and hit.cause is not Cause.UNKNOWN]
    if not any(hit.role is not Role.SUCCESS and not hit.is_mild for hit in live):
        return None
    telling = [hit for hit in telling if not hit.is_mild] or telling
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
    if best.cause is Cause.NETWORK and any(
        hit.has(Trait.TASK_EXIT) for hit in live[: live.index(best)]
    ):
        return None
    return best


def _echoes(general: Hit, symptom: Hit) -> bool:
    if symptom.cause.action is Action.STOP:
        return symptom.cause is not Cause.USER_CODE
    return (
        symptom.place <= general.place
        or general.has(Trait.ABOUT_PEERS)
        or (continues(symptom, general) and not general.has(Trait.OWN))
    )

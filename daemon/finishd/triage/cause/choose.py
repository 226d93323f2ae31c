"""Pick the line that says why a cycle ended: first how it ended, then why."""

from finishd.model.verdict import Action, Cause
from finishd.triage.cause.discard import (
    FAR_LINES,
    MANY_STEPS,
    NEAR_LINES,
    NO_KILL_BRINGS,
    SURVIVORS_STEPS,
    standing,
    was_death,
)
from finishd.triage.cause.ending import believed_success, cut_at_ending, explains_ending, spoils
from finishd.triage.cause.finding import Finding
from finishd.triage.cause.tiers import TIERS, seems_survived, sort_key, tier_of
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import CONTAGIOUS, ERRORS, Hit
from finishd.triage.timeline.aftermath import STRETCH_LINES
from finishd.triage.timeline.builder import Timeline


def find_root(timeline: Timeline, failed: bool | None) -> Finding:
    """`failed` is what the scheduler knows: None where it was not asked or cannot tell."""
    finding = Finding()
    finding.note("attempt", f"the last one begins at line {timeline.first_line}")
    live = standing(timeline, finding)
    if timeline.report and failed is None:
        failed = not any(hit.role is Role.SUCCESS for hit in timeline.report)
    finding.failed = any(map(_shows_failure, live)) if failed is None else failed
    if told := [hit for hit in timeline.report + live if hit.role is Role.REPORT]:
        finding.root = told[0]
        finding.note("ending", "the scheduler's report says why", told[0])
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
        return not hit.is_mild and hit.calm < NEAR_LINES
    return hit.is_grave and (hit.is_fatal or not seems_survived(hit))


def _weigh(finding: Finding, live: list[Hit], timeline: Timeline, failed: bool | None) -> None:
    ending, live = cut_at_ending(live)
    end = ending.place if ending else timeline.last_place
    if success := believed_success(live, end, ended=ending is not None):
        live = [hit for hit in live[live.index(success) + 1 :] if spoils(hit, success)]
        believed = not live and not _contradicts(success, timeline, failed)
        finding.note(
            "ending", "a success" if believed else "a success, and then a failure", success
        )
        if not live:
            finding.root = success if believed else None
            return
    errors = [hit for hit in live if _names_a_cause(hit)]
    if ending:
        finding.note("ending", "the scheduler ended the job", ending)
        errors = [hit for hit in errors if explains_ending(hit, ending, live)]
    elif failed is False:
        finding.note("ending", "the scheduler says that the job completed")
        errors = list(filter(_spoils_completion, errors))
        ending = next((hit for hit in timeline.report if hit.role is Role.SUCCESS), None)
    else:
        finding.note("ending", "a failure" if finding.failed else "the log shows none")
        ending = _left_unharmed(live)
        errors = _reasons_to_fail(errors, live, timeline, finding.failed, ending)
    tiers = {hit: tier_of(hit) for hit in errors}
    errors.sort(key=lambda hit: sort_key(hit, tiers[hit]))
    for hit in errors:
        tier = tiers[hit]
        finding.note("rank", f"{tier.band.name.lower()}, burst {hit.burst}: {tier.name}", hit)
    finding.root = errors[0] if errors else ending
    if errors:
        finding.doubtful = seems_survived(errors[0])
        _veto(finding, errors[0], live, timeline)


def _names_a_cause(hit: Hit) -> bool:
    """A lost peer does not: whoever left had a reason."""
    telling = hit.role is Role.SYMPTOM and hit.cause is not Cause.UNKNOWN
    return (hit.role in ERRORS or telling) and not hit.has(Trait.LOST_PEER)


def _contradicts(success: Hit, timeline: Timeline, failed: bool | None) -> bool:
    if success.role is Role.FINISHED:
        return False
    if failed is not None or success.steps or not timeline.exits:
        return failed is True
    # So many steps after the last failed task are those of another run.
    exited = max(each.line for each in timeline.exits)
    return not any(hit.line >= exited and hit.steps >= SURVIVORS_STEPS for hit in timeline.hits)


def _spoils_completion(hit: Hit) -> bool:
    """A script often exits with 0 after its program has died."""
    return hit.is_grave and not seems_survived(hit) and (hit.is_fatal or hit.calm < NEAR_LINES)


def _left_unharmed(live: list[Hit]) -> Hit | None:
    """A step that was cancelled though none of its tasks had failed, or training that paused."""
    for index, hit in enumerate(live):
        if hit.cause is Cause.STEP_CANCELLED:
            harmed = any(
                each.has(Trait.TASK_EXIT) or each.has(Trait.LOST_PEER) or each.role in ERRORS
                for each in live[:index]
            )
            if not harmed and not any(each.role is Role.GENERAL for each in live):
                return hit
    return next((hit for hit in reversed(live) if hit.role is Role.PAUSED), None)


def _reasons_to_fail(
    errors: list[Hit], live: list[Hit], timeline: Timeline, failed: bool, unharmed: Hit | None
) -> list[Hit]:
    # Whatever the tasks say once their step is cancelled follows from that.
    cancelled = next((hit.place for hit in live if hit.cause is Cause.STEP_CANCELLED), None)
    reasons = [
        hit
        for hit in errors
        if (failed or not hit.is_mild)
        and not (hit.role is Role.SYMPTOM and cancelled is not None and hit.place > cancelled)
    ]
    sure = [hit for hit in reasons if not seems_survived(hit)]
    if unharmed:
        return sure
    outlived = [hit for hit in timeline.hits if failed and hit.is_grave and hit not in live]
    doubtful = [hit for hit in reasons + outlived if seems_survived(hit)]
    if not failed:
        doubtful = [hit for hit in doubtful if timeline.last_place - hit.place <= FAR_LINES]
    return sure + [hit for hit in doubtful if _may_still_be_why(hit, failed)]


def _may_still_be_why(hit: Hit, failed: bool) -> bool:
    """Output is buffered, and a workflow finishes its other tasks before it gives up."""
    if hit.role not in ERRORS or hit.cause.action is not Action.STOP or hit.has(Trait.HEADER):
        return False
    if hit.is_mild:
        return hit.role is Role.CAUSE and hit.calm < STRETCH_LINES and not hit.steps
    if hit.is_grave and failed:
        return not (hit.iterations or hit.long_ago) and hit.steps < MANY_STEPS
    return not hit.steps and hit.calm < (NEAR_LINES if failed else 2 * STRETCH_LINES)


def _veto(finding: Finding, root: Hit, live: list[Hit], timeline: Timeline) -> None:
    """Leave no root where the best is only hearsay, or asks for a restart that is in doubt."""
    lost = next((hit for hit in live if hit.has(Trait.LOST_PEER) and not hit.is_mild), None)
    if lost and (tier_of(root) is TIERS[-1] or (finding.doubtful and root.calm >= NEAR_LINES)):
        finding.note("veto", "a process left, and nothing says why", lost)
        finding.root, finding.doubtful = None, False
    elif root.cause.action is Action.RESTART:
        if left := _left_before(root, live):
            finding.note("veto", "a process had already left", left)
            finding.root = None
        elif rival := _rival(root, live, timeline):
            finding.note("veto", "the job has a fault of its own too", rival)
            finding.root, finding.conflict, finding.failed = None, True, True


def _left_before(root: Hit, live: list[Hit]) -> Hit | None:
    """Once a process has failed by itself, its peers time out and lose their connections."""
    if root.cause not in CONTAGIOUS or (root.cause is Cause.NODE_FAILURE and root.role in ERRORS):
        return None
    earlier = [hit for hit in live if hit.file == root.file and hit.place < root.place]
    if any(hit.cause is root.cause and not hit.has(Trait.LOST_PEER) for hit in earlier):
        return None
    return next(
        (
            hit
            for hit in earlier
            if hit.has(Trait.TASK_EXIT)
            or (hit.role is Role.SYMPTOM and hit.cause is Cause.USER_CODE)
        ),
        None,
    )


def _rival(root: Hit, live: list[Hit], timeline: Timeline) -> Hit | None:
    """Evidence that the job is at fault."""
    if root.role is Role.SYMPTOM:
        dead = (hit for hit in timeline.hits if hit.steps < MANY_STEPS and not hit.long_ago)
        return next(
            (h for h in dead if h.steps and was_death(h, timeline) and not h.restarted), None
        )
    step_ended = False
    for hit in live[live.index(root) + 1 :]:
        step_ended = step_ended or hit.cause is Cause.STEP_CANCELLED
        if hit.role in ERRORS and hit.is_fatal:
            # Once the step has ended, this is another program or another attempt.
            if step_ended and (hit.has(Trait.BUG) or hit.cause in NO_KILL_BRINGS):
                return hit
            if hit.has(Trait.BUG) and not root.has(Trait.BROKEN_GPU):
                return hit
    return None

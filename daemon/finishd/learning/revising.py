"""Give a stored attempt another verdict. That is published, and restarts nothing."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from finishd.model.fact import READ_THE_LOG, RUN_AGAIN
from finishd.model.message import revised_message
from finishd.model.story import Story
from finishd.model.verdict import (
    Action,
    Cause,
    DecidedBy,
    JobVerdict,
    RevisedVerdict,
    Revision,
    Verdict,
)
from finishd.model.words import cause_in_words
from finishd.store import messages
from finishd.store.database import Store

_A_TRANSACTION = 500
_ADVICE = {
    Action.RESTART: RUN_AGAIN,
    Action.STOP: "Mend that before the job runs again.",
    Action.UNKNOWN: READ_THE_LOG,
}


def corrected(old: Verdict, cause: Cause, summary: str | None, advice: str | None) -> Verdict:
    """The evidence stays. Nodes stay suspect only if the cause could still be theirs."""
    usual = "Nothing to do." if cause is Cause.COMPLETED else _ADVICE[cause.action]
    return replace(
        old,
        action=cause.action,
        cause=cause,
        summary=summary or f"The site puts this down as: {cause_in_words(cause)}.",
        advice=advice or usual,
        decided_by=DecidedBy.PERSON,
        rule=None,
        suspect_nodes=old.suspect_nodes if cause.action is Action.RESTART else (),
        repeats=None,
    )


def revision(story: Story, verdict: Verdict, *, by: str | None) -> RevisedVerdict:
    """`by` is the person who corrects it; None if the rules have changed their mind."""
    assert story.verdict
    why = Revision(
        revision_id=f"{'correct' if by else 'rejudge'}-{time.time_ns() // 10**6}",
        corrected_by=by,
        rejudged=by is None,
        previous_cause=story.verdict.cause,
        previous_summary=story.verdict.summary,
    )
    if (last := story.revision) and last.corrected_by and story.verdict.cause is verdict.cause:
        why = replace(
            why, previous_cause=last.previous_cause, previous_summary=last.previous_summary
        )
    return RevisedVerdict(**asdict(JobVerdict.of(story.ending, verdict)), revision=why)


def publish(store: Store, revised: Sequence[RevisedVerdict]) -> None:
    """In short transactions, so that a running daemon is not kept waiting."""
    for start in range(0, len(revised), _A_TRANSACTION):
        now = datetime.now(UTC)
        batch = revised[start : start + _A_TRANSACTION]
        messages.add(store, [revised_message(it, now) for it in batch])

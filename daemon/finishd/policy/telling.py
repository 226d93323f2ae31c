"""Who is to hear of a message, if anybody."""

import re

from finishd.model.decision import DecisionKind
from finishd.model.ending import Ending, State
from finishd.model.job_words import is_quiet
from finishd.model.message import (
    DecisionMessage,
    IncidentMessage,
    Message,
    NodeMessage,
    RevisedMessage,
    StallMessage,
    VerdictMessage,
)
from finishd.model.notice import ADMINS
from finishd.model.verdict import Cause, Verdict
from finishd.model.words import gave_up

# It is filled into an address, so it cannot hold what would make it several, or another.
_USER = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_NO_NEWS = (Cause.COMPLETED, Cause.CANCELLED, Cause.REQUEUED)


def recipient_of(message: Message, max_age_s: float) -> str | None:
    """A user's name, or `ADMINS`."""
    match message:
        case IncidentMessage() | NodeMessage():
            return ADMINS
        case StallMessage(data=report):
            return None if report.quiet else report.user or None
        case DecisionMessage(data=decision):
            acted = decision.decision is DecisionKind.RESTARTED or gave_up(decision)
            return decision.user or None if acted else None
        case VerdictMessage(data=verdict) | RevisedMessage(data=verdict):
            fresh = (message.time - verdict.ending.ended_at).total_seconds() <= max_age_s
            return verdict.user or None if fresh and is_news(verdict.ending, verdict) else None
    return None


def is_news(ending: Ending, verdict: Verdict) -> bool:
    """Not what the owner has done or has seen, nor what the scheduler mends by itself."""
    if is_hushed(ending) or verdict.cause in _NO_NEWS or ending.state is State.CANCELLED:
        return False
    if ending.state is State.COMPLETED:
        return verdict.cause not in (Cause.UNKNOWN, Cause.STEP_CANCELLED)
    return not (
        verdict.cause is Cause.PREEMPTED and ending.state in (State.EVICTED, State.REQUEUED)
    )


def is_hushed(ending: Ending) -> bool:
    details = ending.details
    asked = details.get("quiet") or is_quiet(str(details.get("job_description")))
    return bool(asked or details.get("interactive"))


def fits_an_address(user: str) -> bool:
    return bool(_USER.fullmatch(user))

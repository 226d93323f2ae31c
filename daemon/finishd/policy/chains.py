"""A job is not restarted once the next job of its chain has been let go."""

from collections.abc import Sequence

from finishd.model.live import Successor
from finishd.policy.answers import Code, Decline

_MOST_NAMED = 20


def refuse_successors(successors: Sequence[Successor]) -> Decline | None:
    if certain := [each.job_id for each in successors if each.certain]:
        reason = f"A rerun could overlap with what follows the job in its chain: {_ids(certain)}."
    elif successors:
        reason = (
            "The scheduler cannot show whether these jobs were waiting for this one to end, and a "
            f"rerun could overlap with them: {_ids([each.job_id for each in successors])}."
        )
    else:
        return None
    return Decline(Code.HAS_SUCCESSOR, reason)


def may_clear_up(successors: Sequence[Successor]) -> bool:
    """Whether asking again in a moment may show that none of them is one."""
    return bool(successors) and all(each.awaited for each in successors)


def warn_of_stranded(job_ids: Sequence[str], remedy: str) -> list[str]:
    stranded = "Waiting for this job to succeed, and stranded even if it now does"
    return [f"{stranded}: {_ids(job_ids)}. {remedy}"] if job_ids else []


def _ids(job_ids: Sequence[str]) -> str:
    return ", ".join(job_ids[:_MOST_NAMED]) + (" and more" if len(job_ids) > _MOST_NAMED else "")

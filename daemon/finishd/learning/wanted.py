"""The rules most worth writing: for faults that nothing explains, or only the model."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime

import msgspec

from finishd.model.story import Story
from finishd.model.verdict import Cause, DecidedBy


class Wanted(msgspec.Struct, frozen=True, kw_only=True):
    """Attempts that ended alike. `job_id` and `line` are those of the last."""

    fingerprint: str
    attempts: int
    jobs: int
    """An array counts once."""
    users: int
    model_says: Cause | None
    """The model's commonest answer, if it gave any."""
    line: str | None
    job_id: str
    last_at: datetime


def most_wanted(stories: Iterable[Story]) -> list[Wanted]:
    """What troubles the most users comes first, so that one large array does not."""
    alike: dict[str, list[Story]] = defaultdict(list)
    for story in stories:
        verdict = story.verdict
        if (
            verdict
            and verdict.fingerprint
            and verdict.decided_by in (DecidedBy.NONE, DecidedBy.LLM)
        ):
            alike[verdict.fingerprint].append(story)
    found = [_summed(fingerprint, group) for fingerprint, group in alike.items()]
    return sorted(found, key=lambda it: (it.users, it.jobs, it.attempts, it.last_at), reverse=True)


def _summed(fingerprint: str, group: list[Story]) -> Wanted:
    endings = [each.ending for each in group]
    verdicts = (each.verdict for each in group if each.verdict)
    answers = Counter(each.cause for each in verdicts if each.decided_by is DecidedBy.LLM)
    last = max(group, key=lambda each: each.ending.ended_at)
    assert last.verdict
    return Wanted(
        fingerprint=fingerprint,
        attempts=len(group),
        jobs=len({(it.scheduler, it.cluster, it.array_id or it.job_id) for it in endings}),
        users=len({each.user for each in endings}),
        model_says=answers.most_common(1)[0][0] if answers else None,
        line=last.verdict.evidence[0].text if last.verdict.evidence else None,
        job_id=last.ending.job_id,
        last_at=last.ending.ended_at,
    )

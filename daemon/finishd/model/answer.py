"""What `finishd why` says of a job."""

from collections.abc import Sequence

import msgspec

from finishd.model.ending import Ending, Scheduler
from finishd.model.groups import by_cause
from finishd.model.story import Story
from finishd.model.verdict import Verdict
from finishd.model.watch import Standing
from finishd.model.words import what_was_done


class Answer(msgspec.Struct, frozen=True, kw_only=True):
    """Of an array, `ending` and `verdict` are those of a task with its commonest failure."""

    job_id: str
    scheduler: Scheduler
    user: str | None
    name: str | None = None
    status: str
    """`ended`, `pending`, `held`, `completing`, `array`, or the status of a running job."""
    ending: Ending | None = None
    """None while the job waits or runs."""
    verdict: Verdict | None = None
    """Why it ended, or why a running job is stuck."""
    done: str | None = None
    """What finishd did about it, in words, where that can be known."""
    held_back: bool = False
    """Whether finishd will have it run again, once an outage or a pause is over."""
    running: Standing | None = None
    waits_for: str | None = None
    """Why it has not started, in the scheduler's words."""
    restarts: int = 0
    earlier: tuple[Story, ...] = ()
    """Those of the attempts before the present one that are still known, oldest first."""
    logs: tuple[str, ...] = ()
    count: int = 1
    """Tasks that never started may share one answer."""
    tasks: tuple["Answer", ...] = ()

    @classmethod
    def of_story(cls, story: Story) -> "Answer":
        ending = story.ending
        return cls(
            job_id=ending.job_id,
            scheduler=ending.scheduler,
            user=ending.user,
            name=ending.name,
            status="ended",
            ending=ending,
            verdict=story.verdict,
            done=what_was_done(story),
            held_back=story.waiting is not None,
        )

    @classmethod
    def of_array(cls, array_id: str, tasks: Sequence["Answer"]) -> "Answer":
        groups = by_cause(each for each in tasks if each.ending)
        first = groups[0].members[0] if groups else tasks[0]
        return cls(
            job_id=array_id,
            scheduler=first.scheduler,
            user=first.user,
            name=first.name,
            status="array",
            ending=first.ending,
            verdict=first.verdict,
            count=sum(each.count for each in tasks),
            tasks=tuple(tasks),
        )

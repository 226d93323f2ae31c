"""What a daemon knows of a job, for the few who may read its store."""

import sqlite3
from collections.abc import Sequence
from datetime import timedelta

from finishd.config.settings import Config
from finishd.errors import StateError
from finishd.model.ending import Ending, Scheduler, State
from finishd.model.story import Story
from finishd.schedulers.finder import Known
from finishd.store import stories
from finishd.store.database import Store

_SOURCES_APART = timedelta(seconds=60)
"""A record and the queue may give one ending slightly different times."""


def stored_tasks(config: Config, job: str) -> dict[tuple[Scheduler, str], list[Story]]:
    """The attempts of the job, or of each task of the array. Nothing if the store is closed."""
    found: dict[tuple[Scheduler, str], list[Story]] = {}
    try:
        with Store(config.state_path, create=False, may_upgrade=False) as store:
            for job_id in (job, *stories.tasks_of(store, job)) if store.is_current else ():
                for story in stories.of_job(store, job_id):
                    found.setdefault((story.ending.scheduler, job_id), []).append(story)
    except (StateError, sqlite3.Error):
        return {}
    return found


def attempts_of(known: Known, stored: Sequence[Story]) -> list[Story]:
    """The scheduler's endings with what the store adds, and those that only the store has."""
    restarts = known.live.restarts if known.live else None
    born_at = known.live and known.live.first_submitted_at
    left = [
        each
        for each in stored
        if each.ending.user in (None, known.user)
        and not each.ending.from_output
        and not (born_at and each.ending.ended_at < born_at)
    ]
    told = []
    for ending in known.endings:
        alike = (each for each in left if _are_one(each.ending, ending))
        story = min(alike, key=lambda it: abs(it.ending.ended_at - ending.ended_at), default=None)
        told.append(story or Story(ending=ending))
        left = [each for each in left if each is not story]
    if known.over:
        left = [each for each in left if each.ending.ended_at <= known.endings[-1].ended_at]
    # Only as many as the job has had, since its id may have been another job's before.
    room = len(left) if born_at else (restarts or 0) + known.over - len(told)
    more = left[-room:] if room > 0 else []
    return sorted([*more, *told], key=lambda each: each.ending.ended_at)


def _are_one(stored: Ending, asked: Ending) -> bool:
    if stored.attempt_id == asked.attempt_id:
        return True
    # sacct calls any attempt that was followed by another REQUEUED.
    same_state = asked.state in (stored.state, State.REQUEUED)
    same_run = stored.scheduler is not Scheduler.SLURM or stored.submitted_at == asked.submitted_at
    return same_state and same_run and abs(stored.ended_at - asked.ended_at) <= _SOURCES_APART

"""Put the stored messages about each attempt together."""

from collections.abc import Iterator
from datetime import UTC, datetime

from finishd.model.ending import Ending, Scheduler
from finishd.model.message import (
    DecisionMessage,
    FinishedMessage,
    OutcomeMessage,
    RevisedMessage,
    VerdictMessage,
)
from finishd.model.story import Story, Waiting, bare_verdict
from finishd.model.verdict import JobVerdict
from finishd.store import attempts, incidents, messages, waits
from finishd.store.database import Store
from finishd.store.query import Query, is_within

Where = tuple[Scheduler, str, str]
"""A scheduler, a cluster and a job's id."""


def of_job(store: Store, job_id: str) -> list[Story]:
    """The attempts of every job with this id, oldest first."""
    endings: dict[str, Ending] = {}
    verdicts, revisions, decisions, outcomes = {}, {}, {}, {}
    for message in messages.about_job(store, job_id):
        match message:
            case FinishedMessage(data=ending):
                endings.setdefault(ending.attempt_id, ending)
            case VerdictMessage(data=verdict):
                # The verdict's ending has its owner even if the scheduler's record named none.
                endings[verdict.attempt_id] = verdict.ending
                verdicts[verdict.attempt_id] = bare_verdict(verdict)
            case RevisedMessage(data=revised):
                verdicts[revised.attempt_id] = bare_verdict(revised)
                revisions[revised.attempt_id] = revised.revision
            case DecisionMessage(data=decision):
                decisions[decision.attempt_id] = decision
            case OutcomeMessage(data=outcome):
                outcomes[outcome.restart_of] = outcome
    return [
        Story(
            ending=ending,
            verdict=verdicts.get(attempt_id),
            decision=decisions.get(attempt_id),
            outcome=outcomes.get(attempt_id),
            revision=revisions.get(attempt_id),
            incident_id=incidents.id_of_attempt(store, attempt_id),
            waiting=_waiting(store, attempt_id),
        )
        for attempt_id, ending in sorted(endings.items(), key=lambda item: item[1].ended_at)
    ]


def _waiting(store: Store, attempt_id: str) -> Waiting | None:
    wait = waits.find(store, attempt_id)
    if wait is None or wait.dry or wait.released_at is not None:
        return None
    since, until = (datetime.fromtimestamp(int(each), UTC) for each in (wait.since, wait.until))
    return Waiting(waits_for=wait.code, incident_id=wait.incident_id, since=since, until=until)


def tasks_of(store: Store, array_id: str) -> list[str]:
    """The ids of an array's tasks. The two ranges leave out the ids that go on with a digit."""
    ranges = [(array_id, f"{array_id}0"), (f"{array_id}:", f"{array_id}~")]
    query = "SELECT job_id FROM messages WHERE job_id > ? AND job_id < ? GROUP BY job_id"
    found = [job_id for bounds in ranges for (job_id,) in store.db.execute(query, bounds)]
    tasks = (job_id for job_id in found if is_within(job_id, array_id))
    return sorted(tasks, key=lambda job_id: (len(job_id), job_id))


def named(store: Store, job_id: str) -> dict[Where, list[Story]]:
    """The attempts of each job with this id, or else of each task of the array."""
    told = of_job(store, job_id) or (
        story for task in tasks_of(store, job_id) for story in of_job(store, task)
    )
    jobs: dict[Where, list[Story]] = {}
    for story in told:
        ending = story.ending
        jobs.setdefault((ending.scheduler, ending.cluster, ending.job_id), []).append(story)
    return jobs


def newest_first(store: Store, query: Query, limit: int | None = None) -> Iterator[Story]:
    """In the order in which the endings were stored."""
    to_come: dict[str, dict[str, Story]] = {}
    for seq in attempts.newest(store, query, limit):
        match messages.numbered(store, seq):
            case FinishedMessage(data=ending) | VerdictMessage(data=JobVerdict(ending=ending)):
                yield _story_of(store, ending, to_come)


def _story_of(store: Store, ending: Ending, to_come: dict[str, dict[str, Story]]) -> Story:
    """A job's messages are read once, and `to_come` keeps its other stories until their turn."""
    if not ending.needs_verdict:
        return Story(ending=ending)
    stories = to_come.pop(ending.job_id, None) or {
        each.ending.attempt_id: each
        for each in of_job(store, ending.job_id)
        if each.ending.needs_verdict
    }
    story = stories.pop(ending.attempt_id, None)
    if stories:
        to_come[ending.job_id] = stories
    return story or Story(ending=ending)

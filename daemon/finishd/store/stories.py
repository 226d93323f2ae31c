"""Put the stored messages about each attempt together."""

from collections.abc import Callable, Iterator
from datetime import datetime

from finishd.model.ending import Ending
from finishd.model.message import (
    DecisionMessage,
    FinishedMessage,
    OutcomeMessage,
    VerdictMessage,
    decode,
)
from finishd.model.story import Story, bare_verdict
from finishd.store import messages
from finishd.store.database import Store

# A restarter that is fed by the broker knows endings only from their verdicts.
_NEWEST_ENDINGS = """
    SELECT seq, stored_at, body FROM messages AS this
    WHERE seq < ? AND (kind = 'finished' OR kind = 'verdict' AND NOT EXISTS (
        SELECT 1 FROM messages
        WHERE job_id = this.job_id AND attempt_id = this.attempt_id AND kind = 'finished'))
    ORDER BY seq DESC LIMIT 500
"""


def of_job(store: Store, job_id: str) -> list[Story]:
    """The attempts of every job with this id, oldest first."""
    endings: dict[str, Ending] = {}
    verdicts, decisions, outcomes = {}, {}, {}
    for message in messages.about_job(store, job_id):
        match message:
            case FinishedMessage(data=ending):
                endings.setdefault(ending.attempt_id, ending)
            case VerdictMessage(data=verdict):
                # The verdict's ending has its owner even if the scheduler's record named none.
                endings[verdict.attempt_id] = verdict.ending
                verdicts[verdict.attempt_id] = bare_verdict(verdict)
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
        )
        for attempt_id, ending in sorted(endings.items(), key=lambda item: item[1].ended_at)
    ]


def tasks_of(store: Store, array_id: str) -> list[str]:
    """The ids of an array's tasks: `12_3`, `12[3]` or `12.3`."""
    ranges = [(array_id + mark, array_id + chr(ord(mark) + 1)) for mark in "_[."]
    query = "SELECT job_id FROM messages WHERE job_id > ? AND job_id < ? GROUP BY job_id"
    found = [job_id for bounds in ranges for (job_id,) in store.db.execute(query, bounds)]
    return sorted(found, key=lambda job_id: (len(job_id), job_id))


def newest_first(
    store: Store, wanted: Callable[[Ending], bool], since: datetime | None = None
) -> Iterator[Story]:
    """In the order in which the endings were stored. `since` is the earliest end."""
    before = messages.last_seq(store) + 1
    to_come: dict[str, dict[str, Story]] = {}
    while rows := store.db.execute(_NEWEST_ENDINGS, (before,)).fetchall():
        for before, stored_at, body in rows:  # noqa: B007
            if since and stored_at < since.timestamp():
                return
            message = decode(body)
            ending = message.data.ending if isinstance(message, VerdictMessage) else message.data
            assert isinstance(ending, Ending)
            if since and ending.ended_at < since:
                continue
            if ending.user is None or wanted(ending):
                story = _story_of(store, ending, to_come)
                if wanted(story.ending):
                    yield story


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

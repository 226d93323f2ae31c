"""Who may see what. The page and the API reach the store through this alone.

An administrator sees everything. For an owner, another user's job is no job: it is in no list, no
count and no cursor, and asking for it is like asking for an id that never was.
"""

import itertools
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from finishd.config.settings import Config
from finishd.model.incident import Incident, IncidentKind
from finishd.model.message import JobRecovered
from finishd.model.node import KernelFault
from finishd.model.restarts import Step
from finishd.model.stop import StopStep
from finishd.model.story import Story
from finishd.model.verdict import Cause
from finishd.model.waiting import Trial
from finishd.store import (
    attempts,
    browsing,
    faults,
    incidents,
    kernel_faults,
    nodes,
    plans,
    stops,
    stories,
    waits,
)
from finishd.store.database import Store
from finishd.store.nodes import Entry
from finishd.store.query import Query
from finishd.web import redact
from finishd.web.health import health_of
from finishd.web.identity import Viewer
from finishd.web.records import Attempts, Health, IncidentSeen, NodeEntry, Running, Stall
from finishd.web.refusal import Refusal

_SEARCH_S = 0.07
_MOST_USERS_NAMED = 1000
"""An incident lists no more."""


def need_admin(viewer: Viewer) -> None:
    """For what is about the whole cluster."""
    if not viewer.is_admin:
        raise Refusal(403, "This is about all users' jobs, so it is for administrators only.")


class Visible:
    """For one request, whose searches share one allowance of time."""

    def __init__(self, store: Store, viewer: Viewer, config: Config) -> None:
        self._store, self._user, self._config = store, viewer.user, config
        self._deadline = time.monotonic() + _SEARCH_S
        self.viewer, self.zone, self.now = viewer, config.zone, datetime.now(UTC)

    def attempts(self, query: Query, limit: int, cursor: str | None = None) -> Attempts:
        """A cursor names the viewer's next attempt, since a number would count everybody's."""
        store, start = self._store, None
        if cursor:
            attempt_id, _, job_id = cursor.partition(":")
            if not job_id:
                raise Refusal(400, "Bad value for `cursor`: give the `next` of the page before.")
            if (start := browsing.seq_of(store, job_id, attempt_id, self._user)) is None:
                return Attempts(items=[])  # It has been forgotten, and so has all before it.
        if (own := self._own(query)) is None:
            return Attempts(items=[])
        seqs, searched_to = attempts.search(store, own, limit + 1, start, self._deadline)
        if searched_to is None:
            following = seqs[limit] if len(seqs) > limit else None
        else:
            following = browsing.seq_before(store, searched_to, self._user)
        ending = browsing.ending_at(store, following) if following else None
        return Attempts(
            items=self._stories(browsing.stories_at(store, seqs[:limit])),
            next=f"{ending.attempt_id}:{ending.job_id}" if ending else None,
            searched_to=ending.ended_at if ending and searched_to else None,
        )

    def tally(self, query: Query) -> Counter[Cause]:
        """Attempts without a verdict are left out, but for those that completed."""
        if (own := self._own(query)) is None:
            return Counter()
        failed = attempts.tally(self._store, replace(own, failed=True))
        counts = Counter({Cause(cause): count for cause, count in failed.items() if cause})
        everything = sum(attempts.tally(self._store, own).values())
        return counts + Counter({Cause.COMPLETED: everything - sum(failed.values())})

    def has_attempts(self, query: Query) -> bool:
        own = self._own(query)
        return own is not None and bool(attempts.newest(self._store, own, 1))

    def stories(self, job_id: str) -> list[Story]:
        """Ids come round again, so some of these may be another user's."""
        return self._stories(stories.of_job(self._store, job_id))

    def restart_due_at(self, story: Story) -> datetime | None:
        plan = plans.find(self._store, story.ending.attempt_id)
        backs_off = plan and plan.step is Step.WAITING and not story.waiting
        return datetime.fromtimestamp(int(plan.due_at), UTC) if plan and backs_off else None

    def groups(
        self, among: faults.Among, order: faults.Order, limit: int, offset: int, slots: int
    ) -> list[tuple[faults.Group, faults.Particulars, Story]]:
        """Each with its latest attempt."""
        store, own = self._store, among._replace(user=self._user)
        return [
            (group, more, latest)
            for group in faults.groups(store, own, order, limit, offset)
            if (more := faults.particulars(store, group, own, slots))
            for latest in self._stories(browsing.stories_at(store, [more.last_seq]))
        ]

    def failures_by_hour(self, among: faults.Among) -> list[tuple[int, str, int]]:
        return faults.by_hour(self._store, among._replace(user=self._user))

    def running(self, job_id: str | None = None, statuses: Sequence[str] = ()) -> list[Running]:
        found = browsing.running(
            self._store, self.now.timestamp(), user=self._user, job_id=job_id, statuses=statuses
        )
        asked = {stop.key: stop for stop in stops.every(self._store)} if found else {}
        listed = []
        for key, standing in found:
            stop, reason = asked.get(key), None
            if stop and stop.step is StopStep.DECLINED:
                reason = stop.reason if self.viewer.is_admin else redact.stop_reason(stop)
            step = stop.step if stop else None
            listed.append(Running(standing=standing, stop=step, stop_reason=reason))
        return listed

    def stalls(self, job_id: str) -> list[Stall]:
        told = [it for it in browsing.stalls(self._store, job_id) if self._owns(it.data.user)]
        ends = {it.data.stall_id: it.time for it in told if isinstance(it, JobRecovered)}
        return [
            Stall(report=it.data, recovered_at=ends.get(it.data.stall_id))
            for it in told
            if not isinstance(it, JobRecovered)
        ]

    def waiting(self) -> dict[str | None, int]:
        return browsing.waiting(self._store, self._user)

    def incidents(self, limit: int, offset: int = 0, *, only_open: bool) -> list[IncidentSeen]:
        seen = self._seen(browsing.incidents(self._store, only_open=only_open))
        return list(itertools.islice(seen, offset, offset + limit))

    def incident(self, incident_id: str) -> IncidentSeen | None:
        found = incidents.find(self._store, incident_id)
        return next(iter(self._seen([found] if found else [])), None)

    def trial(self, seen: IncidentSeen) -> Trial | None:
        under_way = seen.details and seen.open and seen.kind is IncidentKind.OUTAGE
        return waits.trial(self._store, seen.incident_id) if under_way else None

    def nodes(self) -> list[NodeEntry]:
        need_admin(self.viewer)
        return self._entries(nodes.of_note(self._store, self.now))

    def node(self, name: str, limit: int) -> tuple[list[NodeEntry], list[KernelFault]]:
        """Both tell of all who ran there."""
        if not self.viewer.is_admin:
            return [], []
        entries = self._entries(nodes.history(self._store, name)[-limit:])
        return entries, kernel_faults.of_node(self._store, name, limit)[::-1]

    def health(self) -> Health:
        full = health_of(self._store, self._config)
        return full if self.viewer.is_admin else redact.health(full)

    def _owns(self, user: str | None) -> bool:
        """A job whose owner is not known is nobody's."""
        return self._user is None or user == self._user

    def _own(self, query: Query) -> Query | None:
        """None if it asks only for other users' jobs."""
        if self._user is None:
            return query
        asks_for_own = not query.users or self._user in query.users
        return replace(query, users=(self._user,)) if asks_for_own else None

    def _stories(self, told: Iterable[Story]) -> list[Story]:
        own = [each for each in told if self._owns(each.ending.user)]
        return own if self.viewer.is_admin else list(map(redact.story, own))

    def _seen(self, found: Iterable[Incident]) -> Iterable[IncidentSeen]:
        waiting = self.waiting()
        return (
            IncidentSeen(
                incident_id=each.incident_id,
                kind=each.kind,
                cause=each.cause,
                open=each.closed_at is None,
                waiting=waiting.get(each.incident_id, 0),
                details=each if self.viewer.is_admin else None,
            )
            for each in found
            if self.viewer.is_admin or each.incident_id in waiting or self._was_hit(each)
        )

    def _was_hit(self, incident: Incident) -> bool:
        return self._user in incident.users or (
            len(incident.users) >= _MOST_USERS_NAMED
            and self.has_attempts(Query(incident_id=incident.incident_id))
        )

    def _entries(self, oldest_first: Sequence[Entry]) -> list[NodeEntry]:
        return [
            NodeEntry(status=it.status(self.now), suspicion=it.suspicion, incident=it.incident)
            for it in reversed(oldest_first)
        ]

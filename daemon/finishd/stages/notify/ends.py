"""When is a topic over, so that its closing notice is due?"""

import time
from datetime import UTC, datetime, timedelta

from finishd.config.settings import Config
from finishd.model.ending import Scheduler
from finishd.model.incident import IncidentKind
from finishd.schedulers import SCHEDULERS, make_control
from finishd.schedulers.finder import Known
from finishd.schedulers.gateway import Gateway
from finishd.store import incidents, news, waits
from finishd.store.database import Store
from finishd.store.news import Topic

HOUR_S = 3600
_LONG_QUIET = 10
"""In delays, where nothing else says that a topic is over."""
_RECORDS_LAG_S = 3
_STALLS_KEPT_S = 86400
_RUNS_WELL_AFTER = timedelta(hours=1)


class Ends:
    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._delay_s = store, config.notify.delay_s
        self._controls = {name: make_control(name, config) for name in Scheduler}
        self._finders = {name: plugin.finder(config) for name, plugin in SCHEDULERS.items()}
        effect = "closing notices wait"
        self._gateways = {it: Gateway("scheduler", effect, scheduler=it.value) for it in Scheduler}
        self._seen: dict[str, tuple[float, bool]] = {}
        """For each topic, when the scheduler was last asked, and whether it was over then."""

    def is_over(self, topic: Topic) -> bool:
        quiet_s = abs(time.time() - topic.last_at)
        if topic.kind == "outage":
            return quiet_s >= self._delay_s and self._outage_is_over(topic.subject)
        if not topic.behind and quiet_s < (_STALLS_KEPT_S if topic.kind == "stall" else HOUR_S):
            return False
        if topic.kind in ("stall", "node"):
            return quiet_s >= _LONG_QUIET * self._delay_s
        if quiet_s < self._delay_s:
            return False
        over = not topic.may_go_on or self._has_stopped(topic, quiet_s)
        return over and not news.is_under_way(self._store, topic.subject)

    def forget(self, topic: Topic) -> None:
        self._seen.pop(topic.key, None)

    def _outage_is_over(self, incident_id: str) -> bool:
        outage = incidents.find(self._store, incident_id)
        if outage is None:
            return True
        # If the fault is back under another id, it is too soon to call it over.
        others = incidents.still_open(self._store, IncidentKind.OUTAGE)
        if any((it.scheduler, it.cluster) == (outage.scheduler, outage.cluster) for it in others):
            return False
        waited = any(of == incident_id for _, of in waits.counts(self._store))
        over_at = outage.closed_at and outage.closed_at + timedelta(seconds=self._delay_s)
        return bool(over_at and over_at <= datetime.now(UTC) and not waited)

    def _has_stopped(self, topic: Topic, quiet_s: float) -> bool:
        finder = self._finders[topic.scheduler]
        if not (finder and finder.available() and finder.takes(topic.subject)):
            return not topic.many or quiet_s >= max(_LONG_QUIET * self._delay_s, _RECORDS_LAG_S)
        # The records of its last tasks may still be on their way, so it must be over twice.
        pause_s = max(self._delay_s, _RECORDS_LAG_S) if topic.behind else HOUR_S / 6
        asked_at, was_over = self._seen.get(topic.key, (None, False))
        if asked_at is not None and time.monotonic() - asked_at < pause_s:
            return False

        def ask() -> list[Known]:
            reached = self._controls[topic.scheduler].reaches(topic.cluster)
            return finder.in_queue(topic.subject) if reached else []

        tasks = self._gateways[topic.scheduler].ask(ask)
        over = quiet_s >= HOUR_S if tasks is None else not _goes_on(topic, tasks)
        self._seen[topic.key] = time.monotonic(), over
        return over and (was_over or not topic.behind)


def _goes_on(topic: Topic, tasks: list[Known]) -> bool:
    left = [each for each in tasks if each.user == topic.recipient and not each.over]
    if topic.many or len(tasks) != 1 or not left:
        return bool(left)
    started_at = left[0].running and left[0].running.live.started_at
    return not started_at or datetime.now(UTC) - started_at < _RUNS_WELL_AFTER

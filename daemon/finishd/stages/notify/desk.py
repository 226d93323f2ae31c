"""Turn gathered news into notices: one when a topic opens, and one when it closes.

Each notice is stored in the transaction that marks its news as told.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.notice import ADMINS, Notice
from finishd.stages.notify.admins import admins_notice
from finishd.stages.notify.channels import channels_for
from finishd.stages.notify.ends import HOUR_S, Ends
from finishd.stages.notify.matters import Failure, Matter, Stall, matter_of
from finishd.stages.notify.owners import owners_notice
from finishd.store import brakes, messages, news, outbox
from finishd.store.database import Store
from finishd.store.news import News, Topic

_TOLD = "told"
"""The topic of administrators' news that has been sent."""
_SETTLES_WITHIN_S = 300
_CLOCK_SET_BACK_S = 3 * HOUR_S
"""No notices book so far ahead."""
_MOST_AT_ONCE = 20_000
_MOST_SUBJECTS_ASKED = 50


class Desk:
    def __init__(self, store: Store, config: Config, channels: list[str]) -> None:
        self._store, self._config, self._channels = store, config, channels
        self._ends = Ends(store, config)
        self._topics: dict[str, Topic] | None = None
        self._looked_at: dict[str, float] = {}
        """When each owner's news was last found unsettled."""
        self._stalls_due = 0.0

    def wants(self, recipient: str) -> bool:
        return bool(channels_for(recipient, self._channels))

    def has_work(self) -> bool:
        """What is over a recipient's limit waits on disk."""
        return any(map(self._has_room, news.unsorted_since(self._store)))

    def step(self, share_s: float) -> None:
        """Opening and closing may each take about `share_s`."""
        # A step that fails leaves its memory ahead of the store, so the next reads it anew.
        topics, self._topics = self._topics, None
        topics = news.topics(self._store) if topics is None else topics
        self._note_breakers()
        self._note_completions(topics.values())
        since, served = news.unsorted_since(self._store), set()
        deadline = time.monotonic() + share_s
        for recipient in sorted(since, key=since.__getitem__):
            waited_s = abs(time.time() - since[recipient])
            due = waited_s >= self._config.notify.delay_s and time.monotonic() < deadline
            if due and self._has_room(recipient):
                if recipient == ADMINS:
                    self._tell_admins()
                elif self._open(recipient, topics, patient=waited_s < self._longest_wait_s):
                    served.add(recipient)

        def may_close(user: str) -> bool:
            """Not with news unsorted. After a first notice even at the limit, or it never could."""
            return user in served or (user not in since and self._has_room(user))

        self._close(topics, may_close, time.monotonic() + share_s)
        self._topics = topics

    @property
    def _longest_wait_s(self) -> float:
        return self._config.notify.delay_s + _SETTLES_WITHIN_S

    def _note_breakers(self) -> None:
        now = datetime.now(UTC)
        for breaker in brakes.open_breakers(self._store, now) if self.wants(ADMINS) else ():
            key = f"breaker/{breaker.scheduler}/{breaker.cluster}/{breaker.opened_at}"
            if not news.has(self._store, ADMINS, key):
                news.add(self._store, [News(ADMINS, key, None, time.time())])

    def _note_completions(self, topics: Iterable[Topic]) -> None:
        """A completion is no news, unless the owner has heard that the job had stalled."""
        if time.monotonic() < self._stalls_due:
            return
        began = time.monotonic()
        for topic in (each for each in topics if each.kind == "stall" and not each.behind):
            rows = news.of_topic(self._store, topic.recipient, topic.name)
            found = ((row, matter_of(self._store, row)) for row in rows)
            if changed := [row for row, it in found if it and it.gist != row.said]:
                news.add(self._store, [each._replace(at=time.time()) for each in changed])
        self._stalls_due = began + max(self._config.notify.delay_s, 20 * (time.monotonic() - began))

    def _tell_admins(self) -> None:
        store, rows = self._store, news.of_topic(self._store, ADMINS, None, _MOST_AT_ONCE)
        seqs = sorted(each.seq for each in rows if each.seq)
        events = list(filter(None, (messages.numbered(store, seq) for seq in seqs)))
        places = (each.key.split("/", 1)[1].rsplit("/", 1)[0] for each in rows if not each.seq)
        breakers = (brakes.last_breaker(store, *each.split("/", 1)) for each in set(places))
        notice = admins_notice(store, events, list(filter(None, breakers)), self._config)
        with store.transaction():
            self._post(ADMINS, notice)
            news.sort(store, (each._replace(topic=_TOLD) for each in rows))

    def _open(self, user: str, topics: dict[str, Topic], *, patient: bool) -> bool:
        """News of an open topic is held back, and any other goes into one notice.

        False if all is left as it is, since there is more to come.
        """
        if patient and time.monotonic() < self._looked_at.get(user, 0):
            return False
        began, store, now = time.monotonic(), self._store, time.time()
        told: list[Matter] = []
        sorted_rows, dropped = [], []
        changed: dict[str, Topic] = {}
        for row in news.of_topic(store, user, None, _MOST_AT_ONCE):
            matter = matter_of(store, row)
            if matter is None or _is_stale(matter, row):
                dropped.append(row)
                continue
            new = matter.topic(user)
            old = topics.get(new.key)
            if old and old.closed_at and _came_late(matter, old):
                dropped.append(row)
                continue
            is_open = old is not None and not old.closed_at
            is_new = matter.gist != row.said
            if is_new and not is_open:
                told.append(matter)
                row = row._replace(said=matter.gist)
            known = changed.get(new.key) or (old if old and is_open else new)
            changed[new.key] = replace(
                known,
                many=known.many or new.many,
                may_go_on=new.may_go_on,
                behind=known.behind or (is_new and is_open),
                last_at=now,
            )
            sorted_rows.append(row._replace(topic=new.name))
        if patient and self._is_unsettled(user, told):
            # Reading a large array again and again must not take the others' time.
            self._looked_at[user] = time.monotonic() + 4 * (time.monotonic() - began)
            return False
        self._looked_at.pop(user, None)
        notice = owners_notice(user, told, self._config, closing=False) if told else None
        with store.transaction():
            self._post(user, notice)
            news.sort(store, sorted_rows)
            news.drop(store, dropped)
            for topic in changed.values():
                news.save_topic(store, topic)
        for topic in changed.values():
            self._ends.forget(topic)
        topics |= changed
        return True

    def _is_unsettled(self, user: str, matters: Sequence[Matter]) -> bool:
        """A notice waits for the decision on its job, and for the verdicts of the same burst."""
        endings = (each.story.ending for each in matters if isinstance(each, Failure))
        subjects = list(dict.fromkeys(each.array_id or each.job_id for each in endings))
        return any(news.is_under_way(self._store, it) for it in subjects[-_MOST_SUBJECTS_ASKED:])

    def _close(
        self, topics: dict[str, Topic], may_close: Callable[[str], bool], deadline: float
    ) -> None:
        over: dict[str, list[Topic]] = defaultdict(list)
        allowed = {user for user in {each.recipient for each in topics.values()} if may_close(user)}
        for topic in list(topics.values()):
            if topic.closed_at:
                if abs(time.time() - topic.closed_at) > HOUR_S:
                    self._drop(topics, topic)
            elif (
                topic.recipient in allowed
                and time.monotonic() < deadline
                and self._ends.is_over(topic)
            ):
                over[topic.recipient].append(topic)
        for user, ended in over.items():
            # An outage's end is news in itself.
            telling = [it for it in ended if it.behind or (it.kind == "outage" and not it.was_over)]
            rows = (row for each in telling for row in news.of_topic(self._store, user, each.name))
            found = filter(None, (matter_of(self._store, row) for row in rows))
            matters = [each for each in found if not _is_told_as_a_failure(each)]
            notice = owners_notice(user, matters, self._config, closing=True) if matters else None
            with self._store.transaction():
                self._post(user, notice)
                for topic in ended:
                    self._drop(topics, topic)
                    if topic in telling and (topic.many or topic.kind == "outage"):
                        topics[topic.key] = replace(topic, closed_at=time.time())
                        news.save_topic(self._store, topics[topic.key])

    def _drop(self, topics: dict[str, Topic], topic: Topic) -> None:
        news.drop_topic(self._store, topic)
        self._ends.forget(topic)
        del topics[topic.key]

    def _has_room(self, recipient: str) -> bool:
        ahead_s = news.booked_until(self._store, recipient) - time.time()
        return not HOUR_S - self._share_s < ahead_s <= _CLOCK_SET_BACK_S

    @property
    def _share_s(self) -> float:
        return HOUR_S / self._config.notify.per_hour

    def _post(self, recipient: str, notice: Notice | None) -> None:
        if notice:
            outbox.add(self._store, notice, channels_for(recipient, self._channels))
            now, booked = time.time(), news.booked_until(self._store, recipient)
            start = booked if now < booked <= now + _CLOCK_SET_BACK_S else now
            news.book_until(self._store, recipient, start + self._share_s)


def _is_stale(matter: Matter, row: News) -> bool:
    """What was over before anybody heard of it, without finishd's help."""
    if isinstance(matter, Stall):
        return not row.said and (matter.recovered or matter.ended)
    return not row.said and matter.completed_since and not matter.runs_again


def _is_told_as_a_failure(matter: Matter) -> bool:
    return isinstance(matter, Stall) and matter.ended and not matter.completed


def _came_late(matter: Matter, topic: Topic) -> bool:
    """The closing notice of an array or an outage stands for a straggler too."""
    if not isinstance(matter, Failure) or (
        matter.story.revision and matter.story.revision.retry_by
    ):
        return False
    return matter.story.ending.ended_at.timestamp() <= (topic.closed_at or 0)

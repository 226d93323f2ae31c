"""The notify stage: take the news from its queue, have it worded, and have it delivered."""

import time

from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.health import Health
from finishd.model.message import decode
from finishd.policy.telling import recipient_of
from finishd.stages.notify.channels import make_channels
from finishd.stages.notify.courier import Courier
from finishd.stages.notify.desk import Desk
from finishd.stages.notify.matters import key_of
from finishd.stages.stage import Stage
from finishd.store import news, work
from finishd.store.database import Queue, Store
from finishd.store.news import News

_BATCH = 1000
_SHARE_OF_A_STEP_S = 2
_DELAY_IF_ONCE_S = 1


class NotifyStage(Stage):
    """With `once` it gathers only for a moment, since the process is about to end."""

    def __init__(self, store: Store, config: Config, *, once: bool = False) -> None:
        super().__init__("notify", store.arrived[Queue.NOTIFY])
        self._store, self._once = store, once
        self._courier = Courier(store, self.wake)
        self._desk_due = 0.0
        self.reload(config)

    def reload(self, config: Config) -> None:
        if self._once:
            delay_s = min(config.notify.delay_s, _DELAY_IF_ONCE_S)
            config = replace(config, notify=replace(config.notify, delay_s=delay_s))
        channels = make_channels(config.notify)
        self._tick_s = min(max(config.notify.delay_s / 4, 0.1), 1)
        self._courier.use(channels)
        self._desk = Desk(self._store, config, list(channels))

    def idle(self) -> bool:
        queued = work.any_left(self._store, Queue.NOTIFY)
        return not queued and not self._desk.has_work() and self._courier.idle()

    def health(self) -> Health:
        courier = self._courier
        return Health(problem=courier.problem, warning=courier.warning, counts=courier.counts)

    def step(self) -> float:
        more = self._take() == _BATCH
        if time.monotonic() >= self._desk_due:
            self._desk.step(_SHARE_OF_A_STEP_S)
            self._desk_due = time.monotonic() + self._tick_s
        self._courier.step()
        return 0 if more else self._tick_s

    def close(self) -> None:
        self._courier.close()

    def _take(self) -> int:
        batch, now, found = work.fresh(self._store, Queue.NOTIFY, 0, _BATCH), time.time(), []
        for item in batch:
            message = decode(item.body)
            # Its age was held against it when it was queued.
            recipient = recipient_of(message, float("inf"))
            if recipient is not None and self._desk.wants(recipient):
                found.append(News(recipient, key_of(message), item.seq, now))
        if batch:
            with self._store.transaction():
                news.add(self._store, found)
                work.finish(self._store, Queue.NOTIFY, batch)
        return len(batch)

"""The stage that delivers stored messages: to RabbitMQ, or else to standard output."""

import math
import sys
import time
from collections.abc import Callable, Sequence

import structlog

from finishd.backoff import Backoff
from finishd.broker.alerts import AlertPublisher
from finishd.broker.publisher import Outgoing, Publisher
from finishd.broker.topology import ALERTS, Topology
from finishd.broker.window import Window, log_refusal, refusal_problem
from finishd.config.settings import Config
from finishd.model.health import Health
from finishd.stages.stage import Stage
from finishd.store import set_aside, work
from finishd.store.database import Queue, Store
from finishd.store.messages import LEGACY
from finishd.store.work import Work

log = structlog.get_logger()

Show = Callable[[Sequence[bytes]], None]
"""Writes encoded messages out, and returns once they have left the process."""

_BACKOFF = Backoff(first_s=5, longest_s=work.LONGEST_DELAY_S)
_PRINTED_AT_ONCE = 1000


def show_json_lines(bodies: Sequence[bytes]) -> None:
    sys.stdout.buffer.write(b"".join(body + b"\n" for body in bodies))
    sys.stdout.buffer.flush()


def make_publishers(store: Store, config: Config, show: Show = show_json_lines) -> list[Stage]:
    if not config.amqp.enabled:
        return [PrintStage(store, show)]
    link: Publisher[Work] = Publisher(
        config.amqp, topology_of(config), store.arrived[Queue.PUBLISH]
    )
    return [BrokerStage(store, Queue.PUBLISH, link, config.amqp.window), AlertStage(store, config)]


def topology_of(config: Config) -> Topology:
    """For all but alerts."""
    for_workers = () if config.triage.in_daemon else ("triage",)
    amqp = config.amqp
    queues = (queue for queue in amqp.queues if queue != ALERTS)
    return Topology(amqp.exchange, (*queues, *for_workers), legacy=amqp.legacy_finish)


class PrintStage(Stage):
    _QUEUES = Queue.PUBLISH, Queue.ALERTS

    def __init__(self, store: Store, show: Show) -> None:
        super().__init__(Queue.PUBLISH.value, store.arrived[Queue.PUBLISH])
        self._store = store
        self._show = show

    def idle(self) -> bool:
        return not any(work.any_left(self._store, queue) for queue in self._QUEUES)

    def step(self) -> float:
        """In the order of their making, so that a revision comes between its two decisions."""
        taken = [(item, queue) for queue in self._QUEUES for item in self._next(queue)]
        if not (batch := sorted(taken, key=lambda each: each[0].seq)[:_PRINTED_AT_ONCE]):
            return 1
        self._show([item.body for item, _ in batch if item.kind != LEGACY])
        with self._store.transaction():
            for queue in self._QUEUES:
                work.finish(self._store, queue, (item for item, of in batch if of is queue))
        return 0

    def _next(self, queue: Queue) -> list[Work]:
        put_off = work.due(self._store, queue, time.time(), _PRINTED_AT_ONCE)
        return put_off + work.fresh(self._store, queue, 0, _PRINTED_AT_ONCE)


class BrokerStage(Stage):
    """A message leaves the store's queue only when each of our queues for it holds it."""

    def __init__(self, store: Store, queue: Queue, link: Publisher[Work], window: int) -> None:
        super().__init__(queue.value, store.arrived[queue])
        self._store = store
        self._queue = queue
        self._window = Window(link, window)
        self._problem: str | None = None
        self._last_seq = 0
        self._retry_at = 0.0

    def idle(self) -> bool:
        return not work.any_left(self._store, self._queue)

    def step(self) -> float:
        # The window is refilled before the commit, so that the broker works while the disk does.
        self._window.collect_answers()
        self._fill_window()
        self._record_answers()
        self._look_for_refused()
        return 1

    def health(self) -> Health:
        return Health(problem=self._problem, brokers=(self._window.link.health(),))

    def close(self) -> None:
        self._window.close()
        self._record_answers()

    def _look_for_refused(self) -> None:
        """The store is asked, since what was refused before a restart still waits."""
        refused = work.due(self._store, self._queue, math.inf, 1)
        self._problem = refusal_problem(refused[0].routing_key) if refused else None

    def _fill_window(self) -> None:
        if (room := self._window.room) <= 0:
            return
        batch: list[Work] = []
        if time.monotonic() >= self._retry_at:
            retries = work.due(self._store, self._queue, time.time(), room)
            batch = [item for item in retries if item not in self._window]
            self._retry_at = 0 if retries else time.monotonic() + 1
        if fresh := work.fresh(self._store, self._queue, self._last_seq, room - len(batch)):
            self._last_seq = fresh[-1].seq
            batch += fresh
        self._window.send(Outgoing(item, item.id, item.routing_key, item.body) for item in batch)

    def _record_answers(self) -> None:
        if not (answers := self._window.answers):
            return
        with self._store.transaction():
            for message in answers.too_large:
                self._set_aside(message.token)
            done = [message.token for message in answers.held + answers.too_large]
            work.finish(self._store, self._queue, done)
            if refused := [message.token for message in answers.refused]:
                delay_s = _BACKOFF.pause_s(refused[0].tries + 1)
                work.put_off(self._store, self._queue, refused, time.time() + delay_s)
                log_refusal(len(refused), refused[0].routing_key, delay_s)
        self._window.clear_answers()

    def _set_aside(self, item: Work) -> None:
        reason = f"a message of {len(item.body)} bytes is too large for the broker"
        log.error("message_too_large", message_id=item.id, reason=reason)
        set_aside.add(self._store, "malformed", item.routing_key, 0, reason, item.body)


class AlertStage(BrokerStage):
    """A broker that forbids alerts is a warning: the site still gets all that it asked for."""

    def __init__(self, store: Store, config: Config) -> None:
        amqp = config.amqp
        topology = Topology(amqp.exchange, (ALERTS,) if ALERTS in amqp.queues else ())
        self._link: AlertPublisher[Work] = AlertPublisher(
            amqp, topology, store.arrived[Queue.ALERTS]
        )
        super().__init__(store, Queue.ALERTS, self._link, amqp.window)

    def health(self) -> Health:
        return Health(problem=self._problem, warning=self._link.warning)

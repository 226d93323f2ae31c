"""The stage that delivers stored messages: to RabbitMQ, or else to standard output."""

import math
import sys
import time
from collections.abc import Callable, Sequence

import structlog

from finishd.backoff import Backoff
from finishd.broker.publisher import MAX_MESSAGE_BYTES, Outgoing, Publisher, refusal_problem
from finishd.broker.topology import Topology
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


def show_json_lines(bodies: Sequence[bytes]) -> None:
    sys.stdout.buffer.write(b"".join(body + b"\n" for body in bodies))
    sys.stdout.buffer.flush()


def make_publisher(store: Store, config: Config, show: Show = show_json_lines) -> Stage:
    return BrokerStage(store, config) if config.amqp.enabled else PrintStage(store, show)


def topology_of(config: Config) -> Topology:
    for_workers = () if config.triage.in_daemon else ("triage",)
    amqp = config.amqp
    return Topology(amqp.exchange, (*amqp.queues, *for_workers), legacy=amqp.legacy_finish)


class _PublishStage(Stage):
    def __init__(self, store: Store) -> None:
        super().__init__("publish", store.arrived[Queue.PUBLISH])
        self._store = store

    def idle(self) -> bool:
        return not work.any_left(self._store, Queue.PUBLISH)


class PrintStage(_PublishStage):
    def __init__(self, store: Store, show: Show) -> None:
        super().__init__(store)
        self._show = show

    def step(self) -> float:
        batch = work.due(self._store, Queue.PUBLISH, time.time(), 1000)
        batch += work.fresh(self._store, Queue.PUBLISH, 0, 1000)
        if not batch:
            return 1
        self._show([item.body for item in batch if item.kind != LEGACY])
        work.finish(self._store, Queue.PUBLISH, batch)
        return 0


class BrokerStage(_PublishStage):
    """A message leaves the store's queue only when each of our queues for it holds it."""

    def __init__(self, store: Store, config: Config) -> None:
        super().__init__(store)
        self._window = config.amqp.window
        self._in_flight: set[int] = set()
        self._answered: list[tuple[Work, bool]] = []
        self._problem: str | None = None
        self._last_seq = 0
        self._retry_at = 0.0
        self.link: Publisher[Work] = Publisher(config.amqp, topology_of(config), self.wake)
        self.link.start()

    def step(self) -> float:
        # The window is refilled before the commit, so that the broker works while the disk does.
        self._answered += self.link.settled()
        self._fill_window()
        self._record_answers()
        self._look_for_refused()
        return 1

    def health(self) -> Health:
        return Health(problem=self._problem, brokers=(self.link.health(),))

    def close(self) -> None:
        """Wait briefly for the confirms under way: each one saves a repeat."""
        deadline = time.monotonic() + 2
        while self.link.state == "up" and len(self._answered) < len(self._in_flight):
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
            self._answered += self.link.settled()
        self.link.close()
        self._record_answers()

    def _look_for_refused(self) -> None:
        """The store is asked, since what was refused before a restart still waits."""
        refused = work.due(self._store, Queue.PUBLISH, math.inf, 1)
        self._problem = refusal_problem(refused[0].routing_key) if refused else None

    def _fill_window(self) -> None:
        confirmed = len(self._answered) + self.link.unchecked
        room = self._window - len(self._in_flight) + confirmed
        if room <= 0 or confirmed > self._window:
            return
        batch: list[Work] = []
        if time.monotonic() >= self._retry_at:
            retries = work.due(self._store, Queue.PUBLISH, time.time(), room)
            batch = [item for item in retries if item.seq not in self._in_flight]
            self._retry_at = 0 if retries else time.monotonic() + 1
        if fresh := work.fresh(self._store, Queue.PUBLISH, self._last_seq, room - len(batch)):
            self._last_seq = fresh[-1].seq
            batch += fresh
        self._in_flight.update(item.seq for item in batch)
        self._answered += [(item, False) for item in batch if _too_large(item)]
        self.link.publish(
            Outgoing(item, item.id, item.routing_key, item.body)
            for item in batch
            if not _too_large(item)
        )

    def _record_answers(self) -> None:
        if not self._answered:
            return
        done = [item for item, held in self._answered if held]
        refused = [item for item, held in self._answered if not held and not _too_large(item)]
        with self._store.transaction():
            for item, _ in self._answered:
                if _too_large(item):
                    reason = f"a message of {len(item.body)} bytes is too large for the broker"
                    log.error("message_too_large", message_id=item.id, reason=reason)
                    set_aside.add(self._store, "malformed", item.routing_key, 0, reason, item.body)
                    done.append(item)
            work.finish(self._store, Queue.PUBLISH, done)
            if refused:
                delay_s = _BACKOFF.pause_s(refused[0].tries + 1)
                work.put_off(self._store, Queue.PUBLISH, refused, time.time() + delay_s)
                log.warning(
                    "messages_refused",
                    reason="no queue is bound, or the queue is full",
                    count=len(refused),
                    routing_key=refused[0].routing_key,
                    retry_in_s=delay_s,
                )
        self._in_flight.difference_update(item.seq for item, _ in self._answered)
        self._answered = []


def _too_large(item: Work) -> bool:
    return len(item.body) > MAX_MESSAGE_BYTES

"""Consume one queue across reconnections. What cannot be read is dead-lettered."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import pika
import structlog
from pika.adapters.thread_safe_connection import Channel
from pika.exceptions import AMQPError
from pika.spec import Basic

from finishd.broker.link import Link
from finishd.broker.topology import Topology
from finishd.config.amqp import AmqpConfig
from finishd.model.message import Message, decode

log = structlog.get_logger()

_IDLE_S = 20
"""After so long with nothing to do, subscribe anew.

If a queue is deleted and declared again at once, RabbitMQ 3.10 moves its consumers to the new
queue without a word, and keeps back what it has counted as delivered to them.
"""


@dataclass(frozen=True, eq=False)
class Delivery:
    """A message to settle, from any thread. If its connection is gone, it will come again."""

    message: Message
    _channel: Channel
    _tag: int
    _unsettled: set["Delivery"]

    def ack(self) -> None:
        self._unsettled.discard(self)
        with contextlib.suppress(AMQPError, OSError):
            self._channel.basic_ack(self._tag)

    def dead_letter(self, reason: str) -> None:
        self._unsettled.discard(self)
        _dead_letter(self._channel, self._tag, reason)


def _dead_letter(channel: Channel, tag: int, reason: str) -> None:
    log.warning("message_dead_lettered", reason=reason[:300])
    with contextlib.suppress(AMQPError, OSError):
        channel.basic_reject(tag, requeue=False)


class Consumer(Link):
    """Call `start`, then `take`; `wake` is set when there is something to take.

    `queue` is a key of `topology.BINDINGS`. Routing keys in its place ask for a private queue that
    ends with the connection. At most `prefetch` deliveries are unsettled at a time.
    """

    def __init__(
        self, amqp: AmqpConfig, queue: str | Sequence[str], wake: threading.Event, *, prefetch: int
    ) -> None:
        super().__init__(amqp, "consumer")
        self._exchange = amqp.exchange
        self._queue = queue
        self._wake = wake
        self._prefetch = prefetch
        self._arrived: deque[Delivery] = deque()
        self._unsettled: set[Delivery] = set()
        self._heard_at = 0.0
        self._ended = threading.Event()

    def take(self, limit: int) -> list[Delivery]:
        taken: list[Delivery] = []
        with contextlib.suppress(IndexError):
            while len(taken) < limit:
                taken.append(self._arrived.popleft())
        return taken

    def _interrupt(self) -> None:
        self._ended.set()

    def _serve(self) -> None:
        ended = self._ended = threading.Event()
        with pika.Connection(self._parameters, work_queue_maxsize=self._prefetch + 10) as link:
            channel = link.channel()
            queue = self._declare(link, channel)
            self._subscribe(channel, queue, ended)
            self._connected()
            while channel.is_open and not self._closing.is_set() and not ended.wait(0.5):
                if not self._unsettled and time.monotonic() - self._heard_at > _IDLE_S:
                    channel.close()
                    self._subscribe(channel := link.channel(), queue, ended)
        self._arrived.clear()
        if not self._closing.is_set():
            raise OSError(f"the connection was lost, or the broker ended the delivery from {queue}")

    def _subscribe(self, channel: Channel, queue: str, ended: threading.Event) -> None:
        self._unsettled, self._heard_at = set(), time.monotonic()
        channel.basic_qos(prefetch_count=self._prefetch)
        channel.add_on_cancel_callback(lambda *_: ended.set())
        channel.basic_consume(queue, self._on_message)

    def _declare(self, connection: pika.Connection, channel: Channel) -> str:
        if isinstance(self._queue, str):
            topology = Topology(self._exchange, [self._queue])
            topology.declare(connection)
            return topology.queue_name(self._queue)
        private = str(channel.queue_declare("", exclusive=True).method.queue)
        for key in self._queue:
            channel.queue_bind(private, self._exchange, key)
        return private

    def _on_message(self, channel: Channel, method: Basic.Deliver, _: object, body: bytes) -> None:
        assert method.delivery_tag is not None
        self._heard_at = time.monotonic()
        try:
            delivery = Delivery(decode(body), channel, method.delivery_tag, self._unsettled)
        except msgspec.DecodeError as error:
            _dead_letter(channel, method.delivery_tag, f"not a finishd message: {error}")
        else:
            self._unsettled.add(delivery)
            self._arrived.append(delivery)
        self._wake.set()

"""Publish persistent messages with pipelined confirms, and resend after a lost connection.

A confirm says only that some queue took the message, and that may be a stranger's. So our own
queues are bound again ahead of each batch, and looked for again after its confirms. If one is gone
the broker closes the channel, and the next connection declares it and sends the batch again.
Nothing tells of a binding that is removed under a batch, so each has a spare. All this needs no
right but to bind and to publish.
"""

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

import pika
import structlog
from pika.channel import Channel
from pika.frame import Method
from pika.spec import Basic

from finishd.broker.link import Link, LinkState
from finishd.broker.topology import LEGACY_QUEUE, SPARE, Topology, declare_legacy_queue
from finishd.config.amqp import AmqpConfig

log = structlog.get_logger()

Token = TypeVar("Token")

_REDECLARE_INTERVAL_S = 3
_REBIND_EVERY_S = 5

MAX_MESSAGE_BYTES = 15 * 2**20
"""RabbitMQ 4 closes the channel on 16 MiB, so such a message would block all others for good."""


class Outgoing(NamedTuple, Generic[Token]):
    """A message to publish. `token` is the caller's, and comes back with the broker's answer."""

    token: Token
    message_id: str
    routing_key: str
    body: bytes

    @property
    def kind(self) -> str:
        return self.routing_key.partition(".")[0]


class Publisher(Link, Generic[Token]):
    """Call `start`, then `publish` and `settled` from one thread. A `Window` does both.

    All I/O runs on the link's thread, which does nothing else, so heartbeats are never late.
    `wake` is set whenever `settled` or `unchecked` has something new.
    """

    def __init__(self, amqp: AmqpConfig, topology: Topology, wake: threading.Event) -> None:
        super().__init__(amqp, "publisher")
        self._topology = topology
        self._kinds_kept = topology.kinds_kept() | {LEGACY_QUEUE}
        self._wake = wake
        self._unsent: deque[Outgoing[Token]] = deque()
        self._settled: deque[tuple[Token, bool]] = deque()
        # Touched on the link's thread only.
        self._unconfirmed: dict[int, Outgoing[Token]] = {}
        self._confirmed: list[Outgoing[Token]] = []
        self._checking: list[Outgoing[Token]] = []
        self._returned: set[object] = set()
        self._tags = itertools.count(1)
        self._declared_at = 0.0
        self._connection: pika.SelectConnection | None = None
        self._channel: Channel | None = None
        self._checker: Channel | None = None
        self._failure: BaseException | None = None

    def publish(self, messages: Iterable[Outgoing[Token]]) -> None:
        self._unsent.extend(messages)
        self._interrupt()

    def settled(self) -> list[tuple[Token, bool]]:
        """Answers since the last call: true if all our queues have the message, else false."""
        return [self._settled.popleft() for _ in range(len(self._settled))]

    @property
    def unchecked(self) -> int:
        """How many messages are confirmed and not yet settled. They take no room in the window."""
        return len(self._confirmed) + len(self._checking)

    def _interrupt(self) -> None:
        if connection := self._connection:
            # The loop may just have ended; the next connection sends what is waiting.
            with contextlib.suppress(OSError, AssertionError):
                connection.ioloop.add_callback_threadsafe(self._send)

    def _declare(self, connection: pika.Connection) -> None:
        self._topology.declare(connection)

    def _serve(self) -> None:
        with pika.Connection(self._parameters) as declaring:
            self._declare(declaring)
        if self._topology.legacy:
            declare_legacy_queue(self._parameters)
        self._declared_at = time.monotonic()
        self._failure = None
        self._tags = itertools.count(1)
        connection = pika.SelectConnection(
            self._parameters,
            on_open_callback=self._on_open,
            on_open_error_callback=self._on_closed,
            on_close_callback=self._on_closed,
        )
        connection.add_on_connection_blocked_callback(self._on_blocked)
        connection.add_on_connection_unblocked_callback(lambda *_: self._connected())
        self._connection = connection
        try:
            connection.ioloop.start()
        finally:
            self._connection = self._channel = self._checker = None
            connection.ioloop.close()
            in_doubt = [*self._checking, *self._confirmed, *self._unconfirmed.values()]
            self._unsent.extendleft(reversed(in_doubt))
            self._checking, self._confirmed = [], []
            self._unconfirmed.clear()
            self._returned.clear()
        if self._failure and not self._closing.is_set():
            raise self._failure

    def _on_open(self, connection: pika.connection.Connection) -> None:
        connection.channel(on_open_callback=self._on_checker)

    def _on_checker(self, channel: Channel) -> None:
        """Checks have a channel of their own, since pika holds a bind back while one is open."""
        self._checker = channel
        channel.add_on_close_callback(lambda _, reason: self._hang_up(reason))
        channel.connection.channel(on_open_callback=self._on_channel)

    def _on_channel(self, channel: Channel) -> None:
        def ready(_: object) -> None:
            self._channel = channel
            self._connected()
            assert self._connection
            self._connection.ioloop.call_later(_REBIND_EVERY_S, self._rebind)
            self._send()

        channel.add_on_close_callback(lambda _, reason: self._hang_up(reason))
        channel.add_on_return_callback(self._on_return)
        channel.confirm_delivery(self._on_confirm, callback=ready)

    def _on_blocked(self, _: object, frame: "Method[pika.spec.Connection.Blocked]") -> None:
        self.state, self.last_error = LinkState.BLOCKED, str(frame.method.reason)
        log.warning("broker_blocked", broker=self.address, reason=self.last_error)

    def _hang_up(self, reason: BaseException | None) -> None:
        self._failure = self._failure or reason
        self._channel = self._checker = None
        if self._connection and self._connection.is_open:
            self._connection.close()

    def _on_closed(self, _: object, reason: BaseException) -> None:
        self._failure = self._failure or reason
        assert self._connection
        self._connection.ioloop.stop()

    def _rebind(self) -> None:
        """This also finds a queue that is deleted while there is nothing to publish."""
        if not (self._connection and self._channel and self._channel.is_open):
            return
        if self.state is LinkState.UP:
            for queue, key in self._topology.bindings(self._kinds_kept):
                self._channel.queue_bind(queue, self._topology.exchange, key)
                self._channel.queue_bind(queue, self._topology.exchange, key, SPARE)
            if self._topology.has_dead_letters:
                dead = self._topology.queue_name("dead")
                self._channel.queue_bind(dead, dead, "#")
        self._connection.ioloop.call_later(_REBIND_EVERY_S, self._rebind)

    def _send(self) -> None:
        if self._closing.is_set():
            self._hang_up(None)
        channel = self._channel
        if not (channel and channel.is_open):
            return
        batch = [self._unsent.popleft() for _ in range(len(self._unsent))]
        self._unconfirmed.update((next(self._tags), message) for message in batch)
        # No answer is awaited: the broker drops all that follows a bind which fails.
        for queue, key in self._topology.bindings({message.kind for message in batch}):
            channel.queue_bind(queue, self._topology.exchange, key)
        properties = pika.BasicProperties(delivery_mode=2)  # pika encodes them at once.
        for message in batch:
            legacy = message.routing_key == LEGACY_QUEUE
            properties.content_type = (
                "application/json" if legacy else "application/cloudevents+json"
            )
            properties.message_id = message.message_id
            channel.basic_publish(
                "" if legacy else self._topology.exchange,
                message.routing_key,
                message.body,
                properties,
                mandatory=message.kind in self._kinds_kept,
            )

    def _on_return(
        self, _: object, _method: object, properties: pika.BasicProperties, _body: bytes
    ) -> None:
        # An unroutable message is returned, and then acknowledged like any other.
        self._returned.add(properties.message_id)

    def _on_confirm(self, frame: "Method[Basic.Ack | Basic.Nack]") -> None:
        answer = frame.method
        last = answer.delivery_tag
        tags = [last]
        if answer.multiple:
            tags = list(itertools.takewhile(lambda tag: tag <= last, self._unconfirmed))
        unroutable = False
        for tag in tags:
            if message := self._unconfirmed.pop(tag, None):
                returned = message.message_id in self._returned
                unroutable |= returned
                if isinstance(answer, Basic.Ack) and not returned:
                    self._confirmed.append(message)
                else:
                    self._settled.append((message.token, False))
        if not self._unconfirmed:
            self._returned.clear()
        self._check()
        self._wake.set()
        if unroutable and time.monotonic() - self._declared_at > _REDECLARE_INTERVAL_S:
            self._hang_up(OSError("a queue or binding is gone; declaring it again"))

    def _check(self) -> None:
        """One check at a time, for all that was confirmed before it began."""
        if self._confirmed and not self._checking:
            self._checking, self._confirmed = self._confirmed, []
            kinds = {message.kind for message in self._checking}
            self._look_for({queue for queue, _ in self._topology.bindings(kinds)})

    def _look_for(self, queues: set[str]) -> None:
        if not queues:
            self._settled.extend((message.token, True) for message in self._checking)
            self._checking = []
            self._wake.set()
            self._check()
        elif self._checker and self._checker.is_open:
            self._checker.queue_declare(
                queues.pop(), passive=True, callback=lambda _: self._look_for(queues)
            )

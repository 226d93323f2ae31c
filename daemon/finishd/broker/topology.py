"""The exchange and queues, and how they are declared."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pika
from pika.adapters.thread_safe_connection import Channel
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

LEGACY_QUEUE = "Finish"
ALERTS = "alerts"

BINDINGS = {
    "finished": ("finished.#",),
    "verdicts": ("verdict.#",),
    "decisions": ("decision.#", "outcome.#"),
    ALERTS: ("incident.#", "node.#", "revised.#", "stall.#"),
    "triage": ("finished.#",),
}
"""The routing keys of each queue. Its full name is `<exchange>.<queue>`."""

DEAD_ARGUMENTS = {"x-queue-type": "quorum", "x-delivery-limit": 2**31 - 1}
"""RabbitMQ 4 deletes a message after 20 redeliveries by default. Its -1 for none is new in 4.0."""

ALERTS_ARGUMENTS = {**DEAD_ARGUMENTS, "x-max-length": 100_000}
"""The oldest make way. As dead letters they would only fill another queue."""

SPARE = {"x-finishd": "spare"}
"""Makes a second binding of one key. A second key would cost the broker a sixth more CPU time."""

FORBIDDEN, _NOT_FOUND = 403, 404


class MissingError(OSError):
    """A queue or exchange is not there, and this user may not create it."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} is gone, and this user may not create it, so messages wait; "
            "load the broker's definitions again with `rabbitmqctl import_definitions`"
        )
        self.name = name


@dataclass(frozen=True)
class Topology:
    """What must exist before we publish or consume. `queues` are keys of `BINDINGS`."""

    exchange: str
    queues: Sequence[str]
    legacy: bool = False

    def queue_name(self, queue: str) -> str:
        return f"{self.exchange}.{queue}"

    @property
    def has_dead_letters(self) -> bool:
        return any(queue != ALERTS for queue in self.queues)

    def kinds_kept(self) -> frozenset[str]:
        """The kinds of message that reach one of these queues."""
        return frozenset(key.partition(".")[0] for queue in self.queues for key in BINDINGS[queue])

    def bindings(self, kinds: Collection[str]) -> Iterator[tuple[str, str]]:
        """The name of each queue that is to get one of these kinds, with the key that brings it."""
        for queue in self.queues:
            for key in BINDINGS[queue]:
                if key.partition(".")[0] in kinds:
                    yield self.queue_name(queue), key

    def declare(self, connection: pika.Connection) -> None:
        """Create what is missing. What exists is left alone, whatever its arguments."""
        _ensure(connection, Channel.exchange_declare, self.exchange, exchange_type="topic")
        dead = self.queue_name("dead")
        if self.has_dead_letters:
            # Without a dead-letter target RabbitMQ 4 drops a message after 20 redeliveries.
            _ensure(connection, Channel.exchange_declare, dead, exchange_type="fanout")
            _ensure(connection, Channel.queue_declare, dead, arguments=DEAD_ARGUMENTS)
            _on_channel(connection, lambda channel: channel.queue_bind(dead, dead, "#"))
        unbounded = {"x-queue-type": "quorum", "x-dead-letter-exchange": dead}
        for queue in self.queues:
            arguments = ALERTS_ARGUMENTS if queue == ALERTS else unbounded
            _ensure(connection, Channel.queue_declare, self.queue_name(queue), arguments=arguments)
        for name, key in self.bindings(self.kinds_kept()):
            bind = partial(Channel.queue_bind, queue=name, exchange=self.exchange)
            for marks in (None, SPARE):
                _on_channel(connection, partial(bind, routing_key=key, arguments=marks))


def declare_legacy_queue(parameters: pika.URLParameters) -> None:
    """Old consumers declare `Finish` non-durable, and fail if it exists in any other form."""
    try:
        with pika.Connection(parameters) as connection:
            _ensure(connection, Channel.queue_declare, LEGACY_QUEUE, durable=False)
    except ConnectionClosedByBroker:
        # RabbitMQ 4.3 refuses such queues, so no consumer can ask for one either.
        with pika.Connection(parameters) as connection:
            _ensure(connection, Channel.queue_declare, LEGACY_QUEUE)


def _ensure(
    connection: pika.Connection,
    declare: Callable[..., object],
    name: str,
    durable: bool = True,
    **options: Any,
) -> None:
    try:
        _on_channel(connection, lambda channel: declare(channel, name, passive=True))
    except ChannelClosedByBroker as error:
        if error.reply_code != _NOT_FOUND:
            raise
    else:
        return
    try:
        _on_channel(connection, lambda channel: declare(channel, name, durable=durable, **options))
    except ChannelClosedByBroker as error:
        if error.reply_code != FORBIDDEN:
            raise
        raise MissingError(name) from None


def _on_channel(connection: pika.Connection, action: Callable[[Channel], object]) -> None:
    """A refusal closes the channel, so each request gets its own."""
    channel = connection.channel()
    action(channel)
    channel.close()

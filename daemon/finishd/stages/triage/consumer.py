"""Triage as a competing consumer. The broker holds all the state."""

import time
from datetime import UTC, datetime

import structlog
from msgspec.structs import replace

from finishd.broker.consumer import Consumer, Delivery
from finishd.broker.link import LinkState
from finishd.broker.publisher import MAX_MESSAGE_BYTES, Outgoing, Publisher, refusal_problem
from finishd.broker.topology import Topology
from finishd.config.settings import Config
from finishd.model.ending import Ending
from finishd.model.health import Health
from finishd.model.message import FinishedMessage, encode, routing_key, verdict_message
from finishd.stages.stage import Stage
from finishd.stages.triage.pipeline import Pipeline

log = structlog.get_logger()

_RETRY_S = 5


class TriageConsumer(Stage):
    """An ending is acknowledged only once the broker has confirmed that it holds the verdict."""

    def __init__(self, config: Config) -> None:
        super().__init__("worker")
        self._prefetch = config.triage.worker_prefetch
        topology = Topology(config.amqp.exchange, tuple({"verdicts"} & set(config.amqp.queues)))
        self._publisher: Publisher[Delivery] = Publisher(config.amqp, topology, self.wake)
        self._consumer = Consumer(config.amqp, "triage", self.wake, prefetch=self._prefetch)
        self._pipeline: Pipeline[Delivery] = Pipeline(config, self.wake)
        self._open = 0
        self._unconfirmed: dict[Delivery, Outgoing[Delivery]] = {}
        self._refused: list[Delivery] = []
        self._retry_at = 0.0
        self._problem: str | None = None
        """Why verdicts are not being delivered, where the link's state does not say it."""
        self._ever_refused: set[Delivery] = set()
        self._publisher.start()
        self._consumer.start()

    def health(self) -> Health:
        health = self._pipeline.health()
        brokers = self._publisher.health(), self._consumer.health()
        return replace(health, problem=self._problem or health.problem, brokers=brokers)

    def step(self) -> float:
        self._settle()
        self._publish()
        self._receive()
        return 1

    def idle(self) -> bool:
        return not self._open

    def reload(self, config: Config) -> None:
        self._pipeline.reload(config)

    def close(self) -> None:
        """Wait briefly for the confirms under way. What is left goes to another worker."""
        self._pipeline.close()
        self._publish()
        deadline = time.monotonic() + 2
        while self._unconfirmed and self._publisher.state is LinkState.UP:
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
            self._settle()
        self._consumer.close()
        self._publisher.close()

    def _receive(self) -> None:
        # After a reconnection the broker sends a new prefetch, while the old one is still here.
        endings: list[tuple[Delivery, Ending]] = []
        for delivery in self._consumer.take(2 * self._prefetch - self._open):
            message = delivery.message
            if not isinstance(message, FinishedMessage):
                delivery.dead_letter(f"a {message.kind} message is no ending")
            elif message.data.needs_verdict:
                endings.append((delivery, message.data))
            else:
                delivery.ack()
        self._open += len(endings)
        self._pipeline.submit(endings)

    def _publish(self) -> None:
        now = datetime.now(UTC)
        ready = []
        for delivery, verdict in self._pipeline.take(self._open):
            message = verdict_message(verdict, now)
            outgoing = Outgoing(delivery, message.id, routing_key(message), encode(message))
            if len(outgoing.body) > MAX_MESSAGE_BYTES:
                delivery.dead_letter("its verdict would be too large for the broker")
                self._open -= 1
            else:
                self._unconfirmed[delivery] = outgoing
                ready.append(outgoing)
        if self._refused and time.monotonic() >= self._retry_at:
            log.warning(
                "messages_refused",
                reason="no queue is bound, or the queue is full",
                count=len(self._refused),
            )
            ready += [self._unconfirmed[delivery] for delivery in self._refused]
            self._refused, self._retry_at = [], time.monotonic() + _RETRY_S
        if ready:
            self._publisher.publish(ready)

    def _settle(self) -> None:
        for delivery, held in self._publisher.settled():
            if held:
                delivery.ack()
                del self._unconfirmed[delivery]
                self._ever_refused.discard(delivery)
                self._open -= 1
            else:
                self._refused.append(delivery)
                self._ever_refused.add(delivery)
                self._problem = refusal_problem(self._unconfirmed[delivery].routing_key)
        if not self._ever_refused:
            self._problem = None

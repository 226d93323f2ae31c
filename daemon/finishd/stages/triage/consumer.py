"""Triage as a competing consumer. The broker holds all the state."""

import time
from datetime import UTC, datetime

from msgspec.structs import replace

from finishd.broker.consumer import Consumer, Delivery
from finishd.broker.publisher import Outgoing, Publisher
from finishd.broker.topology import Topology
from finishd.broker.window import Window, log_refusal, refusal_problem
from finishd.config.settings import Config
from finishd.model.ending import Ending
from finishd.model.health import Health
from finishd.model.message import FinishedMessage, encode, routing_key, verdict_message
from finishd.stages.stage import Stage
from finishd.stages.triage.pipeline import Pipeline

_RETRY_S = 5


class TriageConsumer(Stage):
    """An ending is acknowledged only once the broker has confirmed that it holds the verdict."""

    def __init__(self, config: Config) -> None:
        super().__init__("worker")
        self._prefetch = config.triage.worker_prefetch
        topology = Topology(config.amqp.exchange, tuple({"verdicts"} & set(config.amqp.queues)))
        link: Publisher[Delivery] = Publisher(config.amqp, topology, self.wake)
        self._window = Window(link, config.amqp.window)
        self._consumer = Consumer(config.amqp, "triage", self.wake, prefetch=self._prefetch)
        self._pipeline: Pipeline[Delivery] = Pipeline(config, self.wake)
        self._open = 0
        self._to_retry: list[Outgoing[Delivery]] = []
        self._retry_at = 0.0
        self._refused: dict[Delivery, str] = {}
        """The routing key of each verdict that was refused, until the broker holds it."""
        self._consumer.start()

    def health(self) -> Health:
        health = self._pipeline.health()
        routing = next(iter(self._refused.copy().values()), None)  # The monitor's thread asks.
        problem = refusal_problem(routing) if routing else health.problem
        brokers = self._window.link.health(), self._consumer.health()
        return replace(health, problem=problem, brokers=brokers)

    def step(self) -> float:
        self._publish()
        self._settle()
        self._retry()
        self._receive()
        return 1

    def idle(self) -> bool:
        return not self._open

    def reload(self, config: Config) -> None:
        self._pipeline.reload(config)

    def close(self) -> None:
        """What the broker does not confirm in a moment goes to another worker."""
        self._pipeline.close()
        self._publish()
        self._window.close()
        self._settle()
        self._consumer.close()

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
            ready.append(Outgoing(delivery, message.id, routing_key(message), encode(message)))
        self._window.send(ready)

    def _settle(self) -> None:
        self._window.collect_answers()
        answers = self._window.answers
        self._window.clear_answers()
        self._open -= len(answers.held) + len(answers.too_large)
        for message in answers.held:
            message.token.ack()
            self._refused.pop(message.token, None)
        for message in answers.too_large:
            message.token.dead_letter("its verdict would be too large for the broker")
        self._refused |= {message.token: message.routing_key for message in answers.refused}
        self._to_retry += answers.refused

    def _retry(self) -> None:
        if self._to_retry and time.monotonic() >= self._retry_at:
            log_refusal(len(self._to_retry), self._to_retry[0].routing_key, _RETRY_S)
            self._window.send(self._to_retry)
            self._to_retry, self._retry_at = [], time.monotonic() + _RETRY_S

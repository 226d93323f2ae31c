"""Bring verdicts from the broker into the store, for a restarter that follows no log."""

from finishd.broker.consumer import Consumer, Delivery
from finishd.config.settings import Config
from finishd.model.health import Health
from finishd.model.message import VerdictMessage, message_id
from finishd.policy.screen import refuse_nonsense
from finishd.stages.stage import Stage
from finishd.store import messages
from finishd.store.database import Store

_PREFETCH = 1000


class VerdictConsumer(Stage):
    """A delivery is acknowledged only once it is on disk, where a repeat of it changes nothing."""

    def __init__(self, store: Store, config: Config) -> None:
        super().__init__("verdicts")
        self._store = store
        self.link = Consumer(config.amqp, "verdicts", self.wake, prefetch=_PREFETCH)
        self._taken: list[Delivery] = []
        self.link.start()

    def step(self) -> float:
        # What a failed step had taken is still here, for as long as the disk is full.
        for delivery in self.link.take(_PREFETCH):
            message = delivery.message
            if not isinstance(message, VerdictMessage):
                delivery.dead_letter(f"a {message.kind} message is no verdict")
            elif message.id != message_id(message.data.attempt_id, "verdict"):
                delivery.dead_letter("the message's id is not that of its verdict")
            elif refusal := refuse_nonsense(message.data):
                delivery.dead_letter(refusal.reason)
            else:
                self._taken.append(delivery)
        if not self._taken:
            return 1
        messages.add(self._store, [each.message for each in self._taken])
        for delivery in self._taken:
            delivery.ack()
        self._taken = []
        return 0

    def idle(self) -> bool:
        return False

    def health(self) -> Health:
        return Health(brokers=(self.link.health(),))

    def close(self) -> None:
        self.link.close()

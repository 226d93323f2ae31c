"""Which messages each stage wants. They stand apart, since a stage that is off is not imported."""

from finishd.model.message import FinishedMessage
from finishd.store.database import Queue, Subscription

PUBLISH = Subscription(Queue.PUBLISH, ("finished", "verdict", "decision", "outcome"))
PUBLISH_DECISIONS = Subscription(Queue.PUBLISH, ("decision", "outcome"))
"""For the restarter, whose verdicts came from the broker."""
ALERTS = Subscription(Queue.ALERTS, ("incident", "node", "revised", "stall"))
"""Also for a command that stores one of these, so that the daemon publishes it."""
TRIAGE = Subscription(
    Queue.TRIAGE,
    ("finished",),
    only_if=lambda message: isinstance(message, FinishedMessage) and message.data.needs_verdict,
)
INCIDENTS = Subscription(Queue.INCIDENTS, ("verdict",))
RESTART = Subscription(Queue.RESTART, ("verdict", "revised"))

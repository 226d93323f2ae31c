"""Which messages each stage wants. They stand apart, since a stage that is off is not imported."""

from finishd.model.message import FinishedMessage
from finishd.store.database import Queue, Subscription

PUBLISH = Subscription(Queue.PUBLISH, ("finished", "verdict", "decision", "outcome"))
PUBLISH_DECISIONS = Subscription(Queue.PUBLISH, ("decision", "outcome"))
"""For the restarter, whose verdicts came from the broker."""
TRIAGE = Subscription(
    Queue.TRIAGE,
    ("finished",),
    only_if=lambda message: isinstance(message, FinishedMessage) and message.data.needs_verdict,
)
INCIDENTS = Subscription(Queue.INCIDENTS, ("verdict",))
RESTART = Subscription(Queue.RESTART, ("verdict", "revised"))

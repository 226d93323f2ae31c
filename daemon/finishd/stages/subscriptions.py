"""Which messages each stage wants. They stand apart, since a stage that is off is not imported."""

from finishd.model.decision import DecisionKind
from finishd.model.message import DecisionMessage, FinishedMessage
from finishd.model.words import gave_up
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
JOB_NOTES = Subscription(
    Queue.JOB_NOTES,
    ("decision",),
    only_if=lambda message: (
        isinstance(message, DecisionMessage)
        and (message.data.decision is DecisionKind.RESTARTED or gave_up(message.data))
    ),
)

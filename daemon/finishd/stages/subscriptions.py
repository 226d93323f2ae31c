"""Which messages each stage wants. They stand apart, since a stage that is off is not imported."""

from finishd.config.settings import Config
from finishd.model.decision import DecisionKind
from finishd.model.message import DecisionMessage, FinishedMessage
from finishd.model.words import gave_up
from finishd.policy.telling import recipient_of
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


def for_people(config: Config) -> tuple[Subscription, ...]:
    """Notices and notes on jobs, if they are switched on. Also for a command that stores news."""
    notify = Subscription(
        Queue.NOTIFY,
        ("verdict", "revised", "decision", "stall", "incident", "node"),
        only_if=lambda message: recipient_of(message, config.notify.max_age_s) is not None,
    )
    wanted = (notify, config.notify.enabled), (JOB_NOTES, config.restart.leave_note)
    return tuple(subscription for subscription, on in wanted if on)

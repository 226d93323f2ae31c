"""Put failures down to an incident, and revise the verdicts that it overturns."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from finishd.model.incident import Ended, Example, Incident
from finishd.model.message import VerdictMessage, message_id, revised_message
from finishd.model.story import bare_verdict
from finishd.model.verdict import JobVerdict, Verdict
from finishd.policy.outage import likeness
from finishd.policy.overturn import overturn
from finishd.store import incidents, messages, stories
from finishd.store.database import Store

_EXAMPLES = 3
_MOST_NAMES = 1000


def blame(store: Store, incident: Incident, victims: Sequence[Ended], now: datetime) -> Incident:
    """Store the incident with these further victims, which publishes it if it is new.

    A node's incident keeps its `nodes`. An outage gains those of its victims.
    """
    verdicts = list(filter(None, (first_verdict(store, each) for each in victims)))
    examples = {each.user: each for each in incident.examples}
    sure = {each.attempt_id for each in victims if incident.likeness in (None, likeness(each))}
    for verdict in sorted(verdicts, key=lambda each: each.attempt_id not in sure):
        if len(examples) < _EXAMPLES and verdict.user not in examples:
            examples[verdict.user] = Example.of(verdict)
    ends = [datetime.fromtimestamp(each.ended_at, UTC) for each in victims]
    # A failure that only might be the outage's must not keep it open.
    clear = [end for each, end in zip(victims, ends, strict=True) if each.attempt_id in sure]
    spread = (node for each in victims for node in each.nodes) if incident.likeness else ()
    incident = replace(
        incident,
        began_at=min([incident.began_at, *ends]),
        last_failure_at=max([incident.last_failure_at, *clear]),
        failures=incident.failures + len(victims),
        nodes=tuple(sorted({*incident.nodes, *spread})[:_MOST_NAMES]),
        users=tuple(
            sorted({*incident.users, *(each.user for each in victims)} - {""})[:_MOST_NAMES]
        ),
        examples=tuple(examples.values()),
    )
    revised = list(filter(None, (overturn(it, _newest(store, it), incident) for it in verdicts)))
    with store.transaction():
        incidents.save(store, incident)
        incidents.add_victims(store, incident, victims)
        messages.add(store, [revised_message(each, now) for each in revised])
    for each in victims:
        each.victim_of = incident.kind
    return incident


def _newest(store: Store, verdict: JobVerdict) -> Verdict:
    told = stories.of_job(store, verdict.job_id)
    own = (each.verdict for each in told if each.ending.attempt_id == verdict.attempt_id)
    return next(own, None) or bare_verdict(verdict)


def first_verdict(store: Store, victim: Ended) -> JobVerdict | None:
    found = messages.find(store, victim.job_id, message_id(victim.attempt_id, "verdict"))
    return found.data if isinstance(found, VerdictMessage) else None

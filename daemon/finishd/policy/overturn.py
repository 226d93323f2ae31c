"""What an incident makes of a verdict that blamed the job, or nothing."""

from finishd.model.incident import Incident, IncidentKind
from finishd.model.verdict import Action, DecidedBy, JobVerdict, RevisedVerdict, Revision, Verdict


def overturn(first: JobVerdict, newest: Verdict, incident: Incident) -> RevisedVerdict | None:
    """None if the first verdict asked for a restart on trusted grounds, or a person has spoken."""
    asked = first.action is Action.RESTART and first.decided_by is not DecidedBy.LLM
    if asked or newest.decided_by is DecidedBy.PERSON:
        return None
    # What the kernel or a health check said of it is no part of the job's own story.
    verdict = (
        first if newest.decided_by is DecidedBy.INCIDENT else JobVerdict.of(first.ending, newest)
    )
    of_a_node = incident.kind is IncidentKind.NODE
    what = f"A fault of the node {incident.nodes[0]}" if of_a_node else "An outage"
    grounds = f" {incident.summary}" if of_a_node else ""
    return RevisedVerdict.revising(
        verdict,
        Revision(
            revision_id=incident.incident_id,
            incident_id=incident.incident_id,
            previous_cause=verdict.cause,
            previous_summary=verdict.summary,
        ),
        cause=incident.cause,
        summary=f"{verdict.summary} {what} is the likely cause.{grounds}",
        advice="Run the job again, on another node."
        if of_a_node
        else "Run the job again after the outage. If it fails the same way, the fault is its own.",
        decided_by=DecidedBy.INCIDENT,
        suspect_nodes=incident.nodes if of_a_node else (),
        repeats=None,
    )

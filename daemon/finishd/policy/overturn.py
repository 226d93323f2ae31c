"""What an incident makes of a verdict that blamed the job, or nothing."""

from finishd.model.incident import Incident, IncidentKind
from finishd.model.verdict import Action, DecidedBy, JobVerdict, RevisedVerdict, Revision


def overturn(verdict: JobVerdict, incident: Incident) -> RevisedVerdict | None:
    """None if the verdict already asks for a restart, on grounds that the restarter trusts."""
    if verdict.action is Action.RESTART and verdict.decided_by is not DecidedBy.LLM:
        return None
    of_a_node = incident.kind is IncidentKind.NODE
    what = f"a fault of the node {incident.nodes[0]}" if of_a_node else "an outage"
    return RevisedVerdict.revising(
        verdict,
        Revision(
            revision_id=incident.incident_id,
            incident_id=incident.incident_id,
            previous_cause=verdict.cause,
            previous_summary=verdict.summary,
        ),
        cause=incident.cause,
        summary=f"The job failed in {what}. {incident.summary}",
        advice="Run the job again, on another node."
        if of_a_node
        else "Run the job again after it.",
        decided_by=DecidedBy.INCIDENT,
        suspect_nodes=incident.nodes if of_a_node else (),
        repeats=None,
    )

"""What is left out of an owner's own records, since it tells of other people or their jobs."""

from msgspec.structs import replace

from finishd.model.decision import Decision
from finishd.model.stop import Stop
from finishd.model.story import Story
from finishd.model.verdict import DecidedBy, Revision
from finishd.model.words import decision_in_words, refusal_in_words
from finishd.web.records import Health
from finishd_parsers.hostlist import compress_hostlist

_OWN_CHANGES = ("excluded_nodes", "memory_bytes", "not_before")
_SOMEONE = "an administrator"


def story(told: Story) -> Story:
    verdict = told.verdict
    if verdict and verdict.decided_by is DecidedBy.INCIDENT and verdict.suspect_nodes:
        # Its summary may have the words with which somebody drained the node.
        nodes = compress_hostlist(verdict.suspect_nodes)
        verdict = replace(verdict, summary=f"The job failed in a fault of the node {nodes}.")
    return replace(
        told,
        verdict=verdict,
        decision=told.decision and _decision(told.decision),
        revision=told.revision and _revision(told.revision),
    )


def _decision(made: Decision) -> Decision:
    """Reasons and warnings name who paused, and the jobs that follow, whoever owns them."""
    changes = {name: made.changes[name] for name in _OWN_CHANGES if name in made.changes}
    return replace(made, reason=decision_in_words(made), warnings=(), changes=changes)


def _revision(made: Revision) -> Revision:
    # A person or a new rule may have revised what an incident had said.
    return replace(
        made,
        previous_summary=made.previous_summary if made.incident_id else "",
        retry_by=made.retry_by and _SOMEONE,
        corrected_by=made.corrected_by and _SOMEONE,
    )


def stop_reason(stop: Stop) -> str | None:
    return stop.code and stop.reason and f"That is because {refusal_in_words(stop.code)}."


def health(full: Health) -> Health:
    return Health(
        daemon=full.daemon,
        restart_mode=full.restart_mode,
        paused=full.paused,
        behind=full.behind,
        watching=full.watching,
    )

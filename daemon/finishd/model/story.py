"""All that is known of one attempt."""

import msgspec

from finishd.model.decision import Decision, DecisionKind, Outcome
from finishd.model.ending import Ending, Time
from finishd.model.verdict import Revision, Verdict


class Waiting(msgspec.Struct, frozen=True, kw_only=True):
    """A restart that is held back now. It runs at `until` at the latest, unless a pause is on."""

    waits_for: str
    incident_id: str | None
    since: Time
    until: Time


class Story(msgspec.Struct, frozen=True, kw_only=True):
    """`outcome` is what came of the restart that `decision` made."""

    ending: Ending
    verdict: Verdict | None = None
    decision: Decision | None = None
    outcome: Outcome | None = None
    revision: Revision | None = None
    """Set if `verdict` has taken the place of the first one."""
    incident_id: str | None = None
    waiting: Waiting | None = None
    """On HTCondor and LSF the decision comes only when the wait is over."""

    @property
    def standing_decision(self) -> Decision | None:
        """None while a refusal is being thought over, after an incident or a person's retry."""
        decision, revision = self.decision, self.revision
        if decision and revision and decision.decision is DecisionKind.DECLINED:
            reopened = revision.asks_for_restart and decision.revision_id != revision.revision_id
            return None if reopened else decision
        return decision

    @property
    def decided_before_revision(self) -> bool:
        """Whether the decision that stands was made on another cause."""
        decision, revision = self.standing_decision, self.revision
        if not (decision and revision and self.verdict):
            return False
        other_cause = revision.previous_cause is not self.verdict.cause
        return other_cause and decision.revision_id != revision.revision_id


def bare_verdict(verdict: Verdict) -> Verdict:
    """Without the ending that a job's verdict carries."""
    return Verdict(**{name: getattr(verdict, name) for name in Verdict.__struct_fields__})

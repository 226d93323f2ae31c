"""The verdict that comes of the model's opinion."""

from msgspec.structs import replace

from finishd.model.verdict import Action, DecidedBy, Verdict
from finishd.triage.llm.answer import Answer, Failure, Opinion
from finishd.triage.llm.prompt import MEANINGS

_ADVICE = {
    Action.RESTART: "Run it again if the evidence bears this out.",
    Action.STOP: "Check the evidence, and mend that before the job runs again.",
}


def with_opinion(undecided: Verdict, opinion: Opinion) -> Verdict:
    """`undecided` is the verdict of a log that no rule explains."""
    if not isinstance(opinion, Answer):
        why = opinion.reason if isinstance(opinion, Failure) else "it could not tell"
        summary = f"{undecided.summary.removesuffix('.')}, and the model was no help: {why}."
        return replace(undecided, summary=summary)
    cause, quoted = opinion.cause, opinion.evidence
    others = (e for e in undecided.evidence if (e.file, e.line) != (quoted.file, quoted.line))
    return replace(
        undecided,
        action=cause.action,
        cause=cause,
        summary=f"The model takes this for {cause} ({MEANINGS[cause]}).",
        advice=_ADVICE[cause.action],
        decided_by=DecidedBy.LLM,
        rule=None,
        evidence=(quoted, *others)[:4],
    )

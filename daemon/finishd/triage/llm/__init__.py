"""Ask a language model about a failure that neither the scheduler nor a rule explains."""

from finishd.triage.llm.answer import Answer, CannotTell, Failure, Opinion
from finishd.triage.llm.client import Model
from finishd.triage.llm.verdict import with_opinion

__all__ = ["Answer", "CannotTell", "Failure", "Model", "Opinion", "with_opinion"]

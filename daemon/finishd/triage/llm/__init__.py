"""Ask a language model about a failure that neither the scheduler nor a rule explains."""

from finishd.triage.llm.answer import Answer, CannotTell, Failure, Judgement
from finishd.triage.llm.client import Model
from finishd.triage.llm.verdict import with_judgement

__all__ = ["Answer", "CannotTell", "Failure", "Judgement", "Model", "with_judgement"]

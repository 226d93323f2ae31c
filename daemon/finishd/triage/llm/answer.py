"""What can come of a question to the model."""

import msgspec

from finishd.model.verdict import Cause, Evidence


class Answer(msgspec.Struct, frozen=True, kw_only=True):
    """A cause, and the line of the asker's own excerpt that shows it. No word is the model's."""

    cause: Cause
    evidence: Evidence


class CannotTell(msgspec.Struct, frozen=True):
    """The model says that the excerpt shows no cause."""


class Failure(msgspec.Struct, frozen=True):
    """No usable answer. `reason` is a clause of ours, never the server's or the log's text."""

    reason: str
    timed_out: bool = False


Opinion = Answer | CannotTell | Failure

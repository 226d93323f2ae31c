"""What came of reading an attempt's logs."""

import msgspec

from finishd.model.verdict import Evidence, Verdict

OVERWRITTEN = "a later attempt or another job has written to its log"
READ_AS_OWNER = "install systemd/drop-ins/read-as-owner.conf (see docs/security.md)"


class Reading(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    verdict: Verdict | None = None
    """What the logs alone say; None if none was read."""
    guessed: bool = False
    """Whether the rule that gave the verdict only guessed."""
    excerpt: tuple[Evidence, ...] = ()
    """What the model may see, if no rule decided."""
    reason_verdict: Verdict | None = None
    """What the rules say of the reason that the scheduler gave in words."""
    problem: str | None = None
    """Why there is no more to go by, as a clause."""
    remedy: str | None = None
    """What an administrator can do about that, in sentences."""

    closed_to_us: bool = False
    """The log was refused to finishd's own account, which may not act as the job's owner."""

    @classmethod
    def unread(cls, file: str, why: str) -> "Reading":
        return cls(problem=f"its log {file[:500]} could not be read: {why}")

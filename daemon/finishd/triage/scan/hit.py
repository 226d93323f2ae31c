"""A line that a rule matches, with all that the later steps may ask of it."""

import re

import msgspec

from finishd.model.verdict import Cause
from finishd.triage.rules.rule import Role, Rule, Trait, named_in
from finishd.triage.scan.prefixes import Speaker, speaker_of
from finishd.triage.scan.traits import Severity, Traits

RECORD_BYTES = 3000
"""So much is kept on either side of a hit."""
ERRORS = (Role.CAUSE, Role.GENERAL)
DEEP = frozenset(
    {Cause.GPU_HARDWARE, Cause.FILESYSTEM, Cause.GPU_OOM, Cause.HOST_OOM, Cause.DISK_FULL}
)
"""Faults beneath the program, which make it fail in any number of ways."""
CONTAGIOUS = frozenset({Cause.NETWORK, Cause.HANG, Cause.NODE_FAILURE})
"""What the living see when any rank dies, for whatever reason."""


class Hit(msgspec.Struct, kw_only=True, eq=False):
    rule: Rule
    cause: Cause
    role: Role
    """Both are the rule's, and here because every step of the ranking asks for them."""
    text: str
    span: tuple[int, int]
    severity: Severity
    node: str | None = None
    rank: str | None = None
    line: int = 0
    file: str | None = None
    place: int = 0
    """The line's number when all of an attempt's logs are put end to end."""
    steps: int = 0
    """How many steps of progress followed."""
    iterations: int = 0
    """How many of those were iterations that every rank must take part in."""
    calm: int = 0
    """How many lines of ordinary output followed: exactly up to a few hundred."""
    burst: int = 0
    """How many stretches of ordinary output, steps or start banners part it from the end."""
    restarted: bool = False
    """A start banner followed. It may be that of a rank that was late."""
    long_ago: bool = False
    """The log's own times show that the job wrote ordinary output long after."""
    left_others_running: bool = False
    """Its process died of it, and the few steps that followed were other ranks'."""
    wraps: "Hit | None" = None
    """The exception because of which this one was raised."""
    above: bytes = b""
    """The text just before and after its line, where the rest of its record is."""
    below: bytes = b""
    _traits: Traits | None = None
    _speaker: Speaker | None = None

    @classmethod
    def of(cls, rule: Rule, match: re.Match[str], text: str, severity: Severity) -> "Hit":
        return cls(
            rule=rule,
            cause=rule.cause,
            role=rule.role,
            text=text,
            span=match.span(),
            severity=severity,
            node=named_in(match, "node"),
            rank=named_in(match, "rank"),
        )

    def placed(self, file: str | None, line: int, above: bytes, below: bytes) -> "Hit":
        """A copy that knows where it stands."""
        return msgspec.structs.replace(
            self, file=file, line=line, place=line, above=above, below=below, _traits=None
        )

    @property
    def traits(self) -> frozenset[Trait]:
        return frozenset(filter(self.has, Trait))

    def has(self, trait: Trait) -> bool:
        if self._traits is None:
            self._traits = Traits(self.rule, self.text, self.span[0], self.above)
        return self._traits[trait]

    @property
    def speaker(self) -> Speaker:
        if self._speaker is None:
            self._speaker = speaker_of(self.text)
        return self._speaker

    @property
    def is_fatal(self) -> bool:
        return self.severity is Severity.FATAL

    @property
    def is_mild(self) -> bool:
        return self.severity is Severity.MILD

    @property
    def is_grave(self) -> bool:
        """An error that programs rarely survive."""
        if self.role not in ERRORS or self.is_mild:
            return False
        return self.is_fatal or self.cause in DEEP or self.role is Role.GENERAL

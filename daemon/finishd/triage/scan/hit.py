"""A line that a rule matches, with all that the later steps may ask of it."""

import functools
import re
from dataclasses import dataclass

from finishd.model.verdict import Cause
from finishd.triage.rules.rule import Role, Rule, Trait, named_in
from finishd.triage.scan.prefixes import Speaker, speaker_of
from finishd.triage.scan.traits import Severity, traits_of

RECORD_BYTES = 3000
"""So much is kept on either side of a hit."""
ERRORS = (Role.CAUSE, Role.GENERAL)
DEEP = frozenset(
    {Cause.GPU_HARDWARE, Cause.FILESYSTEM, Cause.GPU_OOM, Cause.HOST_OOM, Cause.DISK_FULL}
)
"""Faults beneath the program, which make it fail in any number of ways."""
CONTAGIOUS = frozenset({Cause.NETWORK, Cause.HANG, Cause.NODE_FAILURE})
"""What the living see when any rank dies, for whatever reason."""


@dataclass(kw_only=True, eq=False)
class Hit:
    rule: Rule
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

    @classmethod
    def of(cls, rule: Rule, match: re.Match[str], text: str, severity: Severity) -> "Hit":
        node, rank = named_in(match, "node"), named_in(match, "rank")
        return cls(rule=rule, text=text, span=match.span(), severity=severity, node=node, rank=rank)

    @property
    def cause(self) -> Cause:
        return self.rule.cause

    @property
    def role(self) -> Role:
        return self.rule.role

    @functools.cached_property
    def traits(self) -> frozenset[Trait]:
        """Found once, when first asked for: most of a flood's hits are dropped unasked."""
        return traits_of(self.rule, self.text, self.span[0], self.above)

    @functools.cached_property
    def speaker(self) -> Speaker:
        return speaker_of(self.text)

    def has(self, trait: Trait) -> bool:
        return trait in self.traits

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

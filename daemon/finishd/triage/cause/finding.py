"""What the steps of the ranking have found so far, and their account of it."""

from dataclasses import dataclass, field

import msgspec

from finishd.triage.scan.hit import Hit


class TraceStep(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thing that the ranking did, for `finishd analyze --trace`."""

    step: str
    note: str
    line: int | None = None
    rule: str | None = None


@dataclass(kw_only=True)
class Finding:
    root: Hit | None = None
    """None if nothing explains the ending."""
    others: list[Hit] = field(default_factory=list)
    """The other evidence that still stood at the end."""
    doubtful: bool = False
    """Whether the job seemed to survive the root, which stands only for want of anything else."""
    conflict: bool = False
    """Whether there is no root because the evidence both asks for a restart and forbids one."""
    failed: bool = False
    """Whether the scheduler or the log says that something failed."""
    trace: list[TraceStep] = field(default_factory=list)

    def note(self, step: str, note: str, hit: Hit | None = None) -> None:
        line, rule = (hit.line, hit.rule.id) if hit else (None, None)
        self.trace.append(TraceStep(step=step, note=note, line=line, rule=rule))

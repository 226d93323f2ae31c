"""A rule: what a line of a log means.

    [[rule]]
    id = "gpu.ecc_uncorrectable"             # family.name
    pattern = 'uncorrectable ECC error'      # searched anywhere in one line, colours removed
    unless = 'count is 0'                    # optional: vetoes the line
    context = 'CUDA|NVRM'                    # optional: must stand in or near the line
    cause = "gpu_hardware"
    role = "cause"                           # optional: see Role
    priority = 0                             # optional: settles which rule gets a line
    warnings_count = false                   # optional: true if a warning is evidence too
    traits = ["broken_gpu"]                  # optional: see Trait
    summary = "A GPU had an uncorrectable memory error."
    advice = "Run again on other nodes, and have the GPU checked."
    matches = ["[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered"]
    ignores = ["preflight: uncorrectable ECC error count is 0"]

A pattern is a regular expression that both Hyperscan and Python accept. Launchers put prefixes
before a line, so it should not rely on `^`. Its groups `node` and `rank` name the guilty party.
Each of its alternatives must hold some plain text, because logs are searched for that text first.
`pattern`, `unless` and `context` may each be a list of expressions, any one of which may match.

Where several rules match a line, a harmless one wins; then the highest priority, the role that
comes first in Role, and the longest match.
"""

import re
from enum import StrEnum
from typing import Annotated

import msgspec

from finishd.model.verdict import Cause


class Role(StrEnum):
    """What a matching line means."""

    HARMLESS = "harmless"
    """The line is no evidence, whatever else matches it."""
    REPORT = "report"
    """The scheduler's account of why it ended the job, which outweighs the job's output."""
    ENDING = "ending"
    """The scheduler is ending the job here, so what follows is a consequence."""
    CAUSE = "cause"
    """A specific root cause."""
    SYMPTOM = "symptom"
    """What the launcher or other ranks print after a failure. It decides only as a last resort."""
    GENERAL = "general"
    """A language's or program's catch-all: the job's own fault unless a cause explains it."""
    FINISHED = "finished"
    """Training reached its end, which outweighs all that came before."""
    SUCCESS = "success"
    """A program says that it finished."""
    PAUSED = "paused"
    """Training left on purpose before its end."""
    HINT = "hint"
    """Common words for a fault, read only in a log's last complaints when nothing else explains."""
    STEP = "step"
    """A step of progress. Its groups are `epoch`, `step`, `total`, `seconds`, `ms` and `rate`."""
    CHECKPOINT = "checkpoint"
    """A checkpoint was saved: that of the group `step`, or else of the last step."""


class Trait(StrEnum):
    """What a matching line is, beyond its cause. Its rule or its words say so."""

    BUG = "bug"
    """An exception that only a mistake in a program raises."""
    CRASH = "crash"
    """The process itself crashed, as in a segmentation fault."""
    ABOUT_PEERS = "about_peers"
    """An account of another process's failure."""
    BROKEN_GPU = "broken_gpu"
    """A fault that no program can bring about, unlike a failed kernel launch."""
    LAUNCHER = "launcher"
    """The scheduler or its launcher wrote it."""
    GUESS = "guess"
    """It only suggests its cause. A scheduler or a model may know better."""
    NODE_LOST = "node_lost"
    """The scheduler says that a node failed."""
    OOM_KILL = "oom_kill"
    """The scheduler says that memory ran out."""
    NO_GPU = "no_gpu"
    """The program found no GPU, which is the node's fault if the job was granted one."""
    LOST_PEER = "lost_peer"
    """Another process closed its connection, as it does when it dies of anything."""
    BYSTANDER = "bystander"
    """Whoever notices this fault need not have caused it."""
    SETUP = "setup"
    """A command that prepares the job failed, and scripts go on after that."""
    LAST_LINE = "last_line"
    """A hint of success that counts only in a log's last line, if that is unlike those before."""

    EXCEPTION = "exception"
    UNCAUGHT = "uncaught"
    """Its prefix shows that nothing caught it."""
    PROBE = "probe"
    """An exception that programs catch as a matter of course, to try another way."""
    HEADER = "header"
    """It only announces the exception to come."""
    UNDERLYING = "underlying"
    """The cause of an exception above it, as Java and Julia print them."""
    OWN = "own"
    """An exception or crash of this very process, not an abort or an account of another's."""
    VAGUE = "vague"
    """A catch-all that blames the job without saying what it did wrong."""
    TASK_EXIT = "task_exit"
    """A launcher says that a process failed by itself, not that it was told to stop."""
    ABOUT_TASKS = "about_tasks"
    """A launcher reports on its tasks, as it does when they have ended."""
    ANNOUNCES = "announces"
    """It ends in a colon, so its reason is below."""
    INDENTED = "indented"


RULE_TRAITS = (
    *(Trait.BUG, Trait.CRASH, Trait.ABOUT_PEERS, Trait.BROKEN_GPU),
    *(Trait.LAUNCHER, Trait.GUESS, Trait.NODE_LOST, Trait.OOM_KILL, Trait.NO_GPU),
    *(Trait.LOST_PEER, Trait.BYSTANDER, Trait.SETUP, Trait.LAST_LINE),
)
"""Those that a rule may give. The others come only from a line's words."""


class Rule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(pattern=r"^[\w-]+(\.[\w-]+)+$")]
    pattern: str
    unless: str | None = None
    context: str | None = None
    """What must stand near a line for the rule to apply, such as a sign of the rule's program."""
    cause: Cause = Cause.UNKNOWN
    role: Role = Role.CAUSE
    priority: int = 0
    warnings_count: bool = False
    """Whether a line counts though it is worded as a warning, as some programs' last words are."""
    traits: tuple[Trait, ...] = ()
    summary: str = ""
    advice: str = ""
    matches: tuple[str, ...] = ()
    ignores: tuple[str, ...] = ()
    enabled: bool = True
    file: str = ""
    """Where the rule was last defined. The loader sets it."""

    @property
    def expressions(self) -> dict[str, str]:
        """Its regular expressions, by their keys."""
        keys = {"pattern": self.pattern, "unless": self.unless, "context": self.context}
        return {key: expression for key, expression in keys.items() if expression is not None}


def named_in(match: re.Match[str], name: str) -> str | None:
    """The group of that name in whichever alternative of a rule's pattern matched."""
    for key in match.re.groupindex:
        if key.partition("_")[0] == name and (text := match[key]):
            return text
    return None

"""What the vocabulary makes of a line: a quotation or a complaint, how severe, and its traits."""

import functools
import re
import sys
from collections.abc import Callable
from enum import StrEnum, auto

from finishd.model.verdict import Action, Cause
from finishd.triage.rules.rule import Role, Rule, Trait
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.prefixes import without_prefix

_PREFIX_CHARS = 80
_ABOVE_BYTES = 1500


class Severity(StrEnum):
    FATAL = auto()
    """Said as programs say their last words."""
    PLAIN = auto()
    MILD = auto()
    """A warning, or an error that was retried, handled or ignored."""


@functools.lru_cache(maxsize=256)
def _exception_in(line: str) -> re.Match[str] | None:
    """Several questions about a line begin with this one."""
    return TERMS["severity.exception"].search(line)


def is_quoted(line: str, at: int) -> bool:
    """Whether the text at `at` is source code, a setting, a help text or a data sample."""
    code, bare = TERMS["quoted.code"], without_prefix(line)
    if code.is_in(line) or code.is_in(bare) or TERMS["quoted.help"].is_in(bare):
        return True
    if TERMS["quoted.code_after_prefix"].search(line, 0, at + 1):
        return True
    sample = TERMS["quoted.data"].search(line, 0, at)
    return sample is not None and not TERMS["quoted.error_about_data"].is_in(line[: sample.start()])


def is_uncaught(line: str) -> bool:
    """Whether an exception starts the line, as it does at the end of a traceback."""
    exception = _exception_in(line)
    return exception is not None and " " not in without_prefix(line[: exception.start()]).lstrip()


def is_nvrx_chatter(line: str) -> bool:
    """NVRx's own lines quote the errors that it handles. An uncaught exception always counts."""
    return TERMS["foreign.nvrx"].is_in(line) and not is_uncaught(line)


def failure_in(line: str) -> re.Match[str] | None:
    """Those words of a complaint that are enough to take a log for a failed job's."""
    return TERMS["complaint.failure"].search(line)


def complaint_in(line: str) -> re.Match[str] | None:
    """The words by which a line says that something went wrong."""
    return TERMS["complaint.any"].search(line) or _exception_in(line)


def severity_of(line: str, at: int) -> Severity:
    """`at` is where the matched words end: a warning's label comes before."""
    exception = _exception_in(line)
    if TERMS["severity.warning"].search(line, 0, min(at, exception.start()) if exception else at):
        return Severity.MILD
    if exception and is_uncaught(line):  # Its message may say anything.
        return Severity.FATAL
    if TERMS["severity.survived"].is_in(line):
        return Severity.MILD
    fatal = exception or TERMS["severity.fatal"].is_in(line)
    return Severity.FATAL if fatal else Severity.PLAIN


class Traits(dict[Trait, bool]):
    """Whether a line has each trait, by its rule or its words. Each is found when first asked for.

    `at` is where the rule's match starts, and `above` is the text before the line.
    """

    def __init__(self, rule: Rule, line: str, at: int, above: bytes) -> None:
        self.rule, self.line, self.at, self.above = rule, line, at, above

    def __missing__(self, trait: Trait) -> bool:
        shown = _SHOWN.get(trait)
        holds = self[trait] = trait in self.rule.traits or (shown is not None and shown(self))
        return holds

    def says(self, term: str, start: int = 0, end: int = sys.maxsize) -> bool:
        return TERMS[f"trait.{term}"].search(self.line, start, end) is not None


def _is_bug(t: Traits) -> bool:
    return t.rule.cause is Cause.USER_CODE and t.says("bug") and not _relays_exit(t.line, t.at)


def _is_about_peers(t: Traits) -> bool:
    if _relays_exit(t.line, t.at) or (not t[Trait.BUG] and t.says("about_peers", t.at)):
        return True
    if t.rule.role is not Role.GENERAL or t[Trait.EXCEPTION] or t[Trait.BUG] or t[Trait.CRASH]:
        return False
    # An abort has its reason above it.
    return TERMS["trait.peers_above"].is_in(t.above[-_ABOVE_BYTES:].decode())


_SHOWN: dict[Trait, Callable[[Traits], bool]] = {
    Trait.BUG: _is_bug,
    Trait.CRASH: lambda t: t.says("crash"),
    Trait.ABOUT_PEERS: _is_about_peers,
    Trait.BROKEN_GPU: lambda t: t.rule.cause is Cause.GPU_HARDWARE and t.says("broken_gpu"),
    Trait.LOST_PEER: lambda t: (
        _is_vague_network(t.rule) and t.says("lost_peer") and not t.says("network")
    ),
    Trait.SETUP: lambda t: t.says("setup"),
    Trait.EXCEPTION: lambda t: _exception_in(t.line) is not None,
    Trait.UNCAUGHT: lambda t: t.says("uncaught", 0, _PREFIX_CHARS),
    Trait.PROBE: lambda t: t.says("probe"),
    Trait.HEADER: lambda t: (
        t.rule.cause is Cause.USER_CODE and t.rule.role is not Role.CAUSE and t.says("header")
    ),
    Trait.UNDERLYING: lambda t: t.says("underlying"),
    Trait.OWN: lambda t: (
        t[Trait.CRASH] or t[Trait.BUG] or (t[Trait.EXCEPTION] and not t[Trait.ABOUT_PEERS])
    ),
    Trait.VAGUE: lambda t: (
        _is_catch_all(t.rule) and not (t[Trait.BUG] or t[Trait.CRASH] or t.says("self_check"))
    ),
    Trait.TASK_EXIT: lambda t: t.rule.role is Role.SYMPTOM and t.says("task_exit"),
    Trait.ABOUT_TASKS: lambda t: t[Trait.LAUNCHER] and t.says("about_tasks"),
    Trait.ANNOUNCES: lambda t: t.line.rstrip().endswith(":"),
    Trait.INDENTED: lambda t: t.line[:1].isspace(),
}


def _relays_exit(line: str, at: int) -> bool:
    """The name of a key or an attribute, as in `KeyError: 'exit_code'`, relays nothing."""
    found = TERMS["trait.relayed_exit"].search(line, at)
    return found is not None and line[found.start() - 1] not in "'\"_."


def _is_vague_network(rule: Rule) -> bool:
    return rule.cause is Cause.NETWORK and rule.role in (Role.SYMPTOM, Role.HINT)


def _is_catch_all(rule: Rule) -> bool:
    blames_the_job = rule.role in (Role.GENERAL, Role.SYMPTOM) and rule.cause.action is Action.STOP
    return blames_the_job and (rule.cause is Cause.USER_CODE or rule.priority < 0)

"""What the vocabulary makes of a line: a quotation or a complaint, how severe, and its traits."""

import re
from enum import Enum, auto

from finishd.model.verdict import Action, Cause
from finishd.triage.rules.rule import Role, Rule, Trait
from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.prefixes import without_prefix

_EXCEPTION = TERMS["severity.exception"]
_PREFIX_CHARS = 80
_ABOVE_BYTES = 1500


class Severity(Enum):
    FATAL = auto()
    """Said as programs say their last words."""
    PLAIN = auto()
    MILD = auto()
    """A warning, or an error that was retried, handled or ignored."""


def is_quoted(line: str, at: int) -> bool:
    """Whether the text at `at` is source code, a setting, a help text or a data sample."""
    code = TERMS["quoted.code"]
    if code.is_in(line) or code.is_in(without_prefix(line)):
        return True
    if TERMS["quoted.help"].is_in(without_prefix(line)):
        return True
    if TERMS["quoted.code_after_prefix"].search(line, 0, at + 1):
        return True
    sample = TERMS["quoted.data"].search(line, 0, at)
    return sample is not None and not TERMS["quoted.error_about_data"].is_in(line[: sample.start()])


def is_uncaught(line: str) -> bool:
    """Whether an exception starts the line, as it does at the end of a traceback."""
    exception = _EXCEPTION.search(line)
    return exception is not None and " " not in without_prefix(line[: exception.start()]).lstrip()


def is_nvrx_chatter(line: str) -> bool:
    """NVRx's own lines quote the errors that it handles. An uncaught exception always counts."""
    return TERMS["foreign.nvrx"].is_in(line) and not is_uncaught(line)


def failure_in(line: str) -> re.Match[str] | None:
    """Those words of a complaint that are enough to take a log for a failed job's."""
    return TERMS["complaint.failure"].search(line)


def complaint_in(line: str) -> re.Match[str] | None:
    """The words by which a line says that something went wrong."""
    return TERMS["complaint.any"].search(line) or _EXCEPTION.search(line)


def severity_of(line: str, at: int) -> Severity:
    """`at` is where the matched words end: a warning's label comes before."""
    exception = _EXCEPTION.search(line)
    if TERMS["severity.warning"].search(line, 0, min(at, exception.start()) if exception else at):
        return Severity.MILD
    if is_uncaught(line):  # Its message may say anything.
        return Severity.FATAL
    if TERMS["severity.survived"].is_in(line):
        return Severity.MILD
    fatal = exception or TERMS["severity.fatal"].is_in(line)
    return Severity.FATAL if fatal else Severity.PLAIN


def traits_of(rule: Rule, line: str, at: int, above: bytes = b"") -> frozenset[Trait]:
    """Those that the rule gives, and those that the words show. `at` is where the match starts."""

    def says(term: str, start: int = 0, end: int = len(line)) -> bool:
        return TERMS[f"trait.{term}"].search(line, start, end) is not None

    given, cause, role = rule.traits, rule.cause, rule.role
    users = cause is Cause.USER_CODE
    relayed = _relays_exit(line, at)
    exception = _EXCEPTION.is_in(line)
    bug = Trait.BUG in given or (users and not relayed and says("bug"))
    crash = Trait.CRASH in given or says("crash")
    about_peers = Trait.ABOUT_PEERS in given or relayed or (not bug and says("about_peers", at))
    if role is Role.GENERAL and not (exception or bug or crash or about_peers):
        # An abort has its reason above it.
        about_peers = TERMS["trait.peers_above"].is_in(above[-_ABOVE_BYTES:].decode())
    shown = {
        Trait.BUG: bug,
        Trait.CRASH: crash,
        Trait.ABOUT_PEERS: about_peers,
        Trait.BROKEN_GPU: cause is Cause.GPU_HARDWARE and says("broken_gpu"),
        Trait.LOST_PEER: _is_vague_network(rule) and says("lost_peer") and not says("network"),
        Trait.SETUP: says("setup"),
        Trait.EXCEPTION: exception,
        Trait.UNCAUGHT: says("uncaught", 0, _PREFIX_CHARS),
        Trait.PROBE: says("probe"),
        Trait.HEADER: users and role is not Role.CAUSE and says("header"),
        Trait.UNDERLYING: says("underlying"),
        Trait.OWN: crash or bug or (exception and not about_peers),
        Trait.VAGUE: _is_catch_all(rule) and not (bug or crash or says("self_check")),
        Trait.TASK_EXIT: role is Role.SYMPTOM and says("task_exit"),
        Trait.ABOUT_TASKS: Trait.LAUNCHER in given and says("about_tasks"),
        Trait.ANNOUNCES: line.rstrip().endswith(":"),
        Trait.INDENTED: line[:1].isspace(),
    }
    return frozenset(given).union(trait for trait, holds in shown.items() if holds)


def _relays_exit(line: str, at: int) -> bool:
    """The name of a key or an attribute, as in `KeyError: 'exit_code'`, relays nothing."""
    found = TERMS["trait.relayed_exit"].search(line, at)
    return found is not None and line[found.start() - 1] not in "'\"_."


def _is_vague_network(rule: Rule) -> bool:
    return rule.cause is Cause.NETWORK and rule.role in (Role.SYMPTOM, Role.HINT)


def _is_catch_all(rule: Rule) -> bool:
    blames_the_job = rule.role in (Role.GENERAL, Role.SYMPTOM) and rule.cause.action is Action.STOP
    return blames_the_job and (rule.cause is Cause.USER_CODE or rule.priority < 0)

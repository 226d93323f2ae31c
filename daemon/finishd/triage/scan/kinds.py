"""Kinds of evidence that rank differently, whichever rule found them."""

import re

from finishd.model.verdict import Action, Cause
from finishd.triage.rules.rule import Role
from finishd.triage.scan.scanner import Hit
from finishd.triage.scan.traits import EXCEPTION, Severity

ERRORS = (Role.CAUSE, Role.GENERAL)
DEEP = frozenset(
    {Cause.GPU_HARDWARE, Cause.FILESYSTEM, Cause.GPU_OOM, Cause.HOST_OOM, Cause.DISK_FULL}
)
"""Faults beneath the program, which make it fail in any number of ways."""
CONTAGIOUS = frozenset({Cause.NETWORK, Cause.HANG, Cause.NODE_FAILURE})
"""What the living see when any rank dies, for whatever reason."""

_BUG = re.compile(
    r"\b(?:Key|Index|Type|Name|Attribute|Value|Assertion|ZeroDivision|UnboundLocal|Syntax"
    r"|Indentation|NotImplemented|Recursion|Bounds|Method|UndefVar)Error\b"
    r"|(?:NullPointer|IndexOutOfBounds|ClassCast|IllegalArgument|Arithmetic)Exception\b"
)
_PROBE = re.compile(
    r"\b(?:Key|Attribute|Import|ModuleNotFound|FileNotFound|FileExists|Index|EntryNotFound)Error\b"
    r"|StopIteration|queue\.Empty"
)
_ABOUT_PEERS = re.compile(
    r"(?i)nccl|rccl|gloo|c10d|rendezvous|socket|timed? ?out|connection|\bpeer|\bDist[A-Z]\w+Error"
    r"|tcpstore|ActorError|Ray(?!Task)\w+Error|subprocess|child ?(?:process|failed)|died|DeadError"
    r"|communicat"
    r"|\b(?:worker|actor|process|rank|engine)\b.{0,60}(?:exited|killed|terminated|lost|crashed)"
    r"|collective|barrier|broken ?pipe|signal:? (?:\d|sig)|\bp?mpi|\brpc"
)
_RELAYED_EXIT = re.compile(
    r"(?i)exit[ _]?(?:code|status)|return[ _]?code|non-?zero (?:exit|status|return|code)"
    r"|(?:exited|failed|terminated) with (?:code|status|rc)\b"
)
_HEADER = re.compile(r"Traceback \(most recent|terminate called|terminating with uncaught")
_FAULT = re.compile(r"(?i)segmentation|segfault|sigsegv|signal 11\b|sigfpe|sigill|double free")
_EXIT = re.compile(
    r"(?i)(?:exit ?code|return code|exit status)\W{0,4}(?<!-)[1-9]|TASK FAILURE|: Aborted"
)
_SELF_CHECK = re.compile(
    r"(?i)assert|\(\): (?:invalid|corrupt)|corrupted|smashing|sanitizer|\bxid\b"
)
_BROKEN_GPU = re.compile(r"(?i)\becc|\bxid\b|off the bus|nvlink|hw exception|gpu hang|is lost")


def is_bug(hit: Hit) -> bool:
    """An exception that only a mistake in a program raises."""
    return hit.cause is Cause.USER_CODE and bool(_BUG.search(hit.text)) and not _relays_exit(hit)


def is_probe(hit: Hit) -> bool:
    """An exception that programs catch as a matter of course, to try another way."""
    return _PROBE.search(hit.text) is not None


def is_about_peers(hit: Hit) -> bool:
    about_peers = _ABOUT_PEERS.search(hit.text, hit.span[0]) is not None
    return _relays_exit(hit) or (about_peers and not is_bug(hit))


def _relays_exit(hit: Hit) -> bool:
    """A wrapper says that its command failed, which tells nothing of why."""
    found = _RELAYED_EXIT.search(hit.text, hit.span[0])
    return found is not None and hit.text[found.start() - 1] not in "'\"_."


def is_own(hit: Hit) -> bool:
    """An exception or crash of this very process, not an abort or an account of another's."""
    if _FAULT.search(hit.text):
        return True
    return is_bug(hit) or (EXCEPTION.search(hit.text) is not None and not is_about_peers(hit))


def is_crash(hit: Hit) -> bool:
    return _FAULT.search(hit.text) is not None


def is_vague(hit: Hit) -> bool:
    """A catch-all that blames the job without saying what it did wrong."""
    if hit.role not in (Role.GENERAL, Role.SYMPTOM) or hit.cause.action is not Action.STOP:
        return False
    catch_all = hit.cause is Cause.USER_CODE or hit.rule.priority < 0
    return catch_all and not (is_bug(hit) or is_crash(hit) or _SELF_CHECK.search(hit.text))


def is_header(hit: Hit) -> bool:
    """A line that only announces the exception to come."""
    return (
        hit.role is not Role.CAUSE
        and _HEADER.search(hit.text) is not None
        and hit.cause is Cause.USER_CODE
    )


def is_from_launcher(hit: Hit) -> bool:
    return hit.rule.id.startswith(("slurm.", "lsf."))


def is_task_exit(hit: Hit) -> bool:
    """A launcher says that a process failed by itself, not that it was told to stop."""
    return hit.role is Role.SYMPTOM and _EXIT.search(hit.text) is not None


def is_fatal(hit: Hit) -> bool:
    return hit.severity is Severity.FATAL


def is_grave(hit: Hit) -> bool:
    """An error that programs rarely survive."""
    if hit.role not in ERRORS or hit.severity is Severity.MILD:
        return False
    return is_fatal(hit) or hit.cause in DEEP or hit.role is Role.GENERAL


def is_broken_gpu(hit: Hit) -> bool:
    """A fault that no program can bring about, unlike a failed kernel launch."""
    return hit.cause is Cause.GPU_HARDWARE and _BROKEN_GPU.search(hit.text) is not None

"""A name for a fault that is the same on another rank, node or day."""

import hashlib
import re
from collections.abc import Iterable

from finishd.model.verdict import Action
from finishd.triage.rules.rule import Role
from finishd.triage.scan.hit import Hit
from finishd.triage.scan.prefixes import speaker_of, without_prefix

_VARYING = re.compile(
    r"\S*[/\d]\S*|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\b"
    r"|\b(?:[KMGT]i?B|bytes)\b"
)
_WORD_START = re.compile(r"[\w.]{0,80}$")


def of_hit(hit: Hit) -> str:
    """The rule names a fault of the cluster. A job's own fault is also told by its message."""
    if hit.cause.action is Action.RESTART or hit.role not in (Role.CAUSE, Role.GENERAL, Role.HINT):
        return _digest([hit.rule.id])
    start = hit.span[0] + len(hit.text[hit.span[0] :]) - len(hit.text[hit.span[0] :].lstrip(":] "))
    word = _WORD_START.search(hit.text, max(start - 80, 0), start)
    message = hit.text[word.start() if word else start :]
    if hit.node:
        message = message.replace(hit.node, "")
    return _digest([hit.rule.id, _essence(message)[:120]])


def of_lines(lines: Iterable[str]) -> str:
    """For an unexplained failure. Ranks print in any order, and more than once."""
    return _digest(sorted({_essence(line) for line in lines}))


def _essence(line: str) -> str:
    if host := speaker_of(line).host:
        line = line.replace(host, "")
    return " ".join(_VARYING.sub("", without_prefix(line)[:500]).split())


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:16]

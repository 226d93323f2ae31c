"""What a silent job's last output shows: a fatal error, or else where its progress stopped."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from finishd.errors import InputError
from finishd.model.masking import mask_secrets
from finishd.model.verdict import Action, Cause, DecidedBy, Evidence, Verdict
from finishd.triage.logs import Limits, Log, Scanner, SchedulerView, analyze
from finishd.triage.scan.chunks import Chunk
from finishd.triage.scan.stream import LogStream
from finishd.triage.timeline.live import EndKind, find_end_lines
from finishd.triage.verdict import fingerprint

_MOST_BYTES = 2**21
_COUNTING_S = 4
_EVIDENCE_CHARS = 400


class Stretch(NamedTuple):
    """The part of a log from the job's last step on, and perhaps a little more."""

    file: BinaryIO
    name: str
    start: int


def examine(
    scanner: Scanner,
    stretches: Sequence[Stretch],
    last_step: tuple[str, str] | None,
    nodes: tuple[str, ...],
) -> Verdict:
    """It names a rule only for a fatal error. `last_step` is a file's name and a line's text."""
    evidence: list[Evidence] = []
    fatal = []
    for file, name, start in stretches:
        size = os.fstat(file.fileno()).st_size
        start = max(start, size - _MOST_BYTES)
        if not (data := os.pread(file.fileno(), _MOST_BYTES, start)):
            continue
        first_line = _line_at(Log(file, name, start, size))
        quotes = list(_quotes(Chunk(data, first_line), name, last_step))
        is_step = len(quotes) > 1
        evidence = quotes + evidence if is_step else evidence + quotes
        passed = quotes[0].line - first_line if is_step else -1
        if any(
            line.kind is EndKind.FATAL and data.count(b"\n", 0, line.offset) >= passed
            for line in find_end_lines(scanner, data)
        ):
            fatal.append(Log(file, name, start, start + len(data), first_line))
    return (fatal and _failure(scanner, fatal, nodes)) or _hang(evidence)


def _failure(scanner: Scanner, logs: list[Log], nodes: tuple[str, ...]) -> Verdict | None:
    try:
        analysis = analyze(scanner, logs, SchedulerView(nodes=nodes), Limits(), one_cycle=True)
    except InputError:
        return None
    sure = analysis.cycles[-1].failed and analysis.verdict.rule and not analysis.is_guess
    return analysis.verdict if sure else None


def _hang(evidence: Sequence[Evidence]) -> Verdict:
    return Verdict(
        action=Action.RESTART,
        cause=Cause.HANG,
        summary="The job hung.",
        advice="Run it again. If it hangs at the same step, look for ranks that wait for others.",
        decided_by=DecidedBy.RULE,
        evidence=tuple(dict.fromkeys(evidence))[:4],
        fingerprint=fingerprint.of_lines([Cause.HANG]),
    )


def _line_at(log: Log) -> int:
    """The number of its first line."""
    if not log.start:
        return 1
    try:
        first = next(iter(LogStream(log, None, time.monotonic() + _COUNTING_S)), None)
    except InputError:
        return 1
    return first.line_at(0) if first else 1


def _quotes(chunk: Chunk, name: str, last_step: tuple[str, str] | None) -> Iterator[Evidence]:
    """The last step if it is here, and the last line."""
    places = [len(chunk.data.rstrip()) - 1]
    if last_step and last_step[0] == name:
        places.insert(0, chunk.data.rfind(last_step[1].encode("ascii", "replace")))
    for place in (each for each in places if each >= 0):
        text = mask_secrets(chunk.text(*chunk.bounds(place)))[:_EVIDENCE_CHARS]
        yield Evidence(line=chunk.line_at(place), text=text, file=name)

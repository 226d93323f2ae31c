"""Find the dumps that one attempt wrote, and add what they say to the verdict of its hang."""

import contextlib
import glob
import math
import os
import pwd
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from finishd.files.access import Opener, known_account
from finishd.model.collectives import ADVICE, Collectives, Finding
from finishd.model.verdict import Action, Cause, Verdict
from finishd.triage.collectives.analysis import Analysis, analyze, of_earlier_runs
from finishd.triage.collectives.series import Series, read_trace, series_in
from finishd.triage.collectives.trace import Trace
from finishd.triage.verdict import fingerprint
from finishd.triage.verdict.ranks import short
from finishd_parsers.flight.dump import MAX_RANKS, DumpError

_PREFIX = re.compile(
    rb"TORCH_(?:FR_DUMP|NCCL_DEBUG_INFO)_TEMP_FILE['\"]?[=:] ?['\"]?([^\s'\",\0]{1,1000})"
    rb"|debug info to (/[^\s'\",\0]{0,1000}?)\d{1,6}\b(?![/\w-])"
)
_DUMPING = re.compile(rb"dump (?:the )?debug info|Flight Recorder trace")
_USUAL_PREFIXES = (".cache/torch/comm_lib_trace_rank_", ".cache/torch/nccl_trace_rank_")
_NCCL_RANK = re.compile(
    rb"([\w.-]{1,253}):\d+:\d+ \[\d+\] NCCL INFO (?:\w+ )?comm \w+ rank (\d{1,6}) nranks (\d{1,6})"
)
_END_BYTES = 2**19
_MOST_PREFIXES = 8
_MOST_RANKS = 64
_CLOCKS_APART_S = 60
_READING_S = 10


class Attempt(NamedTuple):
    """Times are epoch seconds."""

    owner: str | int | None
    logs: Mapping[str, BinaryIO]
    nodes: Sequence[str]
    started_at: float
    stuck_since: float
    """No dump from before this time tells of the hang."""
    written_by: float = math.inf


class Dumps(NamedTuple):
    pattern: str
    files: Series
    written_at: float


def prefixes_of(attempt: Attempt) -> tuple[str, ...]:
    """How the paths of its dumps may begin, as its logs say."""
    return tuple(dict.fromkeys(_prefixes(attempt)))[-_MOST_PREFIXES:]


def find_dumps(opener: Opener, attempt: Attempt, prefixes: Sequence[str]) -> Dumps | None:
    """The newest series that the attempt's owner wrote while it was stuck."""
    found = []
    for prefix in prefixes:
        paths = opener.matching(f"{glob.escape(prefix)}[0-9]*", attempt.owner, MAX_RANKS)
        times = dict(_written(opener, paths, attempt))
        for pattern, files in series_in(times).items():
            found.append(Dumps(pattern, files, max(map(times.__getitem__, files.values()))))
    return max(found, key=lambda each: each.written_at, default=None)


def with_dumps(verdict: Verdict, opener: Opener, attempt: Attempt, dumps: Dumps) -> Verdict:
    """`verdict` is that of a hang. It stays as it is unless the dumps blame ranks."""
    try:
        traces = _traces(opener, attempt, dumps.files)
    except TimeoutError:
        advice = f"{verdict.advice} `finishd report collectives` can read {dumps.pattern}."
        return replace(verdict, advice=advice)
    if not traces or not (said := analyze(traces, hung=True)).ranks:
        return verdict
    blamed = Collectives(finding=said.finding, ranks=said.ranks[:_MOST_RANKS], dumps=dumps.pattern)
    verdict = replace(verdict, collectives=blamed, rank=said.ranks[0], advice=ADVICE[said.finding])
    if said.finding is Finding.MISSING:
        summary = f"The job hung. {said.summary}"
        return replace(verdict, summary=summary, suspect_nodes=_nodes(said, attempt))
    return replace(
        verdict,
        action=Action.STOP,
        cause=Cause.USER_CODE,
        summary=f"The job's ranks made collective calls that do not match. {said.summary}",
        suspect_nodes=(),
        fingerprint=fingerprint.of_lines([Finding.MISMATCH]),
    )


def _ends(log: BinaryIO) -> bytes:
    size = os.fstat(log.fileno()).st_size
    last = os.pread(log.fileno(), _END_BYTES, max(_END_BYTES, size - _END_BYTES))
    return os.pread(log.fileno(), _END_BYTES, 0) + last


def _prefixes(attempt: Attempt) -> Iterator[str]:
    """All of a user's jobs share PyTorch's own, so those count only if the log tells of a dump."""
    account = known_account(attempt.owner)
    for name, log in attempt.logs.items():
        text = _ends(log)
        if account and _DUMPING.search(text):
            home = pwd.getpwuid(account.uid).pw_dir
            yield from (f"{home}/{each}" for each in _USUAL_PREFIXES)
        for said in _PREFIX.finditer(text):
            prefix = os.fsdecode(said[1] or said[2])
            yield prefix if prefix.startswith("/") else f"{PurePosixPath(name).parent}/{prefix}"


def _written(opener: Opener, paths: list[str], attempt: Attempt) -> Iterator[tuple[str, float]]:
    account = known_account(attempt.owner)
    for path in paths:
        with contextlib.suppress(OSError), opener.open(path, attempt.owner) as file:
            status = os.fstat(file.fileno())
            in_time = attempt.stuck_since <= status.st_mtime <= attempt.written_by
            if in_time and account and status.st_uid == account.uid:
                yield path, status.st_mtime


def _traces(opener: Opener, attempt: Attempt, files: Series) -> dict[int, Trace]:
    """Empty if one is unreadable or of a job that began earlier, whose rank would seem dead."""
    deadline, traces = time.monotonic() + _READING_S, {}
    for rank, path in files.items():
        if time.monotonic() > deadline:
            raise TimeoutError
        try:
            with opener.open(path, attempt.owner) as file:
                traces[rank] = read_trace(file)
        except (OSError, DumpError):
            return {}
        if (traces[rank].first_call_at or math.inf) < attempt.started_at - _CLOCKS_APART_S:
            return {}
    return {rank: traces[rank] for rank in traces.keys() - of_earlier_runs(traces)}


def _nodes(said: Analysis, attempt: Attempt) -> tuple[str, ...]:
    """As NCCL's lines say, or else as launchers place ranks: in even blocks, node after node."""
    nodes = list(dict.fromkeys(attempt.nodes))
    known = {short(node): node for node in nodes}
    told = {
        int(rank): known.get(short(host.decode()))
        for log in attempt.logs.values()
        for host, rank, ranks in _NCCL_RANK.findall(_ends(log))
        if int(ranks) == said.world_size
    }
    even = bool(nodes) and said.world_size % len(nodes) == 0
    placed = (
        told.get(rank) or (even and nodes[rank * len(nodes) // said.world_size])
        for rank in said.ranks[:_MOST_RANKS]
    )
    return tuple(dict.fromkeys(node for node in placed if isinstance(node, str)))

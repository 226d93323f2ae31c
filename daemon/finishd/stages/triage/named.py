"""The files that a job names itself: more logs, checkpoints and flight-recorder dumps."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from finishd.files.access import Opener
from finishd.model.verdict import Cause, Progress, Verdict
from finishd.stages.triage.wire import Request
from finishd.triage.collectives.attempt import Attempt, find_dumps, prefixes_of, with_dumps
from finishd.triage.logs import Log

_MOST_MATCHES = 2000
_MOST_LOGS = 16


def more_logs(opener: Opener, request: Request) -> list[str]:
    """The last that the attempt wrote to. One that a later attempt changed is left out."""
    since = request.written_since or 0
    found = [each for each in _changed(opener, request.log_globs, request) if each[0] >= since]
    return [path for _, path in sorted(found)[-_MOST_LOGS:]]


def with_checkpoints(verdict: Verdict, opener: Opener, request: Request) -> Verdict:
    times = [at for at, _ in _changed(opener, request.checkpoint_globs, request)]
    if not times or verdict.cause is Cause.COMPLETED:
        return verdict
    if request.started_at and max(times) >= request.started_at.timestamp():
        saved_at = datetime.fromtimestamp(int(max(times)), UTC)
        progress = replace(verdict.progress or Progress(), checkpoint_saved_at=saved_at)
        verdict = replace(verdict, progress=progress)
    return replace(verdict, resumable=True)


def with_own_dumps(
    verdict: Verdict, opener: Opener, request: Request, logs: Iterable[Log]
) -> Verdict:
    if verdict.cause is not Cause.HANG or request.started_at is None:
        return verdict
    started_at = request.started_at.timestamp()
    files = {log.name: log.file for log in logs if log.name}
    attempt = Attempt(
        request.owner, files, request.nodes, started_at, started_at, request.written_by or math.inf
    )
    dumps = find_dumps(opener, attempt, prefixes_of(attempt))
    return with_dumps(verdict, opener, attempt, dumps) if dumps else verdict


def _changed(opener: Opener, globs: Iterable[str], request: Request) -> Iterator[tuple[float, str]]:
    """When each file was last changed, of those that the job's owner may read."""
    for pattern in globs:
        for path in opener.matching(pattern, request.owner, _MOST_MATCHES):
            with contextlib.suppress(OSError), opener.open(path, request.owner) as file:
                changed_at = os.fstat(file.fileno()).st_mtime
                if changed_at <= (request.written_by or math.inf):
                    yield changed_at, path

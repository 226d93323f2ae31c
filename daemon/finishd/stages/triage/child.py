"""A reader process: it opens logs as their owners, and puts them to the rules."""

import contextlib
import hashlib
import io
import os
from typing import BinaryIO

from msgspec.structs import replace

from finishd.errors import InputError
from finishd.files.access import Opener, known_account
from finishd.files.child import serve
from finishd.files.kernel import created_at
from finishd.model.verdict import Verdict
from finishd.stages.triage.named import more_logs, with_checkpoints, with_own_dumps
from finishd.stages.triage.wire import Request, Setup
from finishd.triage.combine import OVERWRITTEN, READ_AS_OWNER, Reading, ReadTo
from finishd.triage.logs import Limits, Log, Scanner, SchedulerView, analyze
from finishd.triage.rules.rule import Role

_DIGEST_BYTES = 4096


class LogReader:
    def __init__(self, setup: Setup, opener: Opener | None = None) -> None:
        self._scanner = Scanner(setup.rules)
        self._specific = {rule.id for rule in setup.rules if rule.role is Role.CAUSE}
        self._opener = opener or setup.access.opener()
        self._limits = Limits(max_bytes=setup.max_log_bytes)

    def read(self, request: Request) -> Reading:
        try:
            reading = self._read_logs(request)
        except InputError as error:
            reading = Reading(problem=str(error)[:600])
        if request.reason:
            return replace(reading, reason_verdict=self._verdict_of_reason(request.reason))
        return reading

    def _read_logs(self, request: Request) -> Reading:
        unread = Reading()
        logs: dict[tuple[int, int], Log] = {}
        ends: list[ReadTo] = []
        with contextlib.ExitStack() as opened:
            for path in (*request.files, *more_logs(self._opener, request)):
                try:
                    file = opened.enter_context(self._opener.open(path, request.owner))
                    status = os.fstat(file.fileno())
                    digest = _digest(file, status.st_size)
                except PermissionError:
                    unread = self._refused(path, request.owner)
                except OSError as error:
                    unread = Reading.unread(path, error.strerror or str(error))
                else:
                    before = next((each for each in request.before if each.path == path), None)
                    read_to = ReadTo(path, status.st_size, status.st_mtime, digest)
                    too_old = status.st_mtime < (request.written_since or status.st_mtime)
                    if too_old or before == read_to:
                        unread = Reading.unread(path, "it is older than this attempt")
                        continue
                    ends.append(read_to)
                    start = _appended_at(file, before, read_to) or request.start_offset
                    log = Log(file, path, start, request.end_offset)
                    logs.setdefault((status.st_dev, status.st_ino), log)
            if not logs:
                unmatched = Reading(problem="no file that it wrote matches its finishd:log=")
                return unmatched if request.log_globs and not unread.problem else unread
            if any(_is_overwritten(log, request) for log in logs.values()):
                return Reading(problem=OVERWRITTEN)
            known = SchedulerView(
                failed=request.failed,
                slurm_id=request.slurm_id,
                started_at=request.started_at,
                elapsed_s=request.elapsed_s,
                timed_out_at=request.timed_out_at,
                nodes=request.nodes,
            )
            analysis = analyze(self._scanner, list(logs.values()), known, self._limits)
            # The next attempt may have begun while we read.
            if any(_is_overwritten(log, request) for log in logs.values()):
                return Reading(problem=OVERWRITTEN)
            verdict = with_own_dumps(analysis.verdict, self._opener, request, logs.values())
        excerpt = analysis.excerpt if request.wants_excerpt else ()
        return replace(
            unread,
            verdict=with_checkpoints(verdict, self._opener, request),
            guessed=analysis.is_guess,
            without_gpu=analysis.cycles[-1].without_gpu,
            excerpt=excerpt,
            read_to=tuple(ends),
        )

    def _refused(self, path: str, owner: str | int | None) -> Reading:
        account = known_account(owner)
        if account and account.uid:
            if self._opener.privileged or account.uid == os.geteuid():
                return Reading.unread(path, f"Permission denied to {account.name}")
            return replace(
                Reading.unread(
                    path, f"Permission denied to {account.name} or to finishd's own account"
                ),
                remedy=f"Give the log to `finishd analyze`. An administrator can {READ_AS_OWNER}.",
                closed_to_us=True,
            )
        if account:
            whose = "the job is root's"
        elif owner is None:
            whose = "the job's owner is not known"
        else:
            whose = f"this host does not know the user {str(owner)[:100]}"
        return replace(
            Reading.unread(path, f"{whose}, so finishd opens only what every user may read"),
            remedy="Give the log to `finishd analyze`, which reads with your own rights. For"
            " verdicts, let every user read such logs and enter the folders above them"
            + ("." if account else ", or run finishd on a host that knows their owners."),
        )

    def _verdict_of_reason(self, reason: str) -> Verdict | None:
        """A catch-all for programs' errors says nothing about the scheduler's."""
        log = Log(io.BytesIO(reason.encode(errors="replace")), "HoldReason")
        verdict = analyze(self._scanner, [log], SchedulerView(failed=True), one_cycle=True).verdict
        return verdict if verdict.rule in self._specific else None


def _digest(file: BinaryIO, size: int) -> bytes:
    part = min(size, _DIGEST_BYTES)
    ends = (os.pread(file.fileno(), part, offset) for offset in (0, size - part))
    return hashlib.blake2b(b"".join(ends), digest_size=16).digest()


def _appended_at(file: BinaryIO, before: ReadTo | None, now: ReadTo) -> int | None:
    """Where the attempt's own output begins, unless it wrote the file anew."""
    with contextlib.suppress(OSError):
        if before and now.size > before.size and _digest(file, before.size) == before.digest:
            return before.size
    return None


def _is_overwritten(log: Log, request: Request) -> bool:
    status = os.fstat(log.file.fileno())
    if status.st_size < (request.end_offset or 0):
        return True
    if request.written_by is None or status.st_mtime <= request.written_by:
        return False
    # An attempt truncates or appends to the file that is there. One made later is a copy.
    born_at = created_at(log.file.fileno())
    return born_at is None or born_at <= request.written_by


if __name__ == "__main__":
    serve(Setup, Request, lambda setup: LogReader(setup).read)

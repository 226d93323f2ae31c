"""What to read for an attempt, and what the scheduler's record tells the reader."""

import time
from datetime import tzinfo

from msgspec.structs import replace

from finishd.model.ending import Ending
from finishd.model.fact import Fact
from finishd.model.live import LiveJob, Phase
from finishd.model.verdict import Cause
from finishd.policy.moved import is_namesake
from finishd.schedulers.base import Control
from finishd.schedulers.jobs import absolute_globs, same_owner
from finishd.stages.triage.wire import Request
from finishd.triage.combine import OVERWRITTEN, Reading

# Output may follow a job's end by KillWait, an epilog, a slow flush and a file server's clock.
# That is less than the 120 s which, by default, Slurm lets pass before a job's next attempt.
_LAST_WORDS_S = 100
_ANY_TIME_ZONE_S = 86400
"""Until the scheduler has confirmed a record's times, its zone may be set wrong."""


def request_for(control: Control, ending: Ending, live: LiveJob | None) -> Request | Reading:
    """What to read, or why there is nothing."""
    ended_at = ending.ended_at.timestamp()
    if live is None:
        written_by = ended_at + _LAST_WORDS_S
    elif control.same_attempt(ending, live) and live.phase is not Phase.RUNNING:
        written_by = time.time() + _LAST_WORDS_S
    elif live.started_at is not None and live.started_at >= ending.ended_at:
        return Reading(problem=OVERWRITTEN)
    elif live.phase is Phase.RUNNING:
        written_by = ended_at + _LAST_WORDS_S
    else:
        # The next attempt may start at any moment.
        written_by = time.time()
    files = tuple(map(str, control.output_files(ending, live)))
    if live is None and isinstance(followed := ending.details.get("output_file"), str):
        files = (followed,)
    elif live is None:
        files = control.search_output(ending) or files
    folder = (live and live.workdir) or ending.workdir
    logs, checkpoints = (
        absolute_globs(globs, ending.job_id, folder)
        for globs in ((live.log_globs, live.checkpoint_globs) if live else ((), ()))
    )
    if not (files or logs) and _discards_output(ending, live):
        return Reading(
            problem="its output goes to /dev/null",
            remedy="Send the job's output to a file, so that a failure can be explained.",
        )
    if not (files or logs):
        return Reading(problem="the scheduler does not say where its log is")
    slack_s = _LAST_WORDS_S if live else _ANY_TIME_ZONE_S
    since = ending.started_at.timestamp() - slack_s if ending.started_at else None
    owner = live.user if live else ending.user
    return Request(
        files=files,
        log_globs=logs,
        checkpoint_globs=checkpoints,
        owner=owner,
        written_since=since,
        written_by=written_by,
    )


def request_for_output(ending: Ending) -> Request | Reading:
    """An ending that was seen in the job's output names its own file, owner and bytes."""
    details = ending.details
    file, uid = details.get("output_file"), details.get("uid")
    start, end = details.get("start_offset"), details.get("end_offset")
    if not isinstance(file, str):
        return Reading(problem="its record does not say where its log is")
    return Request(
        files=(file,),
        owner=uid if isinstance(uid, int) else None,
        start_offset=start if isinstance(start, int) and start > 0 else 0,
        end_offset=end if isinstance(end, int) and end >= 0 else None,
    )


def _discards_output(ending: Ending, live: LiveJob | None) -> bool:
    recorded = map(ending.details.get, ("stdout", "out", "out_file"))
    return "/dev/null" in (live and live.stdout, *recorded)


def with_record(request: Request, ending: Ending, fact: Fact, zone: tzinfo) -> Request:
    started_at = None if ending.from_output else ending.started_at
    return replace(
        request,
        slurm_id=_slurm_id(ending),
        reason=fact.reason,
        failed=None if ending.from_output else fact.cause is not Cause.COMPLETED,
        started_at=started_at and started_at.astimezone(zone),
        elapsed_s=None if ending.from_output else ending.elapsed_s,
        timed_out_at=ending.ended_at.astimezone(zone) if fact.cause is Cause.TIME_LIMIT else None,
        nodes=ending.nodes,
    )


def _slurm_id(ending: Ending) -> int | None:
    """The number in Slurm's own lines. Each component of a heterogeneous job has another."""
    number = ending.details.get("raw_job_id")
    alone = not (ending.from_output or ending.details.get("het_job_id"))
    return number if alone and isinstance(number, int) and str(number) != ending.array_id else None


def is_same_job(ending: Ending, live: LiveJob) -> bool:
    """Job ids come round again."""
    return same_owner(ending, live) and not is_namesake(ending, live)

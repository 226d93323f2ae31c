"""Endings made from a job's output."""

import os
import re
from datetime import UTC, datetime, tzinfo
from pathlib import PurePath

import msgspec

from finishd.files.names import path_text, user_of
from finishd.model.ending import Ending, Scheduler, State, make_attempt_id
from finishd.model.verdict import Cause
from finishd.schedulers.slurm.identity import array_id_of, slurm_attempt_id

_DEFAULT_NAME = re.compile(r"slurm-(\d+(?:_\d+)?)\.\w+")
_NUMBER = re.compile(r"([1-9][0-9]{0,9})(_[0-9]{1,7})?(?![0-9])")
_NOT_AN_ID = re.compile(r"20\d\d-?[01]\d-?[0-3]\d(?:[T_-][\d:-]{4,8}\b)?|_cycle\d+")
_STATES = {
    Cause.COMPLETED: State.COMPLETED,
    Cause.CANCELLED: State.CANCELLED,
    Cause.TIME_LIMIT: State.TIMEOUT,
    Cause.PREEMPTED: State.PREEMPTED,
    Cause.REQUEUED: State.REQUEUED,
}


class Stretch(msgspec.Struct, frozen=True, kw_only=True):
    """The bytes of one attempt or cycle that is over."""

    key: str
    """Tells it from the job's others, if Slurm cannot."""
    start: int
    end: int
    ended_at: float
    cycle: int | None = None
    """Set if a new cycle ended it, so that the job itself goes on."""
    submitted_at: datetime | None = None
    job_id: str | None = None
    """Set if Slurm has said whose file it is."""
    dated: bool = False
    """Whether the log says when it ended. Else that is the file's time, which a copy changes."""
    state: State | None = None
    """What its last bytes show."""


def is_a_copy(uid: object) -> bool:
    """Whether a job's log that belongs to this other account was put there by an administrator."""
    return uid in (0, os.geteuid())


def job_id_of(path: str) -> str:
    """A guess: the id in `slurm-%j.out` or `slurm-%A_%a.out`, else the longest number."""
    name = PurePath(path_text(path))
    if default := _DEFAULT_NAME.fullmatch(name.name):
        return default[1]
    for text in (_NOT_AN_ID.sub("", part) for part in (name.name, name.parent.name)):
        runs = [run.start() for run in re.finditer(r"\d+", text)]
        if numbers := [found for at in runs if (found := _NUMBER.match(text, at))]:
            return max(reversed(numbers), key=lambda found: len(found[1]))[0]
    return name.stem


def state_of(cause: Cause, *, node_lost: bool, oom_kill: bool) -> State:
    """The flags say what Slurm itself wrote. A job that only complains of these has `FAILED`."""
    if cause in _STATES:
        return _STATES[cause]
    if node_lost:
        return State.NODE_FAIL
    return State.OUT_OF_MEMORY if oom_kill else State.FAILED


def ending_in_output(
    path: str, uid: int, stretch: Stretch, state: State, cluster: str, zone: tzinfo
) -> Ending:
    job_id = stretch.job_id or job_id_of(path)
    if stretch.submitted_at:
        attempt_id = slurm_attempt_id(cluster, job_id, stretch.submitted_at.astimezone(zone))
    else:
        attempt_id = make_attempt_id(Scheduler.SLURM, cluster, job_id, stretch.key)
    return Ending(
        attempt_id=attempt_id,
        scheduler=Scheduler.SLURM,
        cluster=cluster,
        job_id=job_id,
        array_id=array_id_of(job_id),
        user=user_of(uid),
        state=state,
        submitted_at=stretch.submitted_at,
        ended_at=datetime.fromtimestamp(int(stretch.ended_at), UTC),
        details={
            "seen_in": "output",
            "output_file": path_text(path),
            "uid": uid,
            "start_offset": stretch.start,
            "end_offset": stretch.end,
            "cycle": stretch.cycle,
            "dated_by_log": stretch.dated,
            "job_id_guessed": not stretch.job_id
            and not _DEFAULT_NAME.fullmatch(PurePath(path).name),
        },
    )

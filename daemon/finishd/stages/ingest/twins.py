"""A Slurm job that is seen in its own output, in jobcomp or in sacct is reported once.

The first to come wins. Equal ids are not enough: the output alone does not tell when the job was
submitted, and jobcomp names no cluster where there is no accounting. Nor is the job id enough,
which comes round again: the cluster, the owner and the time must fit too.
"""

import os
from collections.abc import Iterable
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from finishd.model.ending import DEFAULT_CLUSTER, Ending, Scheduler, make_attempt_id
from finishd.model.message import FinishedMessage
from finishd.schedulers.slurm.output import is_a_copy
from finishd.store import messages, positions
from finishd.store.database import Store
from finishd.store.notes import StoredNotes

_SLACK = timedelta(minutes=10)
"""For a file server's clock, and for what a job writes while it is being ended."""


class _Twin(msgspec.Struct):
    """The ids of an ending that was reported from the output and then found in the records."""

    reported_as: str | None = None
    recorded_as: str | None = None


_TWINS = msgspec.json.Decoder(list[_Twin])


def admit_from_output(store: Store, ending: Ending) -> Ending | None:
    """An ending found through a job's output, if it is news. Then its twin will not be."""
    known = _known(store, ending.job_id)
    is_cycle = ending.details.get("cycle") is not None
    if not is_cycle and any(_covers(earlier, ending) for earlier in known):
        return None
    if any(_is_namesake(earlier, ending) for earlier in known):
        mark = f"{ending.attempt_id} {ending.details['output_file']}"
        attempt_id = make_attempt_id(Scheduler.SLURM, ending.cluster, ending.job_id, mark)
        ending = replace(ending, attempt_id=attempt_id)
    notes = positions.reported_from_output(store)
    notes[ending.job_id] = notes.get(ending.job_id) or b"[]"
    return ending


def without_twins(store: Store, endings: Iterable[Ending]) -> list[Ending]:
    """The scheduler's endings, less those that a job's output has already reported."""
    notes = positions.reported_from_output(store)
    if notes.empty():
        return list(endings)
    return [ending for ending in endings if not _claim_twin(store, notes, ending)]


def known_by_another_id(store: Store, ending: Ending) -> bool:
    """Whether jobcomp has reported this ending of sacct's.

    Its id differs for a record cut before its submit time, and for a resized job.
    """
    raw_job_id = ending.details["raw_job_id"]
    return ending.started_at is not None and any(
        other.details.get("raw_job_id") == raw_job_id
        and (other.cluster == ending.cluster or other.details.get("record_cut"))
        and (other.started_at == ending.started_at or _end_of_one_resized(other, ending))
        for job_id in {ending.job_id, str(raw_job_id)}
        for other in _known(store, job_id)
    )


def _end_of_one_resized(one: Ending, other: Ending) -> bool:
    """Each source may have seen other stretches of a resized job, and so give it another start."""
    resized = one.details.get("resized") or other.details.get("resized")
    return bool(resized) and (
        one.submitted_at == other.submitted_at or one.ended_at == other.ended_at
    )


def _claim_twin(store: Store, notes: StoredNotes, record: Ending) -> bool:
    if record.scheduler is not Scheduler.SLURM or (noted := notes.get(record.job_id)) is None:
        return False
    twins = _TWINS.decode(noted)
    if any(twin.recorded_as == record.attempt_id for twin in twins):
        return True
    claimed = {twin.reported_as for twin in twins}
    for seen in _known(store, record.job_id):
        from_file = "output_file" in seen.details and seen.details.get("cycle") is None
        if from_file and seen.attempt_id not in claimed and _same_attempt(record, seen):
            twins.append(_Twin(seen.attempt_id, record.attempt_id))
            notes[record.job_id] = msgspec.json.encode(twins)
            return True
    return False


def _known(store: Store, job_id: str) -> list[Ending]:
    return [
        message.data
        for message in messages.about_job(store, job_id)
        if isinstance(message, FinishedMessage) and message.data.scheduler is Scheduler.SLURM
    ]


def _covers(earlier: Ending, seen: Ending) -> bool:
    file, other = earlier.details.get("output_file"), seen.details["output_file"]
    if file is None or (earlier.submitted_at and seen.submitted_at):
        return _same_attempt(earlier, seen)
    # slurm-7.err has the attempts of slurm-7.out.
    return bool(file != other and _stem(file) == _stem(other) and earlier.user == seen.user)


def _same_attempt(record: Ending, seen: Ending) -> bool:
    if record.submitted_at and seen.submitted_at:
        clusters = {record.cluster, seen.cluster} - {DEFAULT_CLUSTER}
        same_job = len(clusters) < 2 and record.user in (None, seen.user)
        return same_job and record.submitted_at == seen.submitted_at
    uid = seen.details.get("uid")
    is_own = record.user in (None, seen.user) or record.details.get("uid") == uid
    is_copy = not is_own and is_a_copy(uid)
    begun_at = record.started_at or record.submitted_at or record.ended_at
    if not (is_own or is_copy) or seen.ended_at < begun_at - _SLACK:
        return False
    undated = is_copy and not seen.details.get("dated_by_log")
    return undated or seen.ended_at <= record.ended_at + _SLACK


def _is_namesake(earlier: Ending, seen: Ending) -> bool:
    """Without Slurm's word, two files with one job id and one first line make the same id."""
    files = earlier.details.get("output_file"), seen.details["output_file"]
    same_id = earlier.attempt_id == seen.attempt_id and seen.submitted_at is None
    return same_id and (_stem(files[0]) != _stem(files[1]) or earlier.user != seen.user)


def _stem(file: object) -> str:
    return os.path.splitext(str(file))[0]  # noqa: PTH122

"""Two jobs whose endings have one id: those of two schedds or unnamed clusters, or a forgery.

An id rests on what every record of an attempt says. The records often say more, and where that
differs, the later ending gets an id of its own.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from finishd.model.ending import Ending, Scheduler, State, make_attempt_id

_NUMBERED = 8
"""So many namesakes are told apart by comparing them. Any more get their id from their traits."""


class Traits(NamedTuple):
    """What two records of one attempt agree on, if both say it."""

    owner: str | int | None
    exit: tuple[int | None, int | None] | None
    submitted_s: int | None
    global_job_id: str | None

    def contradict(self, other: "Traits") -> bool:
        pairs = zip(self, other, strict=True)
        return any(a is not None and b is not None and a != b for a, b in pairs)


def traits_of(ending: Ending) -> Traits:
    code, signal, details = ending.exit_code, ending.signal, ending.details
    if ending.scheduler is Scheduler.SLURM:
        # jobcomp, sacct, squeue and a requeue's second record word a killed job differently.
        plain = code is not None and code < 128 and "seen_in" not in details
        plain = plain and ending.state in (State.COMPLETED, State.FAILED)
        return Traits(details.get("uid"), (code, None) if plain else None, None, None)
    status = None if code is None and signal is None else (code, signal)
    # The year and the pass of a repeated hour may be guesses, so only minute and second count.
    at = ending.submitted_at
    return Traits(
        ending.user,
        status,
        at.minute * 60 + at.second if at else None,
        details.get("global_job_id"),
    )


def set_apart(ending: Ending, holder: Callable[[str], Traits | None]) -> Ending:
    """The ending under the first of its ids that is free or is held by the same attempt."""
    traits, attempt_id = traits_of(ending), ending.attempt_id
    for mark in (*range(_NUMBERED), tuple(traits)):
        if (held := holder(attempt_id)) is None or not traits.contradict(held):
            break
        attempt_id = make_attempt_id(
            ending.scheduler, ending.cluster, ending.job_id, f"{ending.attempt_id} {mark}"
        )
    return ending if attempt_id == ending.attempt_id else replace(ending, attempt_id=attempt_id)

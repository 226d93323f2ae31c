"""Two jobs whose endings have one id: those of two schedds or unnamed clusters, or a forgery.

An id rests on what every record of an attempt says. The records often say more, and where that
differs, the later ending gets an id of its own.
"""

from collections.abc import Callable

from msgspec.structs import replace

from finishd.model.ending import Ending, make_attempt_id
from finishd.schedulers import SCHEDULERS
from finishd.schedulers.base import Traits

_NUMBERED = 8
"""So many namesakes are told apart by comparing them. Any more get their id from their traits."""


def traits_of(ending: Ending) -> Traits:
    return SCHEDULERS[ending.scheduler].traits(ending)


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

"""The one order of evidence. A hit's place in it depends on no other hit.

So dropping a line that is not the root never changes the root.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from finishd.model.verdict import Action, Cause
from finishd.triage.rules.rule import Role, Trait
from finishd.triage.scan.hit import CONTAGIOUS, DEEP, ERRORS, Hit
from finishd.triage.timeline.aftermath import FEW_LINES, MANY_LINES, STRETCH_LINES

# One step may still be printed after a fatal error: by another rank, or by a bar as it closes.
SURVIVED_STEPS = 2

_EXHAUSTED = (Cause.GPU_OOM, Cause.HOST_OOM, Cause.DISK_FULL)


class Band(IntEnum):
    """Within a band the last burst of errors counts, and within a burst the tier."""

    OWN = 0
    """What went wrong in the process that wrote the line."""
    SHARED = 1
    """What may as well follow from another process's death."""
    ECHO = 2
    """What the launcher and the other ranks say afterwards."""
    DOUBTFUL = 3
    """What the job seemed to survive."""


class Tier(NamedTuple):
    name: str
    band: Band
    holds: Callable[[Hit], bool]


def _stops(hit: Hit) -> bool:
    return hit.cause.action is Action.STOP


def _is(hit: Hit, *causes: Cause) -> bool:
    return hit.role is Role.CAUSE and hit.cause in causes


def _echo(hit: Hit, *causes: Cause) -> bool:
    return hit.role is Role.SYMPTOM and hit.cause in causes


def _is_specific(hit: Hit) -> bool:
    return hit.role is Role.CAUSE and _stops(hit)


def _is_fault(hit: Hit) -> bool:
    if hit.has(Trait.BUG) and hit.role in ERRORS:
        return True
    return _is(hit, Cause.FILESYSTEM) or (
        _is_specific(hit) and hit.is_fatal and hit.cause is not Cause.DATA
    )


def _left_first(hit: Hit) -> bool:
    if hit.is_mild or hit.role is Role.GENERAL:
        return not (hit.is_mild or hit.has(Trait.ABOUT_PEERS))
    return hit.cause is Cause.HANG or _stops(hit)


TIERS = (
    Tier("broken GPU", Band.OWN, lambda h: h.role in ERRORS and h.has(Trait.BROKEN_GPU)),
    Tier("memory or disk ran out", Band.OWN, lambda h: _is(h, *_EXHAUSTED)),
    Tier("underlying cause", Band.OWN, lambda h: h.role is Role.CAUSE and h.has(Trait.UNDERLYING)),
    Tier("bug, fatal error or storage", Band.OWN, _is_fault),
    Tier("failed GPU call", Band.OWN, lambda h: _is(h, Cause.GPU_HARDWARE)),
    Tier("fatal lack of data", Band.OWN, lambda h: _is_specific(h) and h.is_fatal),
    Tier("limit or preemption", Band.OWN, lambda h: _is(h, Cause.TIME_LIMIT, Cause.PREEMPTED)),
    Tier("specific complaint", Band.OWN, _is_specific),
    Tier(
        "error of a known kind",
        Band.OWN,
        lambda h: (
            h.role is Role.GENERAL
            and h.cause is not Cause.USER_CODE
            and (h.is_fatal or h.cause in DEEP or h.cause is not Cause.DATA)
        ),
    ),
    Tier("exception or crash", Band.OWN, lambda h: h.role is Role.GENERAL and h.has(Trait.OWN)),
    Tier("lost node", Band.SHARED, lambda h: _is(h, Cause.NODE_FAILURE)),
    Tier("service", Band.SHARED, lambda h: h.role is Role.CAUSE and h.cause not in CONTAGIOUS),
    Tier("network", Band.SHARED, lambda h: _is(h, Cause.NETWORK)),
    Tier("detected hang", Band.SHARED, lambda h: _is(h, Cause.HANG)),
    Tier("missing file", Band.SHARED, lambda h: h.role is Role.GENERAL and h.cause is Cause.DATA),
    Tier("memory or disk warning", Band.ECHO, lambda h: h.is_mild and _is(h, *_EXHAUSTED)),
    Tier("first to time out, abort or be killed", Band.ECHO, _left_first),
    Tier("silent node", Band.ECHO, lambda h: _echo(h, Cause.NODE_FAILURE) and not h.is_mild),
    Tier("other symptom", Band.ECHO, lambda h: h.role is Role.SYMPTOM and not h.is_mild),
    Tier("another's failure", Band.ECHO, lambda h: True),
)
_ECHOES = tuple(tier for tier in TIERS if tier.band is Band.ECHO)
_SURVIVED = Tier("seemed survived", Band.DOUBTFUL, lambda h: True)


def tier_of(hit: Hit) -> Tier:
    """`hit` is an error, or a symptom that names a cause."""
    if seems_survived(hit):
        return _SURVIVED
    # The bands before ECHO are for errors alone.
    tiers = TIERS if hit.role in ERRORS and not hit.is_mild else _ECHOES
    return next(tier for tier in tiers if tier.holds(hit))


def sort_key(hit: Hit, tier: Tier) -> tuple[int, int, int, int]:
    """The least is the root."""
    if tier is _SURVIVED:
        return tier.band, not hit.is_grave, hit.burst, hit.place
    return tier.band, hit.burst, TIERS.index(tier), hit.place


def seems_survived(hit: Hit) -> bool:
    if hit.calm >= MANY_LINES or (hit.steps >= SURVIVED_STEPS and not hit.left_others_running):
        return True
    if hit.is_mild:
        foretells = _is(hit, *_EXHAUSTED) and not hit.steps and hit.calm < STRETCH_LINES
        return hit.role is not Role.SYMPTOM and not foretells
    if hit.has(Trait.BROKEN_GPU):
        return False
    if hit.has(Trait.SETUP):
        return hit.calm > 0
    if hit.is_fatal or hit.cause in DEEP or hit.role is Role.SYMPTOM:
        return False
    return hit.calm >= (FEW_LINES if hit.has(Trait.EXCEPTION) else STRETCH_LINES)

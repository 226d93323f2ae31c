"""What a GPU's fault in the kernel's log means, and which failures it explains."""

import functools
from collections.abc import Sequence
from importlib import resources
from typing import Literal

import msgspec

from finishd.model.incident import Ended
from finishd.model.node import Grounds, KernelFault, short_name
from finishd.model.verdict import Action, Cause, DecidedBy, JobVerdict, RevisedVerdict, Revision
from finishd.policy.baseline import KINDS
from finishd.policy.node_faults import SKEW_S, Charge
from finishd.policy.suspects import may_blame
from finishd_parsers.syslog import GpuReport

LONGEST_DEATH_S = 2400
"""A job can hang on a dead GPU until its collectives time out, by default in up to 30 minutes."""

_DEATH_S = 120
_OFF_THE_BUS = 79
_SLOW = (Cause.UNKNOWN, Cause.HANG, Cause.NETWORK, Cause.GPU_HARDWARE, Cause.NODE_FAILURE)
_LIKE_A_GPU_FAULT = (
    *_SLOW,
    Cause.USER_CODE,
    Cause.NUMERICAL,
    Cause.CONFIGURATION,
    Cause.ENVIRONMENT,
)


class _Xids(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    weight: Literal["lasting", "passing"]
    meaning: str
    numbers: tuple[int, ...]
    only_if_fatal: bool = False
    only_with_remedies: tuple[int, ...] = ()


@functools.cache
def _catalogue() -> dict[int, _Xids]:
    text = resources.files(__package__).joinpath("xids.toml").read_bytes()
    groups = msgspec.toml.decode(text, type=dict[str, list[_Xids]])["xids"]
    return {number: group for group in groups for number in group.numbers}


def weigh(report: GpuReport, host: str, *, trusted: bool) -> KernelFault | None:
    """None if it says nothing against the node."""
    entry = _catalogue().get(_OFF_THE_BUS if report.xid is None else report.xid)
    if entry is None or (entry.only_if_fatal and not report.fatal):
        return None
    if entry.only_with_remedies and report.remedy not in entry.only_with_remedies:
        return None
    return KernelFault(
        host=short_name(host),
        at=report.at,
        xid=report.xid,
        gpu=report.gpu,
        lasting=entry.weight == "lasting",
        meaning=entry.meaning,
        trusted=trusted,
        text=report.text,
    )


def explains(fault: KernelFault, attempt: Ended, node: str) -> bool:
    """Whether the attempt ran on the node when the fault came, and died as it would of that."""
    if attempt.victim_of or attempt.cause not in _LIKE_A_GPU_FAULT or not may_blame(attempt, node):
        return False
    at, slowest_s = fault.at.timestamp(), LONGEST_DEATH_S if attempt.cause in _SLOW else _DEATH_S
    if attempt.started_at is None:
        slowest_s = _DEATH_S
    elif at < attempt.started_at - SKEW_S:
        return False
    return -SKEW_S <= attempt.ended_at - at <= slowest_s


def charge_of_fault(fault: KernelFault, node: str, ran: Sequence[Ended]) -> Charge:
    """The fault lasts, so those that began after it are its victims too."""
    at = fault.at.timestamp()
    failed = (each for each in ran if each.cause in KINDS["any"] and not each.victim_of)
    return Charge(
        node=node,
        grounds=Grounds.KERNEL,
        cause=Cause.GPU_HARDWARE,
        summary=_sentence(fault, node),
        began_at=at,
        mark=f"{at:.0f}",
        victims=[each for each in failed if each.ended_at >= at - SKEW_S and may_blame(each, node)],
    )


def revise(verdict: JobVerdict, fault: KernelFault, node: str) -> RevisedVerdict | None:
    """With no incident, so that the restart counts towards every cap: the line may be forged."""
    asks_for_a_restart = (
        verdict.action is Action.RESTART and verdict.decided_by is not DecidedBy.LLM
    )
    if asks_for_a_restart or verdict.ending.gpus == 0:
        return None
    return RevisedVerdict.revising(
        verdict,
        Revision(
            revision_id="kernel", previous_cause=verdict.cause, previous_summary=verdict.summary
        ),
        cause=Cause.GPU_HARDWARE,
        summary=f"The job failed after a fault of a GPU. {_sentence(fault, node)}",
        advice="Run the job again, on another node.",
        decided_by=DecidedBy.INCIDENT,
        suspect_nodes=(node,),
        repeats=None,
    )


def _sentence(fault: KernelFault, node: str) -> str:
    """With none of the line's own text."""
    what = "says that" if fault.xid is None else f"has Xid {fault.xid}:"
    return f"The kernel log of {node} {what} {fault.meaning}."

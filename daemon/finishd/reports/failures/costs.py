"""Add up a period: the hours lost, the commonest faults, and what restarts brought."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import datetime
from typing import Literal, TypeVar

import msgspec

from finishd.model.decision import DecisionKind, Outcome, Result
from finishd.model.incident import IncidentKind
from finishd.model.verdict import Cause
from finishd.reports.failures.nodes import SuspectNode, suspect_nodes
from finishd.reports.failures.period import Case, Origin, Period, origin_of, total

Key = TypeVar("Key", bound=Hashable)

# About what centres charge, so that a few GPU jobs do not set the order on a cluster of CPUs.
_CPU_HOURS_A_GPU_HOUR = 50
NEGLIGIBLE_CPU_HOURS = 0.1
"""Run times come in whole seconds, so sums below this say little when they are compared."""
_KNOWN = (Result.RECOVERED, Result.PROGRESSED, Result.FAILED_AGAIN)


class Hours(msgspec.Struct, frozen=True, kw_only=True):
    """Hours are None where no record gives them."""

    attempts: int
    cpu_hours: float | None
    gpu_hours: float | None


class Loss(msgspec.Struct, frozen=True, kw_only=True):
    """What a cause, a user, a queue or an account lost. `used` is None for a cause."""

    name: str | None
    lost: Hours
    used: Hours | None
    main_cause: Cause


class Fault(msgspec.Struct, frozen=True, kw_only=True):
    """The attempts with one fingerprint. The words and the job are those of the latest."""

    fingerprint: str
    cause: Cause | None
    lost: Hours
    users: int
    nodes: int
    summary: str | None
    evidence: str | None
    job_id: str
    first_at: datetime
    last_at: datetime


class IncidentLoss(msgspec.Struct, frozen=True, kw_only=True):
    """`lost`, `users` and `revised` are of the incident's victims within the period."""

    incident_id: str
    kind: IncidentKind
    cluster: str
    cause: Cause
    summary: str
    began_at: datetime
    last_failure_at: datetime
    closed_at: datetime | None
    nodes: tuple[str, ...]
    lost: Hours
    users: int
    revised: int


class Restarts(msgspec.Struct, frozen=True, kw_only=True):
    """`results` has the hours of the attempts that finishd started, and `open` counts the rest.

    They paid off if those that recovered or progressed used more hours than those that failed.
    That is None without outcomes, if both sides used next to no hours, or if the side that is
    behind has mostly unknown hours.
    """

    decisions: dict[DecisionKind, int]
    declined: dict[str, int]
    results: dict[Result, Hours]
    open: int
    paid_off: bool | None


class Previous(msgspec.Struct, frozen=True, kw_only=True):
    """The period of the same length just before. `first_at` is its first recorded ending."""

    since: datetime
    until: datetime
    first_at: datetime | None
    used: Hours
    lost: Hours
    by_cause: list[Loss]
    by_account: list[Loss]


class Failures(msgspec.Struct, frozen=True, kw_only=True):
    """`lost` is all of the attempts that did not complete; `checkpointed` ones kept some work.

    `measure` is the kind of hours that matters here, by which the lists are ordered.
    """

    measure: Literal["gpu_hours", "cpu_hours"]
    clusters: list[str]
    first_at: datetime | None
    last_at: datetime | None
    used: Hours
    lost: Hours
    checkpointed: Hours
    by_origin: dict[Origin, Hours]
    by_cause: list[Loss]
    by_user: list[Loss]
    by_queue: list[Loss]
    by_account: list[Loss] = []
    """Empty if no record names an account."""
    fingerprints: list[Fault]
    incidents: list[IncidentLoss]
    nodes_seen: int
    suspect_nodes: list[SuspectNode]
    restarts: Restarts | None
    previous: Previous | msgspec.UnsetType = msgspec.UNSET
    """Left out unless a comparison was asked for."""

    @property
    def in_gpu_hours(self) -> bool:
        return self.measure == "gpu_hours"

    def measured(self, hours: Hours | Case | SuspectNode) -> float | None:
        return hours.gpu_hours if self.in_gpu_hours else hours.cpu_hours

    def weight(self, hours: Hours | Case | SuspectNode) -> float:
        """For drawing: what is unknown takes no room."""
        return self.measured(hours) or 0


def add_up(cases: Sequence[Case], period: Period) -> Failures:
    failed = [case for case in cases if case.cause]
    sums = _Sums(cases)
    origins = _grouped(failed, lambda case: case.cause and origin_of(case.cause))
    faults = [
        sums.fault(fingerprint, group)
        for fingerprint, group in _grouped(failed, lambda case: case.fingerprint).items()
        if fingerprint
    ]
    has_accounts = any(case.account for case in cases)
    return Failures(
        measure="gpu_hours" if sums.in_gpu_hours else "cpu_hours",
        clusters=sorted({case.cluster for case in cases}),
        first_at=cases[0].ended_at if cases else None,
        last_at=cases[-1].ended_at if cases else None,
        used=sums.hours(cases),
        lost=sums.hours(failed),
        checkpointed=sums.hours([case for case in failed if case.checkpointed]),
        by_origin={origin: sums.hours(origins.get(origin, [])) for origin in Origin},
        by_cause=sums.losses(failed, lambda case: case.cause, with_used=False),
        by_user=sums.losses(cases, lambda case: case.user),
        by_queue=sums.losses(cases, lambda case: case.queue),
        by_account=sums.losses(cases, lambda case: case.account) if has_accounts else [],
        fingerprints=sorted(faults, key=lambda each: (-each.lost.attempts, each.fingerprint)),
        incidents=_incidents(cases, period, sums),
        nodes_seen=len({(case.cluster, node) for case in cases for node in case.nodes}),
        suspect_nodes=suspect_nodes(cases),
        restarts=_restarts(cases, period, sums),
    )


def previous(cases: Sequence[Case], since: datetime, until: datetime) -> Previous:
    sums, failed = _Sums(cases), [case for case in cases if case.cause]
    has_accounts = any(case.account for case in cases)
    return Previous(
        since=since,
        until=until,
        first_at=cases[0].ended_at if cases else None,
        used=sums.hours(cases),
        lost=sums.hours(failed),
        by_cause=sums.losses(failed, lambda case: case.cause, with_used=False),
        by_account=sums.losses(cases, lambda case: case.account) if has_accounts else [],
    )


class _Sums:
    def __init__(self, cases: Sequence[Case]) -> None:
        self._has_gpus = any(case.gpu_hours is not None for case in cases)
        lost = self.hours([case for case in cases if case.cause])
        self.in_gpu_hours = (lost.gpu_hours or 0) * _CPU_HOURS_A_GPU_HOUR > (lost.cpu_hours or 0)

    def cost(self, hours: Hours) -> tuple[float, float, int]:
        """A key by which to order."""
        gpu_hours = hours.gpu_hours if self.in_gpu_hours else 0
        return gpu_hours or 0, hours.cpu_hours or 0, hours.attempts

    def hours(self, cases: Sequence[Case]) -> Hours:
        if not cases:
            return Hours(attempts=0, cpu_hours=0.0, gpu_hours=0.0 if self._has_gpus else None)
        return Hours(
            attempts=len(cases),
            cpu_hours=total(case.cpu_hours for case in cases),
            gpu_hours=total(case.gpu_hours for case in cases),
        )

    def losses(
        self, cases: Iterable[Case], key: Callable[[Case], str | None], *, with_used: bool = True
    ) -> list[Loss]:
        """The costliest first."""
        losses = []
        for name, group in _grouped(cases, key).items():
            if failed := [case for case in group if case.cause]:
                causes = _grouped(failed, lambda case: case.cause)
                main = max(causes, key=lambda cause: self.cost(self.hours(causes[cause])))
                used = self.hours(group) if with_used else None
                lost = self.hours(failed)
                losses.append(
                    Loss(name=name, lost=lost, used=used, main_cause=main or Cause.UNKNOWN)
                )
        return sorted(losses, key=lambda each: self.cost(each.lost), reverse=True)

    def fault(self, fingerprint: str, cases: Sequence[Case]) -> Fault:
        latest = cases[-1]
        return Fault(
            fingerprint=fingerprint,
            cause=latest.cause,
            lost=self.hours(cases),
            users=len({case.user for case in cases}),
            nodes=len({node for case in cases for node in case.suspect_nodes or case.nodes}),
            summary=latest.summary,
            evidence=latest.evidence,
            job_id=latest.job_id,
            first_at=cases[0].ended_at,
            last_at=latest.ended_at,
        )


def _incidents(cases: Sequence[Case], period: Period, sums: _Sums) -> list[IncidentLoss]:
    """Those that began, or ended an attempt, in the period. The costliest first."""
    by_id = {case.attempt_id: case for case in cases if case.cause}
    losses = []
    for incident, attempt_ids in period.incidents:
        victims = [by_id[each] for each in attempt_ids if each in by_id]
        if victims or period.covers(incident.began_at):
            losses.append(
                IncidentLoss(
                    incident_id=incident.incident_id,
                    kind=incident.kind,
                    cluster=f"{incident.scheduler}/{incident.cluster}",
                    cause=incident.cause,
                    summary=incident.summary,
                    began_at=incident.began_at,
                    last_failure_at=incident.last_failure_at,
                    closed_at=incident.closed_at,
                    nodes=incident.nodes,
                    lost=sums.hours(victims),
                    users=len({case.user for case in victims}),
                    revised=sum(case.revised for case in victims),
                )
            )
    return sorted(losses, key=lambda each: sums.cost(each.lost), reverse=True)


def _restarts(cases: Sequence[Case], period: Period, sums: _Sums) -> Restarts | None:
    """Of the failures among `cases`. None if no decision was made about any."""
    by_id = {case.attempt_id: case for case in cases}
    decisions = [each for each in period.decisions.values() if each.attempt_id in by_id]
    if not decisions:
        return None
    kinds = Counter(each.decision for each in decisions)
    restarted = {each.attempt_id for each in decisions if each.decision is DecisionKind.RESTARTED}
    outcomes = [
        each for each in period.outcomes if each.restart_of in restarted and each.result in _KNOWN
    ]
    results = {}
    for result in _KNOWN:
        ids = [each.attempt_id for each in outcomes if each.result is result]
        # The attempt that we started may have ended after the period, or in a log not followed.
        known = [by_id[each] for each in ids if each in by_id]
        unknown = Hours(attempts=0, cpu_hours=None, gpu_hours=None)
        hours = sums.hours(known) if known or not ids else unknown
        results[result] = msgspec.structs.replace(hours, attempts=len(ids))
    declined = Counter(each.code for each in decisions if each.decision is DecisionKind.DECLINED)
    return Restarts(
        decisions={kind: kinds[kind] for kind in DecisionKind},
        declined=dict(declined.most_common()),
        results=results,
        open=len(restarted) - len(outcomes),
        paid_off=_paid_off(outcomes, by_id),
    )


def _paid_off(outcomes: Sequence[Outcome], by_id: dict[str, Case]) -> bool | None:
    good: list[float | None] = []
    bad: list[float | None] = []
    for outcome in outcomes:
        cost = None
        if case := by_id.get(outcome.attempt_id):
            gpu_cost = case.gpu_hours and case.gpu_hours * _CPU_HOURS_A_GPU_HOUR
            cost = total([case.cpu_hours, gpu_cost])
        (bad if outcome.result is Result.FAILED_AGAIN else good).append(cost)
    if not good or not bad:
        return bool(good) if outcomes else None
    good_cost, bad_cost = total(good) or 0, total(bad) or 0
    if max(good_cost, bad_cost) < NEGLIGIBLE_CPU_HOURS:
        return None
    ahead = good_cost > bad_cost
    behind = bad if ahead else good
    return ahead if 2 * behind.count(None) < len(behind) else None


def _grouped(cases: Iterable[Case], key: Callable[[Case], Key]) -> dict[Key, list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return groups

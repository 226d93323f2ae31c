"""Find the nodes that fail more than their share of the attempts that they ran.

A node is compared with what the same users' jobs, of the same size and queue, did on other nodes.
docs/reports.md gives the method in full.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from finishd.model.verdict import Cause
from finishd.reports.failures.period import Case, Origin, origin_of, total

FALSE_ALARM = 0.05
"""The chance that a report on healthy nodes names any."""

_LEAST_FAILURES = 3
_LEAST_RATIO = 1.5
# One user's attempts that end on a node within an hour tend to share their fate.
_MOST_TRIALS_AN_HOUR = 3
# How many trials it takes for a narrower comparison to count as much as the wider one.
_PRIOR_TRIALS = 2
# Healthy nodes differ too. However much data there is, a rate is known to 1/sqrt(25).
_MOST_BASELINE_FAILURES = 25
_EXAMPLES = 3

# A few failures of a rare kind stand out, which would be lost among all the others.
_KINDS = {
    "hardware": frozenset({Cause.GPU_HARDWARE, Cause.NETWORK, Cause.NODE_FAILURE}),
    "cluster": frozenset(each for each in Cause if origin_of(each) is Origin.CLUSTER),
    "any": frozenset(each for each in Cause if origin_of(each) is not Origin.STOPPED),
}

_Stratum = tuple[int, str | None, str]
"""The size class, queue and user of an attempt."""
_Tally = dict[Hashable, list[float]]
"""Trials and failures."""


class Example(msgspec.Struct, frozen=True, kw_only=True):
    job_id: str
    user: str | None
    ended_at: datetime
    cause: Cause | None
    summary: str | None
    evidence: str | None


class SuspectNode(msgspec.Struct, frozen=True, kw_only=True):
    """`counted` says which failures stand out: of `hardware`, of the `cluster`, or `any`.

    `together_with` are nodes that ran exactly the same attempts, so that it may be any of them.
    """

    node: str
    cluster: str
    counted: str
    attempts: int
    failures: int
    expected_failures: float
    p_value: float
    users: list[str]
    causes: dict[Cause, int]
    cpu_hours: float | None
    gpu_hours: float | None
    together_with: list[str]
    examples: list[Example]


@dataclass(frozen=True, kw_only=True)
class _Finding:
    node: str
    kind: str
    ran: Sequence["_Trial"]
    failed: Sequence[Case]
    rate: float
    p_value: float


class _Trial:
    """An attempt, with what each of its nodes would otherwise work out again."""

    __slots__ = ("_named", "burst", "case")

    def __init__(self, case: Case) -> None:
        self.case = case
        stratum = len(case.nodes).bit_length(), case.queue, _owner(case)
        self.burst = stratum, case.ended_at.timestamp() // 3600
        named = frozenset(case.suspect_nodes)
        self._named = named.intersection(case.nodes) if named else None

    def may_blame(self, node: str) -> bool:
        """Of a node that it ran on. A verdict that names some nodes clears the others."""
        return not self._named or node in self._named


class _Record:
    """What a node ran, and which failures count against it."""

    def __init__(self, node: str, ran: Sequence[_Trial]) -> None:
        self.node, self.ran = node, ran
        sizes = Counter(each.burst for each in ran)
        self._trials: dict[_Stratum, float] = defaultdict(float)
        for (stratum, _), size in sizes.items():
            self._trials[stratum] += min(size, _MOST_TRIALS_AN_HOUR)
        self._failures = [
            (each.case, each.burst[0], min(1, _MOST_TRIALS_AN_HOUR / sizes[each.burst]))
            for each in ran
            if each.case.cause and each.may_blame(node)
        ]

    def failures(self, kind: str) -> list[Case]:
        return [case for case, _, _ in self._failures if case.cause in _KINDS[kind]]

    def tally(self, kind: str) -> dict[_Stratum, list[float]]:
        """Trials and failures."""
        tally = {stratum: [trials, 0] for stratum, trials in self._trials.items()}
        for case, stratum, weight in self._failures:
            if case.cause in _KINDS[kind]:
                tally[stratum][1] += weight
        return tally


def suspect_nodes(cases: Iterable[Case]) -> list[SuspectNode]:
    """The most certain first. `cases` are in the order of their ending."""
    clusters: dict[str, dict[str, list[_Trial]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        trial = _Trial(case)
        for node in case.nodes:
            clusters[case.cluster][node].append(trial)
    tests = len(_KINDS) * sum(map(len, clusters.values()))
    found = [each for ran in clusters.values() for each in _in_cluster(ran, FALSE_ALARM / tests)]
    return sorted(found, key=lambda each: (each.p_value, each.node))


def _in_cluster(ran: dict[str, list[_Trial]], level: float) -> Iterable[SuspectNode]:
    records = {node: _Record(node, trials) for node, trials in ran.items()}
    tests = [_Test(kind, records.values()) for kind in _KINDS]

    def finding(record: _Record) -> _Finding | None:
        passed = filter(None, (test.run(record, level) for test in tests))
        return min(passed, key=lambda each: each.p_value, default=None)

    findings = list(filter(None, map(finding, records.values())))
    while findings:
        worst = min(findings, key=lambda each: (each.p_value, each.node))
        findings.remove(worst)
        # A node that ran beside a bad one must stand out without the attempts that they shared.
        shared = set(worst.ran)
        explained = {each for each in shared if each.may_blame(worst.node)}
        twins, others = [], []
        for other in findings:
            if shared.isdisjoint(other.ran):
                others.append(other)
            elif other.ran == worst.ran and other.failed == worst.failed:
                twins.append(other.node)
            else:
                rest = [each for each in other.ran if each not in explained]
                if again := finding(_Record(other.node, rest)):
                    others.append(again)
        findings = others
        yield _described(worst, twins)


def _owner(case: Case) -> str:
    """HTCondor's logs may name no user. Then a submission, the 23 of 23.0, stands for one."""
    return case.user or case.job_id.partition(".")[0]


class _Test:
    """Compares a node's failures of one kind with those on the cluster's other nodes."""

    def __init__(self, kind: str, records: Iterable[_Record]) -> None:
        self._kind = kind
        self._own = {record.node: _by_level(record.tally(kind)) for record in records}
        self._all: _Tally = {}
        for tally in self._own.values():
            for key, (trials, failures) in tally.items():
                _add(self._all, key, trials, failures)

    def run(self, record: _Record, level: float) -> _Finding | None:
        node, failed = record.node, record.failures(self._kind)
        compared, _ = self._elsewhere(node, ())
        if len(failed) < _LEAST_FAILURES or not compared:
            return None
        by_user: dict[str | None, list[float]] = defaultdict(lambda: [0, 0, 0])
        for stratum, (trials, failures) in record.tally(self._kind).items():
            sums = by_user[stratum[2]]
            sums[0] += trials
            sums[1] += failures
            sums[2] += trials * self._usual_rate(node, stratum)
        users = sorted(by_user.values(), key=lambda sums: sums[2] - sums[1])
        trials, failures, expected = map(sum, zip(*users, strict=True))
        p_value = _chance(trials, failures, expected, compared)
        if p_value > level or failures < _LEAST_RATIO * expected or len(users) < 2:
            return None
        # It must also stand out without the user who suffered most, whose own fault it may be.
        worst = users[0]
        rest = trials - worst[0], failures - worst[1], expected - worst[2]
        if _chance(*rest, compared) > FALSE_ALARM:
            return None
        rate = expected / trials
        return _Finding(
            node=node, kind=self._kind, ran=record.ran, failed=failed, rate=rate, p_value=p_value
        )

    def _elsewhere(self, node: str, key: Hashable) -> tuple[float, float]:
        everywhere, here = self._all[key], self._own[node][key]
        return everywhere[0] - here[0], max(everywhere[1] - here[1], 0)

    def _usual_rate(self, node: str, stratum: _Stratum) -> float:
        """From the whole cluster down to the same size, queue and user, as far as there is data."""
        rate = 0.5
        for key in _levels(stratum):
            trials, failures = self._elsewhere(node, key)
            rate = (failures + _PRIOR_TRIALS * rate) / (trials + _PRIOR_TRIALS)
            if key == ():
                # A user's few clean attempts do not show that the user's jobs never fail.
                least = rate / 2
        return max(rate, least)


def _levels(stratum: _Stratum) -> Iterable[Hashable]:
    return (stratum[:depth] for depth in range(len(stratum) + 1))


def _by_level(strata: dict[_Stratum, list[float]]) -> _Tally:
    tally: _Tally = {}
    for stratum, (trials, failures) in strata.items():
        for key in _levels(stratum):
            _add(tally, key, trials, failures)
    return tally


def _add(tally: _Tally, key: Hashable, trials: float, failures: float) -> None:
    sums = tally.setdefault(key, [0, 0])
    sums[0] += trials
    sums[1] += failures


def _chance(trials: float, failures: float, expected: float, compared: float) -> float:
    """Of so many failures or more, at a rate that is only estimated: a beta-binomial tail."""
    count, seen = round(trials), math.floor(failures + 1e-9)
    if seen <= expected:
        return 1
    rate = expected / trials
    weight = min(compared + _PRIOR_TRIALS, _MOST_BASELINE_FAILURES / rate)
    alpha, beta = rate * weight, (1 - rate) * weight

    def log_beta(a: float, b: float) -> float:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    scale = -math.log(count + 1) - log_beta(alpha, beta)
    return sum(
        math.exp(scale + log_beta(k + alpha, count - k + beta) - log_beta(k + 1, count - k + 1))
        for k in range(seen, count + 1)
    )


def _described(finding: _Finding, twins: list[str]) -> SuspectNode:
    failed = finding.failed
    # One for each user: the latest of those whose verdict names this node or quotes a log.
    telling = sorted(
        failed, key=lambda case: (finding.node in case.suspect_nodes, bool(case.evidence))
    )
    examples = list({_owner(case): None for case in reversed(telling)})[:_EXAMPLES]
    best = {_owner(case): case for case in telling}
    return SuspectNode(
        node=finding.node,
        cluster=failed[0].cluster,
        counted=finding.kind,
        attempts=len(finding.ran),
        failures=len(failed),
        expected_failures=round(finding.rate * len(finding.ran), 2),
        p_value=finding.p_value,
        users=sorted({case.user for case in failed if case.user}),
        causes=dict(Counter(case.cause for case in failed if case.cause).most_common()),
        cpu_hours=total(case.cpu_hours for case in failed),
        gpu_hours=total(case.gpu_hours for case in failed),
        together_with=sorted(twins),
        examples=[msgspec.convert(best[user], Example, from_attributes=True) for user in examples],
    )

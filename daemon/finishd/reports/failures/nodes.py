"""Name the nodes that fail more than their share, by the statistic of `policy.suspects`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import msgspec

from finishd.model.incident import Ended, Example
from finishd.model.verdict import Cause
from finishd.policy.baseline import KINDS, Baseline
from finishd.policy.outage import mark_outages
from finishd.policy.suspects import FALSE_ALARM, Finding, Record, ever_bad, may_blame
from finishd.reports.failures.period import Case, total

_EXAMPLES = 3


class SuspectNode(msgspec.Struct, frozen=True, kw_only=True):
    """`counted` says which failures stand out: of `hardware`, of the `cluster`, or `any`.

    `together_with` are nodes that ran exactly the same attempts, so that it may be any of them.
    If the node stands out only for a while, the figures are those from `since` to `until`.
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
    since: datetime | None = None
    until: datetime | None = None


def suspect_nodes(cases: Iterable[Case]) -> list[SuspectNode]:
    """The most certain first. `cases` are in the order of their ending."""
    by_id = {case.attempt_id: case for case in cases}
    clusters: dict[str, list[Ended]] = defaultdict(list)
    for case in by_id.values():
        clusters[case.cluster].append(_ended(case))
    for attempts in clusters.values():
        mark_outages(attempts)
    records = {cluster: _records(attempts) for cluster, attempts in clusters.items()}
    level = FALSE_ALARM / len(KINDS) / max(sum(map(len, records.values())), 1)
    found = [
        _described(*each, by_id)
        for cluster, attempts in clusters.items()
        for each in _in_cluster(records[cluster], Baseline(attempts), level)
    ]
    return sorted(found, key=lambda each: (each.p_value, each.node))


def _ended(case: Case) -> Ended:
    # A verdict that an incident has revised would only repeat that incident's word.
    if case.first_judged:
        return msgspec.structs.replace(case.first_judged, user=_owner(case), nodes=case.nodes)
    return Ended(
        attempt_id=case.attempt_id,
        job_id=case.job_id,
        user=_owner(case),
        queue=case.queue,
        nodes=case.nodes,
        ended_at=case.ended_at.timestamp(),
        cause=case.cause,
        suspect_nodes=case.suspect_nodes,
    )


def _records(attempts: Sequence[Ended]) -> dict[str, Record]:
    ran: dict[str, list[Ended]] = defaultdict(list)
    for attempt in attempts:
        for node in attempt.nodes:
            ran[node].append(attempt)
    return {node: Record(node, some) for node, some in ran.items()}


def _in_cluster(
    records: dict[str, Record], baseline: Baseline, level: float
) -> Iterator[tuple[Finding, Record, list[str]]]:
    findings = list(filter(None, (ever_bad(each, baseline, level) for each in records.values())))
    while findings:
        worst = min(findings, key=lambda each: (each.p_value, each.node))
        findings = [each for each in findings if each is not worst]
        # A node that ran beside a bad one must stand out without the attempts that they shared.
        explained = {each.attempt_id for each in worst.ran if may_blame(each, worst.node)}
        twins, others = [], []
        for other in findings:
            ran = records[other.node].ran
            rest = [each for each in ran if each.attempt_id not in explained]
            if len(rest) == len(ran):
                others.append(other)
            elif other.ran == worst.ran and other.failed == worst.failed:
                twins.append(other.node)
            else:
                records[other.node] = Record(other.node, rest)
                if again := ever_bad(records[other.node], baseline, level):
                    others.append(again)
        findings = others
        yield worst, records[worst.node], twins


def _owner(case: Case) -> str:
    """HTCondor's logs may name no user. Then a submission, the 23 of 23.0, stands for one."""
    return case.user or case.job_id.partition(".")[0]


def _described(
    finding: Finding, record: Record, twins: list[str], cases: Mapping[str, Case]
) -> SuspectNode:
    failed = [cases[each.attempt_id] for each in finding.failed]
    for_a_while = len(finding.ran) < len(record.ran)
    # One for each user: the latest of those whose verdict names this node or quotes a log.
    telling = sorted(
        failed, key=lambda case: (finding.node in case.suspect_nodes, bool(case.evidence))
    )
    owners = list({_owner(case): None for case in reversed(telling)})[:_EXAMPLES]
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
        examples=[msgspec.convert(best[user], Example, from_attributes=True) for user in owners],
        since=failed[0].ended_at if for_a_while else None,
        until=failed[-1].ended_at if for_a_while else None,
    )

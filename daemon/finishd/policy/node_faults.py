"""When a node's incident begins, which failures are its own, and when it is over."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from finishd.model.incident import Ended, Incident
from finishd.model.node import Grounds
from finishd.model.verdict import Cause
from finishd.policy.baseline import KINDS, blamed, named_node
from finishd.policy.recent import Recent
from finishd.policy.suspects import LONGEST_SPAN, Finding, Record, may_blame

SKEW_S = 5
"""How far the clocks of two hosts may differ, or the ends of jobs that died together."""

_QUIET_S = 6 * 3600
_LOST_QUIET_S = 900
"""A node that the scheduler has lost gets no jobs, so its last victims come soon."""
_LEAST_TRIAL_S = 600
_TRIALS, _LEAST_COMPLETED = 10, 7


class Charge(NamedTuple):
    """What opens a node's incident. `mark` names its first evidence."""

    node: str
    grounds: Grounds
    cause: Cause
    summary: str
    began_at: float
    mark: str
    victims: Sequence[Ended]
    witnesses: int = 0


def record_of(recent: Recent, node: str) -> Record:
    last = list(islice(reversed(recent.on(node)), LONGEST_SPAN))
    last.reverse()
    return Record(node, sorted(last, key=attrgetter("ended_at")))


def is_ambiguous(finding: Finding, recent: Recent) -> bool:
    """Whether another node shared the failures, and has done no better meanwhile."""
    failed = finding.failed
    shared = Counter(node for each in failed for node in blamed(each) if node != finding.node)
    # One failure more may be a job's own, which is no reason to choose unless it names the node.
    least = len(failed) - all(len(blamed(each)) > 1 for each in failed)
    # A job on one node does not try its network.
    narrowest = 1 if any(each.cause is Cause.GPU_HARDWARE for each in failed) else 2
    since, here = failed[0].ended_at, {each.attempt_id for each in finding.ran}

    def clears(attempt: Ended) -> bool:
        apart = attempt.attempt_id not in here and attempt.ended_at >= since
        return apart and attempt.cause is None and len(attempt.nodes) >= narrowest

    rivals = (node for node, count in shared.items() if count >= least)
    return any(not any(map(clears, recent.on(node))) for node in rivals)


def charge_of(finding: Finding) -> Charge:
    node, failed = finding.node, finding.failed
    users = len({each.user for each in failed})
    how = {"hardware": " through hardware or the network", "cluster": " through the cluster"}
    of_gpus = 2 * sum(each.cause is Cause.GPU_HARDWARE for each in failed) > len(failed)
    return Charge(
        node=node,
        grounds=Grounds.USERS,
        cause=Cause.GPU_HARDWARE if of_gpus else Cause.NODE_FAILURE,
        summary=f"{len(failed)} of {len(finding.ran)} attempts on {node} failed"
        f"{how.get(finding.kind, '')}, for {users} users, which chance does not explain.",
        began_at=failed[0].ended_at,
        mark=failed[0].attempt_id,
        victims=list(Record(node, finding.ran).against.values()),
        witnesses=users,
    )


def charge_of_loss(node: str, failure: Ended) -> Charge:
    return Charge(
        node=node,
        grounds=Grounds.SCHEDULER,
        cause=Cause.NODE_FAILURE,
        summary=f"The scheduler lost {node}.",
        began_at=failure.ended_at,
        mark=failure.attempt_id,
        victims=[failure],
    )


def is_victim(attempt: Ended, incident: Incident, grounds: Grounds) -> bool:
    """Of an attempt that ran on the incident's node."""
    causes = {Cause.NODE_FAILURE} if grounds is Grounds.SCHEDULER else KINDS["any"]
    return (
        not attempt.victim_of
        and attempt.cause in causes
        and attempt.ended_at >= incident.began_at.timestamp() - SKEW_S
        and may_blame(attempt, incident.nodes[0])
    )


def but_own_faults(failures: Sequence[Ended], node: str, recent: Recent) -> list[Ended]:
    """Without the errors of a job's own kind that its user's jobs also have on other nodes."""
    if not (doubted := {it.fingerprint for it in failures if it.cause not in KINDS["cluster"]}):
        return list(failures)
    elsewhere = {
        (each.user, each.fingerprint)
        for each in recent
        if each.fingerprint and each.fingerprint in doubted and node not in each.nodes
    }
    return [
        each
        for each in failures
        if each.cause in KINDS["cluster"] or (each.user, each.fingerprint) not in elsewhere
    ]


def why_over(incident: Incident, grounds: Grounds, ran: Sequence[Ended], now: float) -> str | None:
    """For a node that is in service. `ran` are its recent attempts."""
    node, opened_at = incident.nodes[0], incident.opened_at.timestamp()
    quiet_s = now - max(incident.last_failure_at.timestamp(), opened_at)
    if quiet_s >= (_LOST_QUIET_S if grounds is Grounds.SCHEDULER else _QUIET_S):
        return f"No job has failed on {node} for {quiet_s / 60:.0f} minutes."
    last = list(islice(reversed(ran), LONGEST_SPAN))
    # Jobs without GPUs complete on a node whose GPUs are broken, so time has to pass too.
    since = max([opened_at, *(each.ended_at for each in last if named_node(each) == node)])
    tried = [
        each
        for each in last
        if (each.started_at or each.ended_at) > since
        and (each.cause is None or each.cause in KINDS["any"])
    ][:_TRIALS]
    completed = sum(each.cause is None for each in tried)
    if completed >= _LEAST_COMPLETED and now - since >= _LEAST_TRIAL_S:
        return f"{completed} of the last {len(tried)} attempts on {node} completed."
    return None

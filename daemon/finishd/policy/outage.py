"""When failures are an outage: alike, of several users, on nodes apart, and beyond chance."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from datetime import datetime
from typing import NamedTuple

from finishd.model.incident import Ended, Incident, IncidentKind
from finishd.model.verdict import Cause
from finishd.policy.recent import Recent

WINDOW_S = 300
"""How close together the failures must be."""

_SHARED = (Cause.FILESYSTEM, Cause.NETWORK, Cause.SERVICE, Cause.HANG)
_OF_NODES = (Cause.GPU_HARDWARE, Cause.NODE_FAILURE)
_LIKE_LOST_FILES = (Cause.DATA, Cause.PERMISSION, Cause.DISK_FULL, Cause.ENVIRONMENT)
"""To a job, a lost filesystem also looks like a missing file or program."""
_LIKE_LOST_LOGS = (Cause.UNKNOWN, Cause.CONFIGURATION)
"""And it may be unable to open its log, or to write its last words."""

_LEAST_USERS = 3
_LEAST_USERS_TO_OVERTURN = 4
_LEAST_FAILURES = 4
_CHANCE = 1e-5
_USUAL_GAP_S = 30 * 86400
"""Until a cluster shows more, each node is taken to see one failure of a kind in this time."""
_WIDE = 0.25
"""The share of a cluster's nodes from which on their faults are no longer their own."""
_QUIET_S = 120, 900
_LATE_S = 120
"""A job that was hit just before an outage ended can take this long to die."""


class Outage(NamedTuple):
    likeness: str
    cause: Cause
    summary: str
    victims: list[Ended]
    """Oldest first."""


def likeness(attempt: Ended) -> str | None:
    """What another failure must share with this one. None if no outage looks like it."""
    if attempt.cause in _SHARED or attempt.cause in _OF_NODES:
        return attempt.cause
    return attempt.sign if _may_have_lost_files(attempt) else None


def may_be_first(of_node: Incident, now: datetime) -> bool:
    """A scheduler fills one node after the other, so an outage often shows on one node first."""
    is_new = (now - of_node.began_at).total_seconds() <= WINDOW_S
    return is_new and of_node.cause is not Cause.GPU_HARDWARE


def find_outage(recent: Recent, latest: Ended, doubtful: Set[str] = frozenset()) -> Outage | None:
    """Whether the failures like `latest`, and close to it, are an outage.

    What has been held against the `doubtful` nodes counts too.
    """
    if (alike := likeness(latest)) is None or latest.cause is None:
        return None
    since = latest.ended_at - WINDOW_S
    near = _near(recent, since, latest.ended_at + WINDOW_S)
    free = [
        each
        for each in near
        if not each.victim_of
        or (each.victim_of is IncidentKind.NODE and not doubtful.isdisjoint(each.nodes))
    ]
    failed = [each for each in free if likeness(each) == alike]
    users, nodes = {each.user for each in failed}, {node for each in failed for node in each.nodes}
    overturns = alike != latest.cause
    apart = _apart(failed)
    if (
        len(users) < (_LEAST_USERS_TO_OVERTURN if overturns else _LEAST_USERS)
        or len(failed) < _LEAST_FAILURES
        or not (_is_spread(apart) or (latest.cause in _SHARED and _has_one_node(recent, failed)))
        or (latest.cause in _OF_NODES and len(_blamed(failed)) < _WIDE * recent.size)
        # A class may all make one mistake, but then others' jobs still run.
        or (overturns and 2 * len(failed) < len(near))
    ):
        return None
    # One user's jobs share their fate, so the largest group of them says little.
    most = max(Counter(each.user for each in failed).values())
    count = min(
        len(apart) if len(nodes) < _WIDE * recent.size else len(failed), len(failed) - most + 2
    )
    if _poisson_tail(count, _usual(recent, alike, since)) > _CHANCE:
        return None
    cause = Cause.FILESYSTEM if overturns else latest.cause
    victims = [each for each in free if _fits(each, alike, cause)]
    summary = (
        f"{len(failed)} jobs of {len(users)} users failed alike ({alike}) on {len(nodes)} "
        f"{'node' if len(nodes) == 1 else 'nodes'} "
        f"within {max(failed[-1].ended_at - failed[0].ended_at, 1):.0f} s."
    )
    first = failed[0].ended_at
    victims = [each for each in victims if each.ended_at >= first]
    return Outage(alike, cause, summary, _but_old_faults(victims, alike, recent, first))


def further_victims(
    failures: Iterable[Ended],
    outage: Incident,
    recent: Recent,
    hits: Callable[[str], int],
    passed_at: float | None,
) -> list[Ended]:
    """The later failures that are the outage's.

    `hits` says how often it has ended a job, and `passed_at` when a wave last got through.
    """
    fitting = [each for each in failures if _is_within(each, outage)]
    fitting = _but_old_faults(fitting, outage.likeness, recent, outage.began_at.timestamp())
    before = [each for each in fitting if passed_at is None or each.ended_at <= passed_at]
    late = outage.last_failure_at.timestamp() + _LATE_S
    victims = [
        each
        for each in before
        if likeness(each) == outage.likeness or each.ended_at <= late or hits(each.job_id)
    ]
    if passed_at is None or len(before) == len(fitting):
        return victims
    # The cluster has been seen to work. What goes on failing may be a few nodes, or one user.
    own = set(outage.nodes) if len(outage.nodes) < _WIDE * recent.size else set()
    since = _near(recent, passed_at, math.inf)
    users = {each.user for each in since if likeness(each) == outage.likeness}
    return victims + [
        each
        for each in fitting
        if each.ended_at > passed_at
        and own.isdisjoint(each.nodes)
        and (
            (users and hits(each.job_id) == 1)
            or (len(users) > 1 and likeness(each) == outage.likeness)
        )
    ]


def _but_old_faults(
    failures: list[Ended], alike: str | None, recent: Recent, began_at: float
) -> list[Ended]:
    """What only might be the outage's is not, if its user's jobs failed just so before it."""
    if all(likeness(each) == alike for each in failures):
        return failures
    old = {
        (each.user, each.fingerprint)
        for each in recent
        if each.fingerprint and not each.victim_of and each.ended_at < began_at - _LATE_S
    }
    return [it for it in failures if likeness(it) == alike or (it.user, it.fingerprint) not in old]


def _is_within(attempt: Ended, outage: Incident) -> bool:
    until = outage.closed_at.timestamp() if outage.closed_at else math.inf
    in_time = outage.began_at.timestamp() - _LATE_S <= attempt.ended_at <= until
    return in_time and not attempt.victim_of and _fits(attempt, outage.likeness, outage.cause)


def quiet_needed_s(outage: Incident) -> float:
    """A long outage needs a longer calm before it counts as over."""
    shortest, longest = _QUIET_S
    return min(max((outage.last_failure_at - outage.began_at).total_seconds(), shortest), longest)


def is_one_nodes(outage: Incident, recent: Recent) -> bool:
    """Whether what seemed to be the whole cluster has turned out to be one node of several."""
    return len(outage.nodes) == 1 and recent.size > 1


def mark_outages(attempts: Iterable[Ended]) -> None:
    """Set `victim_of` as the live stage would have. `attempts` are one cluster's, oldest first."""
    recent, last_failures = Recent(), dict[str, float]()
    for attempt in attempts:
        recent.add(attempt)
        if (alike := likeness(attempt)) is None:
            continue
        if attempt.ended_at - last_failures.get(alike, -math.inf) <= _QUIET_S[0]:
            victims = [attempt]
        elif outage := find_outage(recent, attempt):
            victims = outage.victims
        else:
            continue
        last_failures[alike] = attempt.ended_at
        for victim in victims:
            victim.victim_of = IncidentKind.OUTAGE


def _fits(attempt: Ended, alike: str | None, cause: Cause) -> bool:
    lost_files = cause is Cause.FILESYSTEM and _may_have_lost_files(attempt)
    return lost_files or likeness(attempt) == alike


def _may_have_lost_files(attempt: Ended) -> bool:
    lost_log = attempt.wordless and attempt.cause in _LIKE_LOST_LOGS
    return lost_log or attempt.cause in _LIKE_LOST_FILES


def _near(recent: Recent, since: float, until: float) -> list[Ended]:
    """Attempts are heard of nearly in the order of their ending."""
    found = []
    for attempt in reversed(recent):
        if attempt.ended_at < since - 3 * WINDOW_S:
            break
        if since <= attempt.ended_at <= until:
            found.append(attempt)
    return sorted(found, key=lambda each: (each.ended_at, each.attempt_id))


def _blamed(failed: Iterable[Ended]) -> set[str]:
    return {node for each in failed for node in each.suspect_nodes or each.nodes[:1]}


def _apart(failed: Sequence[Ended]) -> list[set[str]]:
    """Groups of failures, as their users, such that no one node explains two groups."""
    groups: list[set[str]] = []
    group_of: dict[str, set[str]] = {}
    for attempt in sorted(failed, key=lambda each: len(each.nodes)):
        if not attempt.nodes:
            continue
        group = next((group_of[node] for node in attempt.nodes if node in group_of), None)
        if group is None:
            groups.append(group := set())
            group_of |= dict.fromkeys(attempt.nodes, group)
        group.add(attempt.user)
    return groups


def _is_spread(groups: Sequence[set[str]]) -> bool:
    """Several users must fail away from the worst node, or one stray failure would do."""
    others = sorted(groups, key=len)[:-1]
    return len({user for group in others for user in group}) >= 2


def _has_one_node(recent: Recent, failed: Sequence[Ended]) -> bool:
    """A pool may be one machine. By the time that a rerun has failed too, others would show."""
    return recent.size == 1 and len({each.job_id for each in failed}) < len(failed)


def _usual(recent: Recent, alike: str, before: float) -> float:
    """How many such failures a window has on this cluster when nothing is wrong."""
    # One user's array is one mishap.
    mishaps = {
        (each.user, each.ended_at // WINDOW_S)
        for each in recent
        if each.cause and each.ended_at < before and not each.victim_of and likeness(each) == alike
    }
    seen_s = max(before - next(iter(recent)).ended_at, 12 * WINDOW_S)
    return WINDOW_S * max(len(mishaps) / seen_s, recent.size / _USUAL_GAP_S)


def _poisson_tail(count: int, mean: float) -> float:
    """The chance of `count` or more, from above."""
    if count <= mean:
        return 1
    exactly = math.exp(count * math.log(mean) - mean - math.lgamma(count + 1))
    return exactly / (1 - mean / (count + 1))

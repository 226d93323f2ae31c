"""When jobs that fall silent together are one incident, and not each its own fault."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from finishd.policy.outage import WINDOW_S

_LEAST_JOBS = {1: 8, 2: 6, 3: 4}
"""By their number of users: one user's jobs are the likelier to share a fault of their own."""
_WATCHED_FOR_ONE_MORE = 400


class Silent(NamedTuple):
    since: float
    key: str
    user: str


def together(silent: Iterable[Silent], watched: int) -> list[Silent]:
    """The largest group that fell silent in one window and is beyond chance, oldest first.

    `watched` is how many jobs of the cluster have a rhythm.
    """
    ordered = sorted(silent)
    users: Counter[str] = Counter()
    first, best = 0, slice(0, 0)
    for end, job in enumerate(ordered, 1):
        users[job.user] += 1
        while job.since - ordered[first].since > WINDOW_S:
            users -= Counter([ordered[first].user])
            first += 1
        needed = _LEAST_JOBS[min(len(users), 3)] + watched // _WATCHED_FOR_ONE_MORE
        if end - first >= max(needed, best.stop - best.start + 1):
            best = slice(first, end)
    return ordered[best]


def belongs(job: Silent, began_at: float, last_at: float) -> bool:
    """Whether it fell silent with an incident's jobs, whose first and last did so then."""
    return began_at - WINDOW_S <= job.since <= last_at + WINDOW_S


def is_over(still_silent: int, ever: int) -> bool:
    """When nearly all have gone on or ended, the rest are on their own."""
    return still_silent <= max(1, ever // 10)

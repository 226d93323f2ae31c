"""What a stage says of itself, for `status`, `/healthz` and the metrics."""

from collections.abc import Mapping

import msgspec

from finishd.model.ending import Scheduler


class SourceHealth(msgspec.Struct, frozen=True, kw_only=True):
    scheduler: Scheduler
    kind: str
    """`log`, `output`, `sacct` or `queue`."""
    source: str
    files: int | None = None
    unread_bytes: int | None = None
    behind_s: int | None = None
    """For sacct: how long ago the period of its last answered query ended."""
    problem: str | None = None
    partial: bool = False
    """The problem concerns some files of a glob, as one user can cause, and the rest is read."""


class BrokerHealth(msgspec.Struct, frozen=True, kw_only=True):
    link: str
    """`publisher` or `consumer`."""
    address: str
    state: str
    error: str | None = None


class Health(msgspec.Struct, frozen=True, kw_only=True):
    problem: str | None = None
    """What keeps the stage from doing its job although its steps succeed, with the remedy."""
    warning: str | None = None
    """What it leaves undone that a site can do without, with the remedy."""
    outages: tuple[str, ...] = ()
    """The ids of those that are open. They are the cluster's trouble, and not finishd's."""
    busy_s: float = 0
    """The longest that one of its helper threads has been at a single piece of work."""
    sources: tuple[SourceHealth, ...] = ()
    brokers: tuple[BrokerHealth, ...] = ()
    counts: Mapping[str, int] = {}
    """Totals since the start."""

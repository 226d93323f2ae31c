"""What the daemon and a reader process say to each other about one turn at a user's log.

Paths travel as bytes, which need not be UTF-8.
"""

import msgspec

from finishd.follow.log import Memory
from finishd.follow.mark import Mark
from finishd.model.ending import Scheduler
from finishd.stages.ingest.chunks import Chunk


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    state_dir: bytes
    scheduler: Scheduler
    cluster: str | None
    timezone: str | None


class Request(msgspec.Struct, frozen=True, kw_only=True):
    path: bytes
    archives: list[bytes]
    memory: Memory | None


class Marked(msgspec.Struct, frozen=True, tag=True):
    key: str
    mark: Mark | None


class Gap(msgspec.Struct, frozen=True, tag=True):
    file: bytes
    offset: int
    reason: str


class Withdrawn(msgspec.Struct, frozen=True, tag=True):
    file: bytes
    first: int
    last: int
    since: float


Change = Chunk | Marked | Gap | Withdrawn


class Turn(msgspec.Struct, frozen=True, kw_only=True):
    """The fields after `unfinished` are those of `FollowedLog`."""

    changes: list[Change] = []
    """To be stored in this order, all or none."""
    unfinished: bool = False
    """The time was up before the pass was."""
    memory: Memory | None = None
    unread_bytes: int = 0
    unsettled: bool = False
    watchful: bool = False
    problem: str | None = None

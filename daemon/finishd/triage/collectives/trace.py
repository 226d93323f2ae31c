"""The little of one rank's dump that the comparison needs, so that thousands fit in memory."""

import functools
from collections import defaultdict
from enum import Enum
from typing import NamedTuple

from finishd_parsers.flight.dump import Dump, Entry

DEFAULT_GROUP = "0"

_MOST_GROUPS = 64
_CALLS_KEPT = 16
_MOST_PEERS = 64


class Stand(Enum):
    QUEUED = "queued"
    STARTED = "started"
    """On the device. Only with TORCH_NCCL_ENABLE_TIMING."""
    DONE = "done"
    LEFT = "left"
    """It is over, and may have finished or timed out."""


class Call(NamedTuple):
    name: str
    shared_input: str | None
    needs_all: bool
    stand: Stand

    @property
    def is_open(self) -> bool:
        return self.stand in (Stand.QUEUED, Stand.STARTED)

    @property
    def words(self) -> str:
        return f"{self.name} of {self.shared_input}" if self.shared_input else self.name


class Part(NamedTuple):
    """One rank's part in one group. Collectives have numbers, which all its ranks share."""

    description: str
    pg_id: int
    calls: dict[int, Call]
    """By number: the first that are open, and the last."""
    begun: int
    finished: int
    """How far it is known to have come. Both are 0 before the first collective."""
    transfers: dict[int, str]
    """The open sends and receives, by the peer's index in the group."""
    numbered_alike: bool
    """Old versions count a batch of sends as a collective, though few ranks take part in it."""


class Trace(NamedTuple):
    parts: dict[str, Part]
    """By the group's name. The group of the newest call is last."""
    members: dict[str, tuple[int, ...]]
    world_size: int
    """At least."""
    finished_by_id: dict[int, int]
    """By `pg_id`, for groups of which no entry is left."""
    has_backlog: bool
    """Whether the counters show an unfinished call."""
    first_call_at: float | None
    last_call_at: float | None
    timeout_s: float


_shared_call = functools.lru_cache(maxsize=4096)(Call)


def trace_of(dump: Dump) -> Trace:
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in dump.entries:
        entries = groups.pop(name := entry.process_group[0], [])
        # A group that was destroyed and made again has its old name, and counts from the start.
        if entries and entries[-1].pg_id != entry.pg_id:
            entries = []
        entries.append(entry)
        groups[name] = entries
    parts = {name: _part(groups[name]) for name in list(groups)[-_MOST_GROUPS:]}
    times = [entry.time_created_ns / 1e9 for entry in dump.entries if entry.time_created_ns > 0]
    statuses = list(dump.statuses.items())[:_MOST_GROUPS]
    return Trace(
        parts=parts,
        members={name: dump.members[name] for name in parts if dump.members.get(name)},
        world_size=max((max(ranks) + 1 for ranks in dump.members.values() if ranks), default=0),
        finished_by_id={pg_id: each.last_completed_collective for pg_id, each in statuses},
        has_backlog=any(
            each.last_enqueued_collective > each.last_completed_collective for _, each in statuses
        ),
        first_call_at=min(times, default=None),
        last_call_at=max(times, default=None),
        timeout_s=max((entry.timeout_ms for entry in dump.entries), default=0) / 1000,
    )


def _part(entries: list[Entry]) -> Part:
    collectives: dict[int, Entry] = {}
    transfers: list[Entry] = []
    numbered_alike = True
    for before, entry in zip([None, *entries], entries, strict=False):
        if entry.closes_batch and (entry.is_p2p or (before and before.peer is not None)):
            numbered_alike &= entry.is_p2p
            while transfers and _stand(entry) is Stand.DONE and _in_batch(transfers[-1], entry):
                transfers.pop()
        elif not entry.is_p2p and entry.peer is None:
            collectives[entry.collective_seq_id] = entry
        elif _stand(entry) in (Stand.QUEUED, Stand.STARTED):
            transfers.append(entry)
    numbers = sorted(collectives)
    done = max((each for each in numbers if _stand(collectives[each]) is Stand.DONE), default=0)
    undone = [each for each in numbers if each > done]
    pending = [each for each in undone if not collectives[each].retired]
    # A device takes a group's collectives in order, and a dump may leave out the finished ones.
    in_order = undone and not entries[-1].on_host
    return Part(
        description=entries[-1].process_group[1],
        pg_id=entries[-1].pg_id,
        calls={
            number: _call(collectives[number], number <= done)
            for number in sorted({*pending[:_CALLS_KEPT], *numbers[-_CALLS_KEPT:]})
        },
        begun=max(numbers, default=0),
        finished=undone[0] - 1 if in_order else done,
        transfers={
            each.peer: each.call.partition(" ")[0]
            for each in reversed(transfers[-_MOST_PEERS:])
            if each.peer is not None
        },
        numbered_alike=numbered_alike,
    )


def _in_batch(entry: Entry, closer: Entry) -> bool:
    same_collective = entry.collective_seq_id == closer.collective_seq_id
    return entry.p2p_seq_id == closer.p2p_seq_id if closer.is_p2p else same_collective


def _call(entry: Entry, done: bool) -> Call:
    stand = Stand.DONE if done else _stand(entry)
    return _shared_call(entry.call, entry.shared_input, entry.needs_all, stand)


def _stand(entry: Entry) -> Stand:
    if entry.state == "completed":
        return Stand.DONE
    if entry.retired:
        return Stand.LEFT
    return Stand.STARTED if entry.state == "started" else Stand.QUEUED

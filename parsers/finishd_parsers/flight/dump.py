"""One rank's dump, as a pickle or as JSON, from PyTorch 2.4 on."""

import functools
import math
import re
from typing import Annotated, Any, NamedTuple

import msgspec

from finishd_parsers.flight.plain_pickle import MAX_CONTAINERS, load_plain
from finishd_parsers.text import decode_file

MAX_DUMP_BYTES = 32 * 2**20
"""A ring of the usual 2,000 entries takes about 1 MB."""
MAX_RANKS = 2**18
TOO_LARGE = f"it is larger than {MAX_DUMP_BYTES // 2**20} MiB"

_MAX_ENTRIES = 100_000
_MAX_GROUPS = 10_000
_MAX_FIELDS = 100
_MAX_MEMBERS_CHARS = 8 * 2**20
_MAX_TENSORS = _MAX_DIMENSIONS = 16
_PEER = re.compile(r"(?:send|recv) \d{1,7} ?(?:->|<-) ?(\d{1,7})")

# The names are those of NCCL, gloo and XCCL, less their underscores.
_ALL_TO_EACH = ("allreduce", "allgather", "reducescatter", "barrier")
_SAME_INPUT = ("allreduce", "allgatherbase", "reducescatterbase", "broadcast", "reduce")

_Name = Annotated[str, msgspec.Meta(max_length=256)]
_Number = Annotated[int, msgspec.Meta(ge=-1, le=2**63 - 1)]


class DumpError(ValueError):
    """The text says why the bytes are not read as a dump."""


class Entry(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One call. The names are PyTorch's own."""

    record_id: _Number = -1
    pg_id: _Number = -1
    """The number of the group in this process alone."""
    process_group: tuple[_Name, _Name]
    """The group's name, which all its ranks share, and its description."""
    collective_seq_id: _Number
    p2p_seq_id: _Number = 0
    is_p2p: bool = False
    profiling_name: _Name
    state: _Name = ""
    retired: bool = False
    time_created_ns: _Number = 0
    timeout_ms: _Number = 0
    # Untyped, since checking them would walk whatever a pickle has shared.
    input_sizes: Any = None
    input_dtypes: Any = None

    @property
    def call(self) -> str:
        """Such as `all_reduce`, or `send 0->3`."""
        return self.profiling_name.rpartition(":")[2]

    @property
    def on_host(self) -> bool:
        """gloo never marks a call as completed, and retires one that timed out like any other."""
        return self.profiling_name.startswith("gloo:")

    @property
    def peer(self) -> int | None:
        """The other side of a send or a receive, as an index into the group's ranks."""
        found = _PEER.match(self.call)
        return int(found[1]) if found else None

    @property
    def closes_batch(self) -> bool:
        """The calls of a batch are never marked as done. This entry follows them, and is."""
        return self.call == "coalesced"

    @property
    def needs_all(self) -> bool:
        """Whether no rank can finish the call before all have begun it, unlike a broadcast."""
        return self.call.replace("_", "").startswith(_ALL_TO_EACH)

    @property
    def shared_input(self) -> str | None:
        """Such as `64 Float`, for a call to which every rank must give as many of one type."""
        sizes, types = self.input_sizes, self.input_dtypes
        if self.call.replace("_", "") not in _SAME_INPUT or not _is_list(sizes, list, _MAX_TENSORS):
            return None
        if not sizes or not all(_is_list(each, int, _MAX_DIMENSIONS) for each in sizes):
            return None
        kind = types[0][:32] if types and _is_list(types, str, _MAX_TENSORS) else "values"
        return f"{sum(map(math.prod, sizes))} {kind}"


def _is_list(value: object, kind: type, longest: int) -> bool:
    if not isinstance(value, list) or len(value) > longest:
        return False
    return all(type(each) is kind and (kind is not int or 0 <= each < 2**63) for each in value)  # type: ignore[operator]


class Status(msgspec.Struct, frozen=True, kw_only=True):
    """A group's counters. Where it also sends and receives, they are of whichever came last."""

    last_enqueued_collective: _Number = -1
    last_completed_collective: _Number = -1


class _Group(msgspec.Struct, frozen=True):
    ranks: str = ""


class _File(msgspec.Struct, frozen=True, kw_only=True):
    version: _Name
    pg_config: dict[_Name, _Group] = {}
    pg_status: dict[int, Status] = {}
    entries: list[Entry] = []


class Dump(NamedTuple):
    members: dict[str, tuple[int, ...]]
    """The global ranks of each group, by its name."""
    statuses: dict[int, Status]
    """By `pg_id`."""
    entries: list[Entry]
    """Oldest first. They may be the last of many, or only the unfinished ones."""


def parse_dump(data: bytes) -> Dump:
    """Raises DumpError."""
    if len(data) > MAX_DUMP_BYTES:
        raise DumpError(TOO_LARGE)
    try:
        tree = load_plain(data) if data[:1] == b"\x80" else _load_json(data)
    except ValueError as error:
        raise DumpError(str(error)) from None
    if not isinstance(tree, dict) or not {"entries", "pg_config", "pg_status"} & tree.keys():
        raise DumpError("it is no flight-recorder dump")
    limits = {"entries": _MAX_ENTRIES, "pg_config": _MAX_GROUPS, "pg_status": _MAX_GROUPS}
    for key, most in limits.items():
        if tree.get(key) is None:
            tree.pop(key, None)
        else:
            _check_size(tree[key], key, most)
    try:
        # Not strict, because JSON has the counters as text.
        file = msgspec.convert(tree, _File, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise DumpError(f"it is no dump of PyTorch 2.4 or newer: {str(error)[:200]}") from None
    if sum(len(group.ranks) for group in file.pg_config.values()) > _MAX_MEMBERS_CHARS:
        raise DumpError("its groups have too many ranks")
    members = {name: _ranks(group.ranks) for name, group in file.pg_config.items()}
    return Dump(members, file.pg_status, sorted(file.entries, key=lambda entry: entry.record_id))


def _check_size(items: object, key: str, most: int) -> None:
    if not isinstance(items, list | dict):
        return
    if len(items) > most:
        raise DumpError(f"its {key} has more than {most:,} items")
    # A pickle can have one huge record stand for each item.
    records = items.values() if isinstance(items, dict) else items
    if any(isinstance(each, dict) and len(each) > _MAX_FIELDS for each in records):
        raise DumpError(f"an item of its {key} has more than {_MAX_FIELDS} fields")


def _load_json(data: bytes) -> object:
    if not data:
        raise ValueError("it is empty")
    if b"{" not in data[:256]:
        raise ValueError("it is neither JSON nor a pickle of protocol 2 or newer")
    if data.count(b"[") + data.count(b"{") > MAX_CONTAINERS or data.count(b",") > 4_000_000:
        raise ValueError("it holds too many values")
    try:
        return msgspec.json.decode(decode_file(data))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


@functools.lru_cache(maxsize=32)
def _ranks(text: str) -> tuple[int, ...]:
    """Cached, so that the dumps of thousands of ranks share one list of them all."""
    try:
        ranks = msgspec.json.decode(text or "[]", type=tuple[int, ...])
    except (ValueError, RecursionError):
        raise DumpError("a group's ranks are no list of numbers") from None
    if ranks and not (min(ranks) >= 0 and max(ranks) < MAX_RANKS and len(ranks) <= MAX_RANKS):
        raise DumpError(f"a group has a rank that is not from 0 to {MAX_RANKS - 1:,}")
    return ranks

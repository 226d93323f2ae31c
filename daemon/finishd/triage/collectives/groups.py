"""The ranks' traces side by side, one process group at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from finishd.triage.collectives.trace import DEFAULT_GROUP, Call, Part, Stand, Trace


class Wait(NamedTuple):
    """A call that has not finished. `number` is None for a send or a receive."""

    group: str
    number: int | None
    call: str
    waiting: Sequence[int]
    late: Sequence[int] = ()
    """The ranks that have not begun it."""
    stuck: Sequence[int] = ()
    """Those that have, but whose device is behind those of the others."""
    unseen: Sequence[int] = ()
    """Those that it needs, of which there is no dump."""
    certain: bool = True
    """False if it may have finished after all."""


class Clash(NamedTuple):
    """A collective for which ranks made different calls. The commonest call is first."""

    group: str
    number: int
    calls: list[tuple[str, list[int]]]


class Group:
    def __init__(self, name: str, members: Sequence[int], traces: Mapping[int, Trace]) -> None:
        self._name, self._members, self._traces = name, members, traces
        self._seen = [rank for rank in members if rank in traces]
        self._unseen = [rank for rank in members if rank not in traces]
        self._parts: dict[int, Part] = {
            rank: part for rank in self._seen if (part := traces[rank].parts.get(name))
        }
        said = next((part.description for part in self._parts.values()), "")
        plain = said in ("", "undefined", "default_pg")
        self.label = "the default group" if name == DEFAULT_GROUP else f"group {name}"
        self.label += "" if plain else f" ({said})"
        self._calls: dict[int, dict[int, Call]] = defaultdict(dict)
        self._comparable = all(part.numbered_alike for part in self._parts.values())
        for rank, part in self._parts.items():
            for number, call in part.calls.items():
                self._calls[number][rank] = call

    def clash(self) -> Clash | None:
        """The first collective that has not finished, and on which the ranks disagree."""
        for number, calls in sorted(self._calls.items()) if self._comparable else ():
            if all(call.stand is Stand.DONE for call in calls.values()):
                continue
            by_name = len({call.name for call in calls.values()}) > 1
            sides: dict[str, list[int]] = defaultdict(list)
            for rank, call in calls.items():
                if by_name or call.shared_input:
                    sides[call.name if by_name else call.words].append(rank)
            if len(sides) > 1:
                return Clash(self.label, number, sorted(sides.items(), key=lambda s: -len(s[1])))
        return None

    def waits(self) -> Iterator[Wait]:
        yield from self._collective_waits()
        for rank, part in self._parts.items():
            for index, call in part.transfers.items():
                peer = self._members[index] if index < len(self._members) else None
                wait = Wait(self.label, None, call, [rank])
                if peer is None:
                    yield wait
                else:
                    known = peer in self._traces
                    yield wait._replace(late=[peer]) if known else wait._replace(unseen=[peer])

    def _collective_waits(self) -> Iterator[Wait]:
        waiting = {rank: at for rank in self._parts if (at := self._waits_from(rank)) is not None}
        if not waiting or not self._comparable:
            for rank, at in waiting.items():
                yield Wait(self.label, at, self._calls[at][rank].name, [rank])
            return
        begun, finished = self._positions()
        least_begun, most_begun = min(begun.values()), max(begun.values())
        # Ranks stop at few places, and only the first of them are of interest.
        for number in sorted({*sorted(set(waiting.values()))[:8], least_begun + 1}):
            inside = [rank for rank, at in waiting.items() if at <= number <= begun[rank]]
            calls = self._calls.get(number) or self._calls[most_begun]
            call = next((calls[rank] for rank in inside if rank in calls), None)
            if call is None:
                continue
            late = [rank for rank in self._seen if begun[rank] < number]
            certain = bool(late) or any(each.is_open for each in calls.values())
            if certain or self._unseen:
                stuck = [] if late else self._stuck(number, inside, finished)
                if late:
                    inside = [rank for rank in waiting if begun[rank] >= number]
                yield Wait(
                    self.label, number, call.name, inside, late, stuck, self._unseen, certain
                )

    def _waits_from(self, rank: int) -> int | None:
        """Its first open collective, or else its very last call, which may have timed out."""
        calls = self._parts[rank].calls
        if not calls:
            return None
        if (first := next((n for n, call in calls.items() if call.is_open), None)) is not None:
            return first
        was_last = next(reversed(self._traces[rank].parts)) == self._name
        return max(calls) if was_last and calls[max(calls)].stand is Stand.LEFT else None

    def _positions(self) -> tuple[dict[int, int], dict[int, int]]:
        """The last collective that each rank has begun, and has finished."""
        begun = {rank: part.begun for rank, part in self._parts.items() if part.calls}
        finished = {rank: self._parts[rank].finished for rank in begun}
        # A rank with no entry has only counters, by a number that is most often that of its peers.
        pg_id = Counter(part.pg_id for part in self._parts.values()).most_common(1)[0][0]
        least, most = min(finished.values()), max(begun.values())
        for rank in self._seen:
            if rank not in begun:
                count = self._traces[rank].finished_by_id.get(pg_id, 0)
                begun[rank] = finished[rank] = count if least <= count <= most else least
        return begun, finished

    def _stuck(self, number: int, inside: list[int], finished: dict[int, int]) -> list[int]:
        calls = {rank: call for rank in inside if (call := self._calls[number].get(rank))}
        behind = [rank for rank, call in calls.items() if call.is_open and call.needs_all]
        if max(finished.values()) >= number:
            # Where most are behind, the others have more likely given up than finished.
            return behind if 2 * len(behind) <= len(self._seen) else []
        if any(call.stand is Stand.STARTED for call in calls.values()):
            return [rank for rank in calls if not _device_waits(self._traces[rank])]
        return []


def groups_of(traces: Mapping[int, Trace], world_size: int) -> list[Group]:
    """Groups that were split from one may share a name, so their first rank tells them apart."""
    members: dict[tuple[str, int], Sequence[int]] = {}
    callers: dict[str, list[int]] = defaultdict(list)
    for rank, trace in sorted(traces.items()):
        for name in trace.parts:
            if ranks := trace.members.get(name):
                members.setdefault((name, ranks[0]), ranks)
            else:
                callers[name].append(rank)
    # gloo lists no group's ranks under the group's name.
    for name, seen in callers.items():
        members.setdefault((name, 0), range(world_size) if name == DEFAULT_GROUP else seen)
    return [Group(name, ranks, traces) for (name, _), ranks in members.items()]


def _device_waits(trace: Trace) -> bool:
    return any(
        part.transfers or any(call.stand is Stand.STARTED for call in part.calls.values())
        for part in trace.parts.values()
    )

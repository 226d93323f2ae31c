"""Which ranks hold a job up. Most ranks that lag only wait for another, and are not named."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

import msgspec

from finishd.model.collectives import Finding
from finishd.triage.collectives.groups import Clash, Wait, groups_of
from finishd.triage.collectives.trace import Trace

_MOST_SPANS = 8
_RUNS_APART_S = 3600


class Analysis(msgspec.Struct, frozen=True, kw_only=True):
    finding: Finding
    ranks: tuple[int, ...] = ()
    """Those at fault. Empty unless the finding is `missing` or `mismatch`."""
    summary: str
    world_size: int = 0
    without_dump: tuple[int, ...] = ()


def analyze(traces: Mapping[int, Trace], *, hung: bool = False) -> Analysis:
    """`traces` are by rank, and not empty. `hung` says that the job is known to have hung."""
    world_size = max(max(traces) + 1, *(trace.world_size for trace in traces.values()))
    absent = tuple(rank for rank in range(world_size) if rank not in traces)
    groups = groups_of(traces, world_size)
    waits = [wait for group in groups for wait in group.waits()]
    found = (
        next((_mismatch(clash) for group in groups if (clash := group.clash())), None)
        or _missing(waits)
        or _deadlock(waits)
        or _vanished([wait for wait in waits if wait.certain or hung], len(traces))
        or _nobody(waits, traces.values(), absent)
    )
    return msgspec.structs.replace(found, world_size=world_size, without_dump=absent)


def of_earlier_runs(traces: Mapping[int, Trace]) -> list[int]:
    """Jobs overwrite one another's dumps, and a rank that writes none leaves the old one there."""
    last = {rank: each.last_call_at for rank, each in traces.items() if each.last_call_at}
    if not last:
        return []
    newest = max(last, key=last.__getitem__)
    since = last[newest] - max(_RUNS_APART_S, 2 * traces[newest].timeout_s)
    return sorted(rank for rank, at in last.items() if at < since)


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as `rank 2` or `ranks 0-3, 9`."""
    ordered = sorted(set(ranks))
    runs = [[r for _, r in run] for _, run in groupby(enumerate(ordered), lambda p: p[1] - p[0])]
    spans = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    rest = sum(map(len, runs[_MOST_SPANS:]))
    listed = ", ".join(spans[:_MOST_SPANS]) + (f" and {rest:,} more" if rest else "")
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {listed}"


def _mismatch(clash: Clash) -> Analysis:
    """Those who differ from most. In a tie nothing says who is right, so all are named."""
    usual, *odd = clash.calls
    blamed = odd if len(usual[1]) > len(odd[0][1]) else clash.calls
    said = ", ".join(f"{name_ranks(ranks)} called {call}" for call, ranks in odd[:3])
    return _found(
        Finding.MISMATCH,
        (rank for _, ranks in blamed for rank in ranks),
        f"{said} as collective {clash.number} of {clash.group}, where {name_ranks(usual[1])}"
        f" called {usual[0]}.",
    )


def _missing(waits: list[Wait]) -> Analysis | None:
    busy = _busy(waits)
    blamed: set[int] = set()
    clauses = []
    # A collective says more than a send, and a small group more than a large one.
    for wait in sorted(waits, key=lambda each: (each.number is None, -len(each.late))):
        if stuck := set(wait.stuck) - blamed:
            clauses.append(f"the device of {name_ranks(stuck)} is stuck at {_place(wait)}")
        if idle := set(wait.late) - busy - blamed:
            clauses.append(
                f"{name_ranks(idle)} never joined {_place(wait)}, where"
                f" {name_ranks(wait.waiting)} waited"
            )
        blamed |= stuck | idle
    if not blamed:
        return None
    if len(clauses) > 2:
        clauses[2:] = [f"in all, {name_ranks(blamed)} held the job up"]
    return _found(Finding.MISSING, blamed, "; ".join(clauses) + ".")


def _deadlock(waits: list[Wait]) -> Analysis | None:
    """Two collectives, each of which lacks a rank that is in the other."""
    lacking = [wait for wait in waits if wait.number is not None and wait.late][:200]
    sides = [(wait, set(wait.waiting), set(wait.late)) for wait in lacking]
    for one, in_one, late_for_one in sides:
        for other, in_other, late_for_other in sides:
            if (these := in_one & late_for_other) and (those := in_other & late_for_one):
                fewer = these if len(these) < len(those) else those
                return _found(
                    Finding.MISMATCH,
                    these | those if len(these) == len(those) else fewer,
                    f"{name_ranks(these)} called {_place(one)} first, and {name_ranks(those)}"
                    f" {_place(other)}, so they wait for each other.",
                )
    return None


def _vanished(waits: list[Wait], dumps: int) -> Analysis | None:
    """A rank that is dead or frozen writes no dump. If many have none, the files are elsewhere."""
    needy = [wait for wait in waits if wait.unseen and (wait.number is None or not wait.late)]
    unseen = {rank for wait in needy for rank in wait.unseen}
    if not unseen or len(unseen) >= max(dumps, 2):
        return None
    first = max(needy, key=lambda wait: len(wait.waiting))
    return _found(
        Finding.MISSING,
        unseen,
        f"{name_ranks(unseen)} left no dump, and {name_ranks(first.waiting)} waited in"
        f" {_place(first)}.",
    )


def _nobody(waits: list[Wait], traces: Collection[Trace], absent: Sequence[int]) -> Analysis:
    lacks = f" There is no dump of {name_ranks(absent)}." if absent else ""
    if certain := [wait for wait in waits if wait.certain]:
        first = max(certain, key=lambda wait: len(wait.waiting))
        said = f"{name_ranks(first.waiting)} waited in {_place(first)}, and no rank stands out."
        if not absent and first.number is not None and not first.late:
            said += " All had joined it, which points to the network or a device."
    elif waits:
        said = f"the dumps do not say whether their last call, {_place(waits[0])}, finished."
    elif any(trace.has_backlog and not trace.parts for trace in traces):
        said = "calls were unfinished, but the dumps were written without their entries."
    elif not any(trace.parts or trace.finished_by_id for trace in traces):
        said = "the recorder was off. Run the job with TORCH_FR_BUFFER_SIZE=2000."
    elif absent:
        said = "no rank with a dump was waiting."
    else:
        return _found(Finding.NONE, (), "no rank was waiting for another.")
    return _found(Finding.UNDECIDED, (), said + lacks)


def _busy(waits: list[Wait]) -> set[int]:
    return {rank for wait in waits if wait.certain for rank in wait.waiting}


def _place(wait: Wait) -> str:
    if wait.number is None:
        return f"a {'send' if wait.call == 'send' else 'receive'} in {wait.group}"
    return f"{wait.call} {wait.number} of {wait.group}"


def _found(finding: Finding, ranks: Iterable[int], said: str) -> Analysis:
    return Analysis(finding=finding, ranks=tuple(sorted(ranks)), summary=said[0].upper() + said[1:])

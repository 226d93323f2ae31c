"""Put the tasks of an array, or any other attempts, together by why they ended."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from finishd.model.ending import Ending
from finishd.model.verdict import Cause, Verdict

_MOST_FAULTS = 3
"""A cause with more different errors than this is one group."""
_TASK = re.compile(r"(\d+[_.\[])(\d{1,9})\]?")


class Judged(Protocol):
    @property
    def ending(self) -> Ending | None: ...
    @property
    def verdict(self) -> Verdict | None: ...


Member = TypeVar("Member", bound=Judged)


class Group(NamedTuple, Generic[Member]):
    cause: Cause | None
    """None if they have no verdict yet."""
    members: list[Member]
    faults: int = 1
    """How many different errors they have."""


def cause_of(each: Judged) -> Cause | None:
    if each.verdict:
        return each.verdict.cause
    return Cause.COMPLETED if each.ending and not each.ending.needs_verdict else None


def by_cause(attempts: Iterable[Member]) -> list[Group[Member]]:
    """The largest first, but what was cancelled or has completed goes last."""
    causes: dict[Cause | None, dict[str | None, list[Member]]]
    causes = defaultdict(lambda: defaultdict(list))
    for each in attempts:
        cause = cause_of(each)
        varies = each.verdict and cause is not Cause.COMPLETED
        causes[cause][each.verdict.fingerprint if varies and each.verdict else None].append(each)
    groups: list[Group[Member]] = []
    for cause, faults in causes.items():
        alike = sorted(faults.values(), key=len, reverse=True)
        if len(alike) > _MOST_FAULTS:
            groups.append(Group(cause, list(itertools.chain(*alike)), len(alike)))
        else:
            groups += [Group(cause, members) for members in alike]
    last = {Cause.CANCELLED: 1, None: 2, Cause.COMPLETED: 3}
    return sorted(groups, key=lambda group: (last.get(group.cause, 0), -len(group.members)))


def in_order(job_id: str) -> list[int]:
    """A key by which task 9 comes before task 10."""
    return [int(number) for number in re.findall(r"\d{1,18}", job_id)]


def id_ranges(job_ids: Sequence[str], most: int = 6) -> str:
    """Such as `4120_[1-5,9], 4127`, with at most `most` numbers and ranges."""
    families: dict[str, list[int]] = defaultdict(list)
    for job_id in sorted(set(job_ids), key=in_order):
        task = _TASK.fullmatch(job_id)
        families[task[1] if task else job_id] += [int(task[2])] if task else []
    said, room = [], most
    for stem, indices in families.items():
        if room <= 0:
            said.append("…")
            break
        spans = _spans(indices)
        listed = ",".join(spans[:room] + ["…"] * (len(spans) > room))
        room -= len(spans) or 1
        bare = len(indices) < 2 and not (indices and stem.endswith("["))
        said.append(f"{stem}{listed}" if bare else f"{stem.removesuffix('[')}[{listed}]")
    return ", ".join(said)


def _spans(indices: list[int]) -> list[str]:
    runs = itertools.groupby(enumerate(indices), key=lambda pair: pair[1] - pair[0])
    spans = ([index for _, index in run] for _, run in runs)
    return [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]

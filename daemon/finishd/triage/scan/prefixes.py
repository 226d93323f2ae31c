"""The prefixes that launchers and libraries put before a line, and who they say printed it."""

import functools
import re

import msgspec

from finishd.triage.rules.expression import Expression

_PREFIX = re.compile(
    r"(?: {0,6}\d{1,6}: |\[[^\]]{1,60}\](?:(?:<std\w+>)?: ?| )|\([^)]{0,80}pid=[^)]{1,80}\) "
    r"|\d{4}-\d\d-\d\dT[\d:.]+Z )*"
)
_HOST = r"([A-Za-z][\w.-]{0,80})"
_TASK = re.compile(r" {0,6}(\d{1,6}): ")
_RANK = Expression(
    r"\[rank ?(\d{1,7})\]|\[\d+,(\d{1,7})\]<std|[\[(](?:[^\]]{0,60} )?rank[ =:]+(\d{1,7})[\])]",
    re.IGNORECASE,
)
_LOCAL = re.compile(r"\[default\d+\]|pid=\d+")
_HOSTS = Expression(
    rf"(?:^|[ :\]]){_HOST}:\d+:\d+ \[\d+\] "  # NCCL
    rf"|\[(?!rank|default|pid|tid|line){_HOST}(?<!\.py)(?<!\.c)(?<!\.cc)(?<!\.cu)(?<!pp)(?<!\.h)"
    r":\d+(?::\d+: ?\d+| *:\d+)?\]"  # Open MPI, UCX and torchrun's --tee
    rf"|\d\d:\d\d:\d\d\S* {_HOST} kernel: "
    rf"|slurmstepd-{_HOST}: error: (?!\*\*\*)"
    r"|^ ?([A-Za-z][\w.-]{0,60}\d): (?=\[|NVRM)"  # pdsh
)


class Speaker(msgspec.Struct, frozen=True, gc=False):
    task: int | None
    """The label of `srun -l`. Under torchrun a task is a whole node's launcher."""
    rank: int | None
    process: str | None
    host: str | None

    def may_be(self, other: "Speaker") -> bool:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return all(None in pair or pair[0] == pair[1] for pair in pairs)


def speaker_of(line: str) -> Speaker:
    head = line[:240]
    task, rank = _TASK.match(head), _RANK.search(head)
    process, host = _LOCAL.search(head), _HOSTS.search(head)
    return Speaker(
        task=int(task[1]) if task else None,
        rank=int(rank[rank.lastindex or 0]) if rank else None,
        process=process[0] if process else None,
        host=host[host.lastindex or 0] if host else None,
    )


@functools.lru_cache(maxsize=64)
def without_prefix(line: str) -> str:
    """The line as the program wrote it, before launchers labelled it."""
    prefix = _PREFIX.match(line)
    return line[prefix.end() :] if prefix else line

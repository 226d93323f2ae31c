"""The names of Slurm's output files, from sbatch's patterns.

From 25.11 slurmstepd and the commands share the code that expands a pattern, so the commands are
asked. Before that, `--expand-patterns` is missing or gets `%N` and `%s` wrong, and the work is
done here, as slurmstepd did it.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from finishd.schedulers.jobs import absolute
from finishd.schedulers.slurm.commands import SlurmCommands

_PATTERN = re.compile(r"%([0-9]{0,9})(.)", re.DOTALL)
_THE_SAME_EVERYWHERE = frozenset("AaJjnstux%")
_NO_TASK = "4294967294"
_MAX_WIDTH = 10


class Writer(NamedTuple):
    """The attempt that opened a file. None is a value that is not known."""

    raw_id: str
    array_id: str
    task: str
    user: str
    name: str
    workdir: str
    node: str | None
    restarts: int | None = None


class Dialect(NamedTuple):
    """How a cluster expands patterns."""

    release: tuple[int, int] = (0, 0)
    host_names: dict[str, str] = {}

    @property
    def slurm_expands(self) -> bool:
        return self.release >= (25, 11)

    def file(self, pattern: str, writer: Writer) -> str | None:
        """The file of the batch step; None if its name holds a value that is not known."""
        raw_id, task, workdir = writer.raw_id, writer.task, writer.workdir
        # For a job that names no file, squeue 22.05 makes up a name that is wrong for a task.
        if pattern in ("", f"{workdir}/slurm-{raw_id}.out"):
            pattern = "slurm-%A_%a.out" if task else "slurm-%j.out"
        if "\\" in pattern:
            return absolute(pattern.replace("\\", ""), workdir)
        numbers: dict[str, str | None] = {
            "A": writer.array_id if task else raw_id,
            "a": task or _NO_TASK,
            **dict.fromkeys("Jj", raw_id),
            **dict.fromkeys("nt", "0"),
        }
        node = writer.node and self.host_names.get(writer.node, writer.node)
        words = {"%": "%", "N": node, "s": "batch", "u": writer.user, "x": writer.name}
        if self.release >= (24, 11):
            numbers["b"] = (task or _NO_TASK)[-1]
        if self.slurm_expands:
            numbers["r"] = None if writer.restarts is None else str(writer.restarts)
            words["S"] = None
        values = numbers | words
        if any(values.get(letter, "") is None for letter in _letters([pattern])):
            return None

        def expand(match: re.Match[str]) -> str:
            if match[2] not in values:
                # Before 25.11 an unknown letter keeps its `%` only if no width comes between.
                return match[0][1:] if match[1] and not self.slurm_expands else match[0]
            width = min(int(match[1] or 0), _MAX_WIDTH) if match[2] in numbers else 0
            return (values[match[2]] or "").zfill(width)

        return absolute(_PATTERN.sub(expand, pattern), workdir)


def is_plain(*patterns: str) -> bool:
    """Whether every version gives these the same names, in every attempt."""
    return _letters(patterns) <= _THE_SAME_EVERYWHERE


def dialect_for(commands: SlurmCommands, program: str, patterns: Iterable[str]) -> Dialect:
    """Asks only what these patterns depend on. Raises SchedulerUnavailableError."""
    letters = _letters(patterns)
    if letters <= _THE_SAME_EVERYWHERE:
        return Dialect()
    dialect = Dialect(commands.release(program))
    # Before 25.11, `%N` is the name of the host and not of the node.
    if "N" in letters and not dialect.slurm_expands and commands.exist("sinfo"):
        return dialect._replace(host_names=commands.host_names())
    return dialect


def _letters(patterns: Iterable[str]) -> set[str]:
    return {letter for pattern in patterns for _, letter in _PATTERN.findall(pattern)}

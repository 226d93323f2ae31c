"""Slurm's dependency lists, as squeue prints them and as users write them."""

import re
from itertools import takewhile
from typing import NamedTuple

SINGLETON = "singleton"
WHOLE_ARRAY = "*"

_TERM = re.compile(r"(singleton|after[a-z]*)?:?([0-9_*+:]*)(?:\((\w+)\))?")
_TARGET = re.compile(r"([0-9]{1,10})(?:_([0-9]{1,10}|\*))?(?:\+([0-9]{1,10}))?")
# sbatch takes any unambiguous start of a long option, and short ones in a bunch.
_OPTION = re.compile(r"""(?<!\S)(?:-[HOQWksv]*d\s*|--dep[a-z]*[=\s]\s*)["']?([\w:,?+*]+)""")


class Term(NamedTuple):
    """One condition on one job. Slurm drops it from a job's list once it is met."""

    kind: str
    job: str = ""
    task: str = ""
    delay_minutes: int = 0
    failed: bool = False

    @property
    def target(self) -> str:
        return f"{self.job}_{self.task}" if self.task else self.job

    @property
    def text(self) -> str:
        """As `scontrol update` takes it."""
        delay = f"+{self.delay_minutes}" if self.delay_minutes else ""
        return f"{self.kind}:{self.target}{delay}" if self.job else self.kind


def terms_in(dependency: str) -> tuple[Term, ...]:
    terms = []
    for part in re.split("[,?]", dependency.lower()):
        if not (found := _TERM.fullmatch(part)):
            continue
        kind, failed = found[1] or "afterany", found[3] == "failed"
        if kind == SINGLETON:
            terms.append(Term(kind, failed=failed))
        for job, task, delay in _TARGET.findall(found[2]):
            terms.append(Term(kind, job, task, int(delay or 0), failed))
    return tuple(terms)


def terms_of_command(line: str) -> tuple[Term, ...]:
    """Slurm keeps the line without its quotes, so a script's own arguments count too."""
    return tuple(term for value in _OPTION.findall(line) for term in terms_in(value))


def terms_of_script(script: str) -> tuple[Term, ...]:
    """sbatch reads no further than the first command."""
    head = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), script.splitlines())
    options = (line.partition(" #")[0] for line in head if line.startswith("#SBATCH"))
    return terms_of_command(" ".join(options))

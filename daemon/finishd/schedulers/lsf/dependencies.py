"""The jobs that depend on an LSF job. A job keeps its `bsub -w` expression after it has started."""

import operator
import re
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from finishd.model.live import LiveJob, Successor

_NAME = r""""[^"]*"|'[^']*'|[^\s,()&|!"'\[]+(?:\[[^\]]*\])?"""
# A job without a test stands for done().
_CONDITION = re.compile(rf"(\w+)\s*\(\s*({_NAME})\s*(?:,([^)]*))?\)|({_NAME})")
_CODE_TEST = re.compile(r"\s*([<>]=?|[=!]=)?\s*([0-9]{1,9})\s*")
_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")
_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_MET_BY_EXIT = ("ended", "exit", "numended", "numexit", "post_done", "post_err")
_OVER = ("DONE", "EXIT")


class Listed(NamedTuple):
    """`number` is the job's id without `element`, which is 0 outside an array."""

    job_id: str
    number: int
    element: int
    user: str
    name: str
    stat: str
    dependency: str
    started_at: datetime | None
    orphaned: bool
    position: int = 0
    """Its place among the elements of its array."""


class Condition(NamedTuple):
    test: str
    job: str
    by_name: bool
    indices: str
    argument: str


class Listing:
    """Every job that LSF knows."""

    def __init__(self, jobs: Iterable[Listed]) -> None:
        in_order = sorted(jobs, key=lambda job: (job.number, job.element))
        arrays = groupby(in_order, key=lambda job: job.number)
        self._jobs = {
            job.job_id: job._replace(position=position)
            for _, elements in arrays
            for position, job in enumerate(elements)
        }
        self._dependents = [
            (job, list(_conditions(job.dependency)))
            for job in self._jobs.values()
            if job.dependency
        ]
        self._unfinished = [job for job in self._jobs.values() if job.stat not in _OVER]
        self._taken_at = time.monotonic()

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._taken_at

    def shows_end_of(self, live: LiveJob) -> bool:
        job = self._jobs.get(live.job_id)
        return job is not None and job.stat in _OVER and job.started_at == live.started_at

    def successors(self, live: LiveJob) -> list[Successor]:
        found = {
            child.job_id: Successor(child.job_id)
            for child, condition in self._on(live)
            if _is_met(condition, live) and self._goes(child, condition, live)
        }
        return list(found.values())

    def orphans(self, live: LiveJob) -> tuple[str, ...]:
        """The children that LSF has killed because the job failed."""
        return tuple(dict.fromkeys(child.job_id for child, _ in self._on(live) if child.orphaned))

    def _on(self, live: LiveJob) -> Iterator[tuple[Listed, Condition]]:
        if parent := self._jobs.get(live.job_id):
            for child, conditions in self._dependents:
                yield from ((child, each) for each in conditions if _names(each, child, parent))

    def _goes(self, child: Listed, condition: Condition, live: LiveJob) -> bool:
        if child.started_at:
            return live.ended_at is None or child.started_at >= live.ended_at
        if child.stat in _OVER:
            return False
        # A condition on several jobs waits for them all, and so for the rerun. A count may not,
        # nor a name, which with JOB_DEP_LAST_SUB stands for one job alone.
        on_all = not condition.test.startswith("num") or condition.argument.strip() == "*"
        number = self._jobs[live.job_id].number
        return not on_all or not any(
            job.number == number and _names(condition, child, job) for job in self._unfinished
        )


def _conditions(expression: str) -> Iterator[Condition]:
    for test, inner, argument, bare in _CONDITION.findall(expression):
        text = inner or bare
        job, _, indices = text.strip("\"'").partition("[")
        by_name = text[0] in "\"'" or not job.isdecimal()
        yield Condition(test.lower() or "done", job, by_name, indices.rstrip("]"), argument)


def _names(condition: Condition, child: Listed, job: Listed) -> bool:
    if child.number == job.number:
        return False
    if condition.by_name:
        # A name stands for jobs of the same user that were there before.
        name, wanted = job.name.partition("[")[0], condition.job
        matches = name.startswith(wanted[:-1]) if wanted.endswith("*") else name == wanted
        earlier = job.number < child.number or child.started_at is None
        if not (matches and earlier and job.user == child.user):
            return False
    elif condition.job != str(job.number):
        return False
    if condition.indices == "*":
        # Elements pair off by position, which is unsure once LSF has forgotten some.
        return child.element in (0, job.element) or child.position == job.position
    ranges = _RANGE.findall(condition.indices)
    return not ranges or any(
        job.element in range(int(first), int(last or first) + 1, int(step or 1))
        for first, last, step in ranges
    )


def _is_met(condition: Condition, live: LiveJob) -> bool:
    code, test = live.details.get("exit_code", ""), _CODE_TEST.fullmatch(condition.argument)
    if condition.test == "exit" and test and code.isdecimal():
        return bool(_OPERATORS[test[1] or "=="](int(code), int(test[2])))
    return condition.test in _MET_BY_EXIT

"""Work out the dependencies that make a failed job's `afterok` children wait for its rerun.

Slurm never looks at a failed term again, but it tests a list anew when it is set again.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from finishd.schedulers.slurm.dependencies import WHOLE_ARRAY, Term
from finishd.schedulers.slurm.listing import Listed
from finishd.schedulers.slurm.successors import Parent

_MOST_TASKS_NAMED = 2000


class Child(NamedTuple):
    job_id: str
    dependency: str | None
    """Its new list; None if it cannot be revived."""


def stranded_children(parent: Parent, purged_tasks_completed: Callable[[], bool]) -> list[Child]:
    """Once a child has its new list it is no longer found, so a repeat does nothing."""
    stranded = list(_stranded(parent))
    by_array = any(_needs_all_tasks(parent, term, job) for job in stranded for term in job.terms)
    tasks = _open_tasks(parent) if by_array and purged_tasks_completed() else None
    return [Child(_address(parent, job), _renewed(parent, job, tasks)) for job in stranded]


def _stranded(parent: Parent) -> Iterator[Listed]:
    for job in parent.listing.dependents:
        if job.started is None and any(_is_lost(parent, term, job) for term in job.terms):
            yield job


def _is_lost(parent: Parent, term: Term, job: Listed) -> bool:
    if term.kind not in ("afterok", "aftercorr") or not parent.is_named_by(term):
        return False
    if _needs_all_tasks(parent, term, job):
        # An array remembers its worst exit code, even if the rerun of that task completes.
        return not parent.completed and (term.failed or job.waits)
    return term.failed and (term.kind == "afterok" or parent.is_counterpart_of(job))


def _needs_all_tasks(parent: Parent, term: Term, job: Listed) -> bool:
    on_array = term.job == parent.family and term.task == WHOLE_ARRAY
    return on_array and (term.kind == "afterok" or (term.kind == "aftercorr" and not job.tasks))


def _open_tasks(parent: Parent) -> list[Term] | None:
    """A term for each task of the parent's array that has yet to complete, if they are not many."""
    family = parent.listing.families.get(parent.family, [])
    indices = {index for job in family if job.state != "COMPLETED" for index in job.indices}
    indices.add(int(parent.task))
    if len(indices) > _MOST_TASKS_NAMED:
        return None
    return [Term("afterok", parent.family, str(index)) for index in sorted(indices)]


def _renewed(parent: Parent, job: Listed, tasks: list[Term] | None) -> str | None:
    if not job.waits:
        return None
    terms: list[Term] = []
    for term in job.terms:
        if _needs_all_tasks(parent, term, job):
            # A list is all "and" or all "or".
            if tasks is None or (job.needs_one and len(tasks) > 1):
                return None
            terms += tasks
        elif not term.failed or parent.listing.named_by(term):
            terms.append(term)
        elif not job.needs_one or parent.is_named_by(term):
            # Slurm 22.05 would take a term on a purged job as met.
            return None
    return ("?" if job.needs_one else ",").join(term.text for term in terms)


def _address(parent: Parent, job: Listed) -> str:
    """Names to scontrol the tasks that are stranded, and no others."""
    if not job.tasks:
        return job.raw_id
    lost = [term for term in job.terms if _is_lost(parent, term, job)]
    if parent.task and all(term.kind == "aftercorr" for term in lost):
        return f"{job.family}_{parent.task}"
    if ":" in job.tasks:  # scontrol takes no step.
        return f"{job.family}_[{','.join(map(str, job.indices))}]"
    return job.job_id

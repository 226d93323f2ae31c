"""Find the jobs that an attempt's end has let go, or is about to.

Slurm drops a dependency from a job as soon as it is met. What is left is the job's command line
and script, and its EligibleTime, which is when it was let go. A dependency that came from
`scontrol update` or a submit filter shows in that time alone.
"""

from collections.abc import Callable, Iterator, Sequence

from finishd.model.ending import State
from finishd.model.live import LiveJob, Successor
from finishd.schedulers.slurm.dependencies import SINGLETON, WHOLE_ARRAY, Term
from finishd.schedulers.slurm.listing import Listed, Listing
from finishd.schedulers.slurm.submissions import Submission

_MET_BY_ANY_END = ("afterany", "afterburstbuffer")
_MET_BY_FAILURE = (*_MET_BY_ANY_END, "afternotok")
_MET_BY_SUCCESS = (*_MET_BY_ANY_END, "afterok", "aftercorr")
_NO_DEPENDENCY = ("None", "BeginTime", "JobHeldUser", "JobHeldAdmin", "JobArrayTaskLimit")
_LONGEST_LAG_S = 120
"""From a dependency being met to Slurm noticing: two of its periodic passes."""
_USUAL_LAG_S = 10
_FIRST_PASS_S = 3
"""An array becomes eligible only in the first pass after its submission."""


class Parent:
    """An attempt that has ended, and the names that other jobs may know it by."""

    def __init__(self, live: LiveJob, listing: Listing) -> None:
        self.live, self.listing = live, listing
        self.name = live.details.get("name")
        self.family, _, self.task = live.job_id.partition("_")
        itself = listing.named_by(Term("", self.family, self.task))
        self.raw_id = itself[0].raw_id if itself else "0"
        parts = live.components or (live,)
        self.ended = min(int(part.ended_at.timestamp()) if part.ended_at else 0 for part in parts)
        self.completed = live.state is State.COMPLETED
        components = () if self.task else listing.families.get(self.family, ())
        self._raw_ids = {self.raw_id, self.family, *(part.raw_id for part in components)}

    def is_named_by(self, term: Term) -> bool:
        if self.task and term.job == self.family:
            return term.task in ("", WHOLE_ARRAY, self.task)
        return term.job in self._raw_ids

    def is_counterpart_of(self, job: Listed) -> bool:
        """Whether `aftercorr` makes the job wait for this task."""
        return not (self.task and job.tasks) or int(self.task) in job.indices


class Search:
    def __init__(self, parent: Parent) -> None:
        self._parent, self._listing = parent, parent.listing
        self._own = self._listing.of_user[parent.live.user]
        # With kill_invalid_depend the failure ends its `afterok` children, which lets theirs go.
        self._killed: set[str] = set()
        for job in self._listing.dependents:
            if job.ended is not None and any(
                term.failed and (parent.is_named_by(term) or term.job in self._killed)
                for term in job.terms
            ):
                self._killed.add(job.raw_id)

    def successors(
        self, submissions: Callable[[Sequence[Listed]], list[Submission]], *, guess: bool = True
    ) -> list[Successor]:
        """Without `guess`, a job is not suspected for the mere lack of its command line."""
        if found := [Successor(job.job_id) for job in self._about_to_go()]:
            return found
        jobs = sorted(self._candidates(), key=self._likelihood, reverse=True)
        for job, submission in zip(jobs, submissions(jobs), strict=True):
            if any(self._meets(term, job) for term in submission.terms):
                found.append(Successor(job.job_id))
            elif self._let_go_by_it(job, submission) or (guess and self._may_hide(job, submission)):
                found.append(Successor(job.job_id, certain=False, awaited=submission.awaited))
        return found

    def _meets(self, term: Term, job: Listed) -> bool:
        """Whether the parent's end counts towards this term of the job."""
        parent = self._parent
        if term.kind == SINGLETON:
            return (job.user, job.name) == (parent.live.user, parent.name)
        if term.job in self._killed:
            return term.kind in _MET_BY_FAILURE
        return (
            parent.is_named_by(term)
            and term.kind in (_MET_BY_SUCCESS if parent.completed else _MET_BY_FAILURE)
            and (term.kind != "aftercorr" or parent.is_counterpart_of(job))
        )

    def _about_to_go(self) -> Iterator[Listed]:
        """Those whose term is met, though Slurm has yet to notice."""
        for job in self._listing.dependents:
            if job.waits and job.family != self._parent.family:
                met = (term for term in job.terms if not term.failed and self._meets(term, job))
                if not all(self._outlasts_requeue(term, job) for term in met):
                    yield job

    def _outlasts_requeue(self, term: Term, job: Listed) -> bool:
        """Whether the term waits for another job too, and so will wait for the rerun."""
        if term.kind == SINGLETON:
            # A job that is pending holds back only the namesakes with higher ids.
            return int(self._parent.raw_id) < int(job.raw_id) and any(
                other.name == job.name
                and other.ended is None
                and (not other.waits or int(other.raw_id) < int(job.raw_id))
                for other in self._own
            )
        if term.kind == "aftercorr" and self._parent.task and job.tasks:
            term = term._replace(task=self._parent.task)
        return any(other.ended is None for other in self._listing.named_by(term))

    def _candidates(self) -> Iterator[Listed]:
        """One job of each family that was not free to start before the parent's end."""
        parent = self._parent
        # A limit on running tasks lets them go one by one, so the first one tells.
        for first in self._listing.first_eligible:
            if first.family == parent.family:
                continue
            jobs = self._listing.families[first.family]
            if parent.completed and parent.task and first.tasks:
                jobs = self._listing.named_by(Term("", first.family, parent.task)) or [first]
                first = jobs[0]
            if first.eligible is not None and first.eligible < parent.ended:
                continue
            never_ran = all(job.ended is not None and job.started is None for job in jobs)
            still_waits = any(self._meets(term, first) for term in first.terms)
            if not never_ran and not still_waits:
                yield first

    def _likelihood(self, job: Listed) -> tuple[bool, bool, bool, int]:
        own = job.user == self._parent.live.user
        namesake = own and job.name == self._parent.name
        return own and _has_waited(job), namesake, own, -(job.eligible or 2**62)

    def _let_go_by_it(self, job: Listed, submission: Submission) -> bool:
        """Whether the job stopped waiting after the parent's end, and nothing else says why."""
        parent, eligible = self._parent, job.eligible
        if eligible is None or not _has_waited(job) or job.submitted > parent.ended:
            return False
        # A time that is yet to come is a --begin.
        if submission.waited_for in _NO_DEPENDENCY or eligible > self._listing.taken_at:
            return False
        if any(self._came_true(term, job, eligible) for term in submission.terms):
            return False
        if job.user == parent.live.user:
            return True
        # On a busy cluster somebody's job is let go at any moment, mostly by another of theirs.
        theirs = (each for each in self._listing.of_user[job.user] if each.family != job.family)
        return eligible <= parent.ended + _USUAL_LAG_S and not any(
            _shortly_before(each.ended, eligible) for each in theirs
        )

    def _came_true(self, term: Term, job: Listed, at: int) -> bool:
        if term.kind == SINGLETON:
            theirs = self._listing.of_user[job.user]
            others = [each for each in theirs if each.name == job.name and each is not job]
        else:
            others = self._listing.named_by(term)
        if term.kind == "after":
            return any(
                _shortly_before(each.started, at - 60 * term.delay_minutes) for each in others
            )
        # A job that has been requeued since no longer shows its end.
        return any(
            _shortly_before(each.ended, at) or (each.requeued and each.submitted >= at)
            for each in others
        )

    def _may_hide(self, job: Listed, submission: Submission) -> bool:
        """Whether a job from the parent's folder could have a dependency that left no trace."""
        live = self._parent.live
        if (job.user, job.workdir) != (live.user, live.workdir) or job.requeued:
            return False
        if not job.terms:
            # A dependency on a job that has already ended never keeps it waiting.
            recent = job.submitted >= self._parent.ended - (_FIRST_PASS_S if job.tasks else 0)
            return recent and not submission.line_read
        # It waits for other jobs to end, and its list may have had this one too.
        given = {(term.kind, term.job) for term in submission.terms}
        kinds = _MET_BY_SUCCESS if self._parent.completed else _MET_BY_FAILURE
        return any(term.kind in kinds and (term.kind, term.job) not in given for term in job.terms)


def _has_waited(job: Listed) -> bool:
    """For more than resources. A requeue's own delay does not count."""
    if job.eligible is None or job.requeued:
        return False
    return job.eligible - job.submitted > (_FIRST_PASS_S if job.tasks else 0)


def _shortly_before(moment: int | None, at: int) -> bool:
    return moment is not None and 0 <= at - moment <= _LONGEST_LAG_S

"""Ask Slurm about the jobs that depend on a job, and mend their dependencies."""

from collections import defaultdict

from finishd.errors import SchedulerUnavailableError
from finishd.model.live import LiveJob, Successor
from finishd.schedulers.base import LISTING_LIFE_S, Children, RefusedError
from finishd.schedulers.commands import chunks
from finishd.schedulers.slurm.accounting import sacct
from finishd.schedulers.slurm.commands import SlurmCommands
from finishd.schedulers.slurm.listing import Listing, list_jobs
from finishd.schedulers.slurm.revival import Child, stranded_children
from finishd.schedulers.slurm.submissions import Submissions
from finishd.schedulers.slurm.successors import Parent, Search
from finishd_parsers.units import parse_count

_IDS_AN_UPDATE = 500
_MOST_UPDATES = 100


class Chains:
    """Each method may raise SchedulerUnavailableError. One listing serves many jobs."""

    def __init__(self, commands: SlurmCommands) -> None:
        self._commands = commands
        self._submissions = Submissions(commands)
        self._listing: Listing | None = None

    def successors(self, live: LiveJob) -> list[Successor]:
        return self._search(self._ended(live), guess=True)

    def take_back(self, live: LiveJob) -> list[Successor]:
        parent = self._requeued(live)
        rerun = parent.listing.by_raw_id.get(parent.raw_id)
        # The rerun may have been cancelled here just before a crash.
        if rerun is None or rerun.started is not None:
            return []
        if found := self._search(parent, guess=False):
            try:
                self._commands.output("scancel", "--quiet", "--state=PENDING", live.job_id)
            except SchedulerUnavailableError as error:
                problem = f"it could not be kept from running beside {found[0].job_id}: {error}"
                raise SchedulerUnavailableError(problem) from None
        return found

    def children(self, live: LiveJob) -> Children:
        children = self._stranded(self._ended(live))
        return _sorted_out(children, {each.job_id for each in children if not each.dependency})

    def revive(self, live: LiveJob) -> Children:
        parent = self._requeued(live)
        children = self._stranded(parent)
        alike: dict[str, list[str]] = defaultdict(list)
        for job_id, dependency in children:
            if dependency:
                alike[dependency].append(job_id)
        updates = [
            (f"JobId={','.join(chunk)}", f"Dependency={dependency}")
            for dependency, job_ids in alike.items()
            for chunk in chunks(job_ids, _IDS_AN_UPDATE)
        ]
        lost = {each.job_id for each in children if not each.dependency}
        unsure = len(updates) > _MOST_UPDATES
        for update in updates[:_MOST_UPDATES]:
            self._listing = None
            try:
                self._commands.change("update", *update)
            except RefusedError:
                unsure = True
        if unsure:
            lost = {each.job_id for each in self._stranded(self._now(live))}
        return _sorted_out(children, lost)

    def _search(self, parent: Parent, *, guess: bool) -> list[Successor]:
        return Search(parent).successors(
            lambda jobs: self._submissions.of(jobs, parent.listing), guess=guess
        )

    def _now(self, live: LiveJob) -> Parent:
        self._listing = list_jobs(self._commands)
        return Parent(live, self._listing)

    def _ended(self, live: LiveJob) -> Parent:
        """From a recent listing that has seen this attempt's end."""
        return self._recent(live, requeued=False) or self._now(live)

    def _requeued(self, live: LiveJob) -> Parent:
        return self._recent(live, requeued=True) or self._now(live)

    def _recent(self, live: LiveJob, *, requeued: bool) -> Parent | None:
        if self._listing is None or self._listing.age_s > LISTING_LIFE_S:
            return None
        parent = Parent(live, self._listing)
        job = self._listing.by_raw_id.get(parent.raw_id)
        shows_it = job and (job.waits if requeued else (job.ended or 0) >= parent.ended > 0)
        return parent if shows_it else None

    def _stranded(self, parent: Parent) -> list[Child]:
        return stranded_children(parent, lambda: self._purged_tasks_completed(parent))

    def _purged_tasks_completed(self, parent: Parent) -> bool:
        """Whether it is certain that no task of the array has failed and been forgotten."""
        tasks, live = parent.listing.families.get(parent.family, []), parent.live
        submits = [task.submitted for task in tasks if not task.requeued]
        submits += [int(live.first_submitted_at.timestamp())] if live.first_submitted_at else []
        keep_s = parse_count(self._commands.setting("MinJobAge") or "")
        if keep_s == 0 or (keep_s and submits and parent.listing.taken_at < min(submits) + keep_s):
            return True
        if not (self._commands.exist("sacct") and self._commands.has_database()):
            return False
        which = "--allusers", f"--jobs={parent.family}"
        try:
            rows = sacct(self._commands, ("JobID", "Submit", "State"), *which)
        except SchedulerUnavailableError:
            return False
        last = {row["JobID"]: row["State"] for row in sorted(rows, key=lambda row: row["Submit"])}
        # By index, since squeue merges a requeued task into the row of those that wait.
        known = {f"{parent.family}_{index}" for task in tasks for index in task.indices}
        purged = (job_id for job_id in last.keys() - known if "[" not in job_id)
        return bool(last) and all(last[job_id] == "COMPLETED" for job_id in purged)


def _sorted_out(children: list[Child], lost: set[str]) -> Children:
    return Children(
        revived=tuple(each.job_id for each in children if each.job_id not in lost),
        stranded=tuple(each.job_id for each in children if each.job_id in lost),
        remedy="Renew each dependency with scontrol update JobId=ID Dependency=..., "
        "or submit the job again if Slurm has cancelled it.",
    )

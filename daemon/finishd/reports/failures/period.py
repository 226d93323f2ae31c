"""The attempts of a period, with what is known of why they ended."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum

import msgspec

from finishd.model.decision import Decision, Outcome
from finishd.model.ending import Ending, State
from finishd.model.incident import Ended, Incident, IncidentKind
from finishd.model.verdict import Cause, JobVerdict, revision_of
from finishd.model.words import counted
from finishd.reports.remarks import Progress, Remarks, no_progress
from finishd.store import incidents, messages
from finishd.store.database import Store


class Origin(StrEnum):
    """Where a cause lies, and so who can do something about it."""

    CLUSTER = "cluster"
    JOB = "job"
    STOPPED = "stopped"
    UNKNOWN = "unknown"


_ORIGINS = {
    Cause.UNKNOWN: Origin.UNKNOWN,
    **dict.fromkeys(
        (Cause.GPU_HARDWARE, Cause.NETWORK, Cause.NODE_FAILURE, Cause.HANG, Cause.FILESYSTEM),
        Origin.CLUSTER,
    ),
    Cause.SERVICE: Origin.CLUSTER,
    **dict.fromkeys(
        (Cause.CANCELLED, Cause.TIME_LIMIT, Cause.PREEMPTED, Cause.REQUEUED, Cause.STEP_CANCELLED),
        Origin.STOPPED,
    ),
}


def origin_of(cause: Cause) -> Origin:
    return _ORIGINS.get(cause, Origin.JOB)


class Case(msgspec.Struct, kw_only=True, gc=False):
    """An ended attempt. `cause` is None if it completed, and hours are None if they are unknown."""

    attempt_id: str
    cluster: str
    job_id: str
    user: str | None
    queue: str | None
    account: str | None = None
    nodes: tuple[str, ...]
    ended_at: datetime
    cpu_hours: float | None
    gpu_hours: float | None
    cause: Cause | None
    summary: str | None = None
    evidence: str | None = None
    fingerprint: str | None = None
    suspect_nodes: tuple[str, ...] = ()
    checkpointed: bool = False
    revised: bool = False
    """Whether an incident overturned its first verdict."""
    first_judged: Ended | None = None
    """As its own verdict has it, whatever an incident has made of that."""


class Period:
    """Takes the messages about attempts, of which a verdict comes after its ending."""

    def __init__(self, since: datetime | None = None, until: datetime | None = None) -> None:
        self._since, self._until = since, until
        self._cases: dict[str, Case] = {}
        self._evicted: dict[tuple[str, str, datetime | None], str] = {}
        self._uncounted: dict[tuple[str, str, datetime | None], list[Ending]] = {}
        self._superseded: set[str] = set()
        self._from_output: set[str] = set()
        self._without_verdict: set[str] = set()
        self._start_unknown: set[str] = set()
        self.decisions: dict[str, Decision] = {}
        self.outcomes: list[Outcome] = []
        self.incidents: list[tuple[Incident, list[str]]] = []
        """Each with the attempt ids of its victims, of which some may lie outside the period."""

    def covers(self, at: datetime) -> bool:
        return not ((self._since and at < self._since) or (self._until and at >= self._until))

    def add_ending(self, ending: Ending) -> bool:
        """Returns whether the attempt ended in the period."""
        at = ending.ended_at
        if not self.covers(at):
            return False
        if ending.attempt_id in self._cases:
            return True
        cluster = f"{ending.scheduler}/{ending.cluster}"
        # HTCondor writes an eviction, and then the hold or the removal that was behind it.
        run = cluster, ending.job_id, ending.started_at
        if ending.started_at and (eviction := self._evicted.pop(run, None)):
            self._superseded.add(eviction)
        if ending.state is State.EVICTED:
            self._evicted[run] = ending.attempt_id
        if ending.from_output:
            self._from_output.add(ending.attempt_id)
        if ending.needs_verdict:
            self._without_verdict.add(ending.attempt_id)
        never_ran = ending.started_at is None and not ending.nodes and not ending.from_output
        elapsed_s = ending.elapsed_s or 0 if never_ran else ending.elapsed_s
        cpu_hours, gpu_hours = _hours(ending.cpus, elapsed_s), _hours(ending.gpus, elapsed_s)
        if ending.details.get("resized"):
            # `cpus` and `gpus` are those of its last size alone.
            cpu_hours = _hours(1, ending.details.get("cpu_s") or None)
            gpu_hours = _hours(1, ending.details.get("gpu_s"))
            if elapsed_s is None:
                self._start_unknown.add(ending.attempt_id)
        self._cases[ending.attempt_id] = Case(
            attempt_id=ending.attempt_id,
            cluster=cluster,
            job_id=ending.job_id,
            user=ending.user,
            queue=ending.queue,
            account=str(ending.details.get("account") or ending.details.get("project") or "")
            or None,
            nodes=tuple(dict.fromkeys(ending.nodes)),
            ended_at=at,
            cpu_hours=0 if elapsed_s == 0 else cpu_hours,
            gpu_hours=gpu_hours,
            cause=None if ending.state is State.COMPLETED else Cause.UNKNOWN,
        )
        self._count_lost_runs(cluster, ending)
        return True

    def _count_lost_runs(self, cluster: str, ending: Ending) -> None:
        """Older HTCondor logs no CPUs or GPUs for a lost run, but does for the job's next."""
        job = cluster, ending.job_id, ending.submitted_at
        if ending.cpus is not None:
            for lost in self._uncounted.pop(job, ()):
                case = self._cases[lost.attempt_id]
                case.cpu_hours = _hours(ending.cpus, lost.elapsed_s)
                case.gpu_hours = _hours(ending.gpus, lost.elapsed_s)
        elif ending.details.get("lost_by"):
            self._uncounted.setdefault(job, []).append(ending)

    def add_verdict(self, verdict: JobVerdict) -> None:
        if not self.add_ending(verdict.ending):
            return
        self._without_verdict.discard(verdict.attempt_id)
        case = self._cases[verdict.attempt_id]
        case.user = case.user or verdict.user
        if verdict.cause is Cause.COMPLETED:
            case.cause = None
        elif verdict.cause is not Cause.UNKNOWN:
            case.cause = verdict.cause
        else:
            case.cause = None if verdict.ending.state is State.COMPLETED else Cause.UNKNOWN
        revision = revision_of(verdict)
        if revision and revision.incident_id:
            case.revised = True
        case.summary = verdict.summary
        case.evidence = verdict.evidence[0].text if verdict.evidence else None
        case.fingerprint = verdict.fingerprint
        case.suspect_nodes = verdict.suspect_nodes
        if case.first_judged is None or (revision and not revision.asks_for_restart):
            case.first_judged = Ended.of(verdict.ending, verdict)
            case.first_judged.cause = case.cause
        case.checkpointed = bool(verdict.progress and verdict.progress.last_checkpoint is not None)

    def add_store(self, store: Store, progress: Progress = no_progress) -> None:
        seq, last = 0, messages.last_seq(store)
        while seq < last and (page := messages.after(store, seq)):
            for _, message in page:
                match message.data:
                    case Ending() as ending:
                        self.add_ending(ending)
                    case JobVerdict() as verdict:
                        self.add_verdict(verdict)
                    case Decision() as decision:
                        self.decisions[decision.attempt_id] = decision
                    case Outcome() as outcome:
                        self.outcomes.append(outcome)
            seq = page[-1][0]
            progress("Reading the store", seq, last)
        self.add_incidents(store)

    def add_incidents(self, store: Store) -> None:
        for incident in incidents.since(store):
            if incident.kind is IncidentKind.SILENCE:
                continue  # It ends no attempt.
            victims = incidents.victims(store, incident.incident_id)
            self.incidents.append((incident, [attempt_id for _, attempt_id in victims]))

    def cases(self, remarks: Remarks) -> list[Case]:
        """Each run of a job once, in the order in which they ended."""
        cases = [each for each in self._cases.values() if each.attempt_id not in self._superseded]
        if self._from_output:
            # The scheduler's record covers all the cycles that the job's output shows.
            recorded = {_job(each) for each in cases if each.attempt_id not in self._from_output}
            cases = [
                each
                for each in cases
                if each.attempt_id not in self._from_output or _job(each) not in recorded
            ]
        failed = [each for each in cases if each.cause]
        _note(
            remarks,
            (each for each in failed if each.attempt_id in self._without_verdict),
            "The cause is unknown for {} without a verdict yet.",
        )
        _note(
            remarks,
            (each for each in failed if each.cpu_hours is None),
            "The hours lack {} for which the scheduler gave no run time or CPU count.",
        )
        _note(
            remarks,
            (each for each in failed if each.attempt_id in self._start_unknown),
            "The hours of {} lack the time before the first resize, which jobcomp does not give.",
        )
        _tell_no_gpus_from_unknown(cases, remarks)
        return sorted(cases, key=lambda each: each.ended_at)


def total(hours: Iterable[float | None]) -> float | None:
    """Of those that are known, or None if none is."""
    known = [each for each in hours if each is not None]
    return round(sum(known, 0.0), 4) if known else None


def _tell_no_gpus_from_unknown(cases: list[Case], remarks: Remarks) -> None:
    """A job that lists no GPU had none, if its cluster lists those of other jobs."""
    listing = {each.cluster for each in cases if each.gpu_hours is not None}
    for case in cases:
        if case.gpu_hours is None and case.cpu_hours is not None and case.cluster in listing:
            case.gpu_hours = 0.0
    if listing and (silent := {each.cluster for each in cases} - listing):
        remarks.note(f"The GPU-hours lack {', '.join(sorted(silent))}, whose records list no GPUs.")


def _hours(count: int | None, elapsed_s: int | None) -> float | None:
    return None if count is None or elapsed_s is None else count * elapsed_s / 3600


def _job(case: Case) -> tuple[str, str]:
    # A job's output does not name its cluster.
    return case.cluster.partition("/")[0], case.job_id


def _note(remarks: Remarks, cases: Iterable[Case], sentence: str) -> None:
    if count := sum(1 for _ in cases):
        remarks.note(sentence.format(counted(count, "failed attempt")))

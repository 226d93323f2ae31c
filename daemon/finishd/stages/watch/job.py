"""One watched attempt: when to look at it, what to publish of it, and whether to stop it."""

import msgspec
import structlog
from msgspec.structs import asdict, replace

from finishd.config.watch import WatchConfig
from finishd.model.ending import Scheduler, make_attempt_id
from finishd.model.message import JobRecovered, JobStalled, stall_message
from finishd.model.running import RunningJob
from finishd.model.stop import Stop, StopStep, stop_key
from finishd.model.watch import StallReport, Standing
from finishd.model.words import rough_duration
from finishd.policy import hang
from finishd.stages.watch.standing import gpu_hours, standing_of, unwatchable, verdict_of
from finishd.stages.watch.trail import Target, Trail
from finishd.store import messages, stops
from finishd.store.database import Store
from finishd.store.watched import Row

log = structlog.get_logger()

_SPARE_S = 60


class Learnt(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """What outlives the daemon."""

    trail: Trail = msgspec.field(default_factory=Trail)
    stalls: int = 0
    report: StallReport | None = None
    """Of the stall from which it has not recovered."""
    recovery: StallReport | None = None
    """Seen, and not yet published."""
    incident_id: str | None = None
    shares_log: bool = False


class Watched:
    __slots__ = (
        "asked",
        "cluster",
        "due_at",
        "job",
        "key",
        "learnt",
        "scheduler",
        "target",
        "turn",
    )

    def __init__(self, scheduler: Scheduler, cluster: str, job: RunningJob, learnt: Learnt) -> None:
        self.scheduler, self.cluster, self.job, self.learnt = scheduler, cluster, job, learnt
        self.key = stop_key(scheduler, job.live)
        self.target = Target.of(job)
        self.due_at = 0.0
        """On the monotonic clock."""
        self.turn: object = None
        """Stands for the look that is under way. The answer to any other is out of date."""
        self.asked = learnt.report is not None
        """Whether a stop may have been asked for."""
        self.interrupt()

    @property
    def not_looked_at(self) -> str | None:
        shared = "Other jobs write to its log too." if self.learnt.shares_log else None
        return unwatchable(self.job) or shared

    def listed(self, job: RunningJob) -> None:
        if job is self.job or job == self.job:
            return
        old, self.job, self.target = self.job, job, Target.of(job)
        if (old.live.suspended, old.suspensions) != (job.live.suspended, job.suspensions):
            self.interrupt()
        elif old.stall != job.stall:
            self.turn, self.due_at = None, 0

    def confirm_recovery(self, store: Store) -> None:
        """After a listing that still has this attempt. The new lines might have been a rerun's."""
        if report := self.learnt.recovery:
            messages.add(store, [stall_message(JobRecovered, report)])
            log.info("job_recovered", job=report.job_id, silent_s=report.silent_s)
            self.learnt.recovery = None

    def interrupt(self) -> None:
        self.learnt.trail.rhythm = hang.interrupted(self.learnt.trail.rhythm)
        self.turn, self.due_at = None, 0

    def settle(
        self, store: Store, config: WatchConfig, *, may_stop: bool, outage: bool
    ) -> tuple[Row, float]:
        """After a look, in a transaction. Gives the job's row, and the time until its next look."""
        rhythm = self.learnt.trail.rhythm
        judgement = hang.judge(rhythm, self.target.terms, config)
        waits = outage and judgement.stop_at is not None
        if outage or not may_stop:
            judgement = judgement._replace(stop_at=None)
        standing = standing_of(self.scheduler, self.cluster, self.job, rhythm, judgement)
        if self.learnt.incident_id:
            standing = replace(standing, incident_id=self.learnt.incident_id)
        elif waits:
            standing = replace(standing, waits_for="outage")
        self._publish(store, standing, judgement)
        self._ask(store, judgement)
        good_until = rhythm.looked_at + hang.latest_look_s(config) + _SPARE_S
        row = Row(self.key, standing, good_until, msgspec.json.encode(self.learnt))
        due = judgement._replace(stop_at=rhythm.looked_at) if self.asked else judgement
        return row, hang.rest_s(rhythm, due, config)

    def withdraw(self, store: Store) -> None:
        if self.asked:
            stops.withdraw(store, self.scheduler, self.job.live)
            self.asked = False

    def _publish(self, store: Store, standing: Standing, judgement: hang.Judgement) -> None:
        learnt = self.learnt
        rhythm, report = learnt.trail.rhythm, learnt.report
        if report and not rhythm.stalled_at:
            since = report.looked_at.timestamp() - (report.silent_s or 0)
            lost_s = max(0, round((rhythm.alive_at or since) - since))
            lost = {"silent_s": lost_s, "gpu_hours": gpu_hours(self.job, lost_s)}
            went_on = {"reason": f"It went on after {rough_duration(lost_s)}."}
            learnt.recovery = replace(report, **asdict(standing) | lost | went_on)
            learnt.report = None
        elif standing.status.is_stuck and not report:
            verdict = verdict_of(learnt.trail, judgement)
            learnt.stalls += 1
            mark = f"{self.key} stall {learnt.stalls}"
            learnt.report = StallReport(
                **asdict(standing),
                stall_id=make_attempt_id(self.scheduler, self.cluster, standing.job_id, mark),
                array_id=self.job.live.array_id,
                name=self.job.live.details.get("name"),
                quiet=self.job.live.quiet,
                cause=verdict.cause,
                summary=verdict.summary,
                evidence=verdict.evidence,
            )
            messages.add(store, [stall_message(JobStalled, learnt.report)])
            log.info("job_stalled", job=standing.job_id, user=standing.user, why=standing.reason)

    def _ask(self, store: Store, judgement: hang.Judgement) -> None:
        trail = self.learnt.trail
        looked_at = trail.rhythm.looked_at
        if judgement.stop_at is None:
            self.withdraw(store)
            return
        known = stops.find(store, self.scheduler, self.job.live) if self.asked else None
        # What a job prints when it is told to dump its state is no reason to spare it.
        dumping = known is not None and known.step is StopStep.SIGNALLED and known.looked_at > 0
        if judgement.stop_at > looked_at and not (dumping and self._unbroken_since(known)):
            self.withdraw(store)
            return
        verdict = verdict_of(trail, judgement)
        if known and dumping and not verdict.collectives:
            verdict = known.verdict
        request = Stop(
            scheduler=self.scheduler,
            cluster=self.cluster,
            live=self.job.live,
            verdict=verdict,
            looked_at=looked_at,
        )
        stops.ask(store, request)
        self.asked = True

    def _unbroken_since(self, stop: Stop | None) -> bool:
        return stop is not None and self.learnt.trail.rhythm.watched_since <= stop.stepped_at

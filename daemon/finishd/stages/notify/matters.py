"""An owner's news as things stand now, read from the store when it is about to be told."""

from typing import NamedTuple

from finishd.model.decision import DecisionKind
from finishd.model.ending import Ending, State
from finishd.model.incident import Incident, IncidentKind
from finishd.model.message import Message, StallMessage
from finishd.model.story import Story
from finishd.model.watch import StallReport
from finishd.model.words import gave_up
from finishd.policy.telling import is_hushed, is_news
from finishd.schedulers import SCHEDULERS
from finishd.store import incidents, messages, plans, stories
from finishd.store.database import Store
from finishd.store.news import News, Topic


class Failure(NamedTuple):
    story: Story
    incident: Incident | None
    planned: bool
    """Whether a restart has been granted, even if it is yet to be made."""
    completed_since: bool
    failed_since: bool
    """Whether the job's newest attempt is a later one, which has failed and is not run again."""

    @property
    def outage(self) -> Incident | None:
        return self._incident_of(IncidentKind.OUTAGE)

    @property
    def bad_node(self) -> Incident | None:
        """Only if the owner has nothing to do about it, and no array's notice will sum it up."""
        alone = not self._is_one_of_many
        return self._incident_of(IncidentKind.NODE) if self.runs_again and alone else None

    @property
    def runs_again(self) -> bool:
        return self.planned or _was_restarted(self.story)

    @property
    def given_up(self) -> bool:
        decision = self.story.standing_decision
        return bool(decision and gave_up(decision)) and not self.runs_again

    @property
    def gist(self) -> str:
        """What changes when there is something new to say."""
        story = self.story
        fate = "waits" if story.waiting else "again" if self.runs_again else "ended"
        return f"{story.verdict and story.verdict.cause} {'given up' if self.given_up else fate}"

    def topic(self, recipient: str) -> Topic:
        ending, shared = self.story.ending, self.outage or self.bad_node
        return Topic(
            recipient=recipient,
            kind="outage" if self.outage else "node" if shared else "job",
            scheduler=ending.scheduler,
            cluster=ending.cluster,
            subject=shared.incident_id if shared else ending.array_id or ending.job_id,
            many=self._is_one_of_many,
            was_over=bool(self.outage and self.outage.closed_at),
            # A node's failure or a preemption may be followed by the scheduler's own requeue.
            may_go_on=bool(ending.array_id) or self.runs_again or ending.state is not State.FAILED,
        )

    @property
    def _is_one_of_many(self) -> bool:
        return SCHEDULERS[self.story.ending.scheduler].is_one_of_many(self.story.ending)

    def _incident_of(self, kind: IncidentKind) -> Incident | None:
        return self.incident if self.incident and self.incident.kind is kind else None


class Stall(NamedTuple):
    report: StallReport
    recovered: bool
    ended: bool
    completed: bool = False

    @property
    def gist(self) -> str:
        return "recovered" if self.recovered else "stalled"

    def topic(self, recipient: str) -> Topic:
        report = self.report
        subject = report.array_id or report.job_id
        return Topic(
            recipient=recipient,
            kind="stall",
            scheduler=report.scheduler,
            cluster=report.cluster,
            subject=subject,
        )


Matter = Failure | Stall


def key_of(message: Message) -> str:
    """All messages about one attempt, or one stall, are one piece of news."""
    if isinstance(message, StallMessage):
        return message.data.stall_id
    return getattr(message.data, "attempt_id", message.id)


def matter_of(store: Store, news: News) -> Matter | None:
    """None if it has been forgotten, or is not for this recipient to hear."""
    message = messages.numbered(store, news.seq) if news.seq else None
    if isinstance(message, StallMessage):
        return _stall(store, message.data)
    job_id = getattr(message and message.data, "job_id", "")
    attempts = stories.of_job(store, job_id)
    story = next((it for it in attempts if it.ending.attempt_id == news.key), None)
    if not (story and story.verdict) or story.ending.user != news.recipient:
        return None
    forged = story.decision and story.decision.code in ("wrong_owner", "inconsistent")
    if forged or is_hushed(story.ending):
        return None
    incident = incidents.find(store, story.incident_id) if story.incident_id else None
    later = _after(story.ending, attempts)
    return Failure(
        story,
        incident,
        planned=plans.find(store, news.key) is not None,
        completed_since=any(each.ending.state is State.COMPLETED for each in later),
        failed_since=bool(later) and _failed_for_good(store, later[-1]),
    )


def _after(ending: Ending, attempts: list[Story]) -> list[Story]:
    return [
        each
        for each in attempts
        if (it := each.ending).ended_at > ending.ended_at
        and (it.scheduler, it.cluster, it.user) == (ending.scheduler, ending.cluster, ending.user)
    ]


def _was_restarted(story: Story) -> bool:
    return bool(story.decision and story.decision.decision is DecisionKind.RESTARTED)


def _failed_for_good(store: Store, story: Story) -> bool:
    if not (story.verdict and is_news(story.ending, story.verdict)) or _was_restarted(story):
        return False
    return story.decision is not None and not plans.find(store, story.ending.attempt_id)


def _stall(store: Store, report: StallReport) -> Stall:
    recovery = messages.find(store, report.job_id, f"{report.stall_id}.stall.recovered")
    endings = (each.ending for each in stories.of_job(store, report.job_id))
    ours = (it for it in endings if it.scheduler is report.scheduler)
    ending = next((it for it in ours if it.ended_at >= report.looked_at), None)
    if ending and not ending.needs_verdict:
        # It may go on and finish between two looks of the watch, which then sees no recovery.
        return Stall(report, recovered=True, ended=True, completed=True)
    if isinstance(recovery, StallMessage):
        return Stall(recovery.data, recovered=True, ended=ending is not None)
    return Stall(report, recovered=False, ended=ending is not None)

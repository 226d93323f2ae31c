"""The page's own words. Those about a job come from `model.words`."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

from markupsafe import Markup

from finishd.config.restart import Mode
from finishd.model.decision import DecisionKind
from finishd.model.incident import IncidentKind
from finishd.model.node import NodeStatus
from finishd.model.story import Story
from finishd.model.verdict import Cause
from finishd.model.words import cause_in_words, counted, fate_in_words, gave_up
from finishd.reports.failures.period import Origin, origin_of
from finishd.web.records import Health, IncidentSeen, Now, Running

ORIGINS = {
    Origin.CLUSTER: "The cluster's faults",
    Origin.JOB: "The job's own",
    Origin.STOPPED: "Stopped or out of time",
    Origin.UNKNOWN: "Cause unknown",
}
NODE_STATUSES = {
    NodeStatus.SUSPECT: ("Suspect", "warn"),
    NodeStatus.DRAINED: ("Drained", "bad"),
    NodeStatus.OUT: ("Out of service", "bad"),
    NodeStatus.PROBATION: ("On probation", "info"),
    NodeStatus.CLEARED: ("Cleared", "fine"),
}
MODES = {
    Mode.OFF: "restarts are off",
    Mode.DRY_RUN: "dry run: it restarts nothing",
    Mode.ENFORCE: "restarts are on",
}
_AGES = ((86400 * 2, 86400, "days"), (3600, 3600, "h"), (60, 60, "min"))


class Clock(NamedTuple):
    """Times in the cluster's zone, which is that of its logs."""

    now: datetime
    zone: tzinfo

    def text(self, moment: datetime | float | str) -> str:
        local = self.local(moment)
        year = "" if local.year == self.now.year else f" {local.year}"
        return f"{local.day} {local:%b}{year}, {local:%H:%M}"

    def at(self, moment: datetime | float | str) -> Markup:
        return self._element(moment, self.text(moment))

    def ago(self, moment: datetime) -> Markup:
        age_s = (self.now - moment).total_seconds()
        if not -60 < age_s < timedelta(days=60).total_seconds():
            return self.at(moment)
        ages = (
            f"{age_s // unit_s:.0f} {unit} ago" for least, unit_s, unit in _AGES if age_s >= least
        )
        return self._element(moment, next(ages, "just now"))

    def local(self, moment: datetime | float | str) -> datetime:
        if isinstance(moment, str):
            moment = datetime.fromisoformat(moment)
        elif not isinstance(moment, datetime):
            moment = datetime.fromtimestamp(moment, UTC)
        try:
            return moment.astimezone(self.zone)
        except OverflowError:  # A record may name the year 1 or 9999.
            return moment

    def _element(self, moment: datetime | float | str, text: str) -> Markup:
        local = self.local(moment)
        element = Markup('<time datetime="{}" title="{}">{}</time>')
        return element.format(local.isoformat(), f"{local:%Y-%m-%d %H:%M:%S %Z}", text)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def colour(about: Story | Cause) -> str:
    """The class by which the failures report colours its origin."""
    if isinstance(about, Story):
        usual = Cause.UNKNOWN if about.ending.needs_verdict else Cause.COMPLETED
        about = about.verdict.cause if about.verdict else usual
    return "recovered" if about is Cause.COMPLETED else origin_of(about)


def result(story: Story) -> str:
    if story.verdict:
        return sentence(cause_in_words(story.verdict.cause))
    return "No verdict yet" if story.ending.needs_verdict else "Completed"


def decided(story: Story) -> tuple[str, str] | None:
    """In a word or two, with the badge's class."""
    if story.waiting:
        return "Waits", "warn"
    if (decision := story.standing_decision) is None:
        return None
    if gave_up(decision):
        return "Gave up", "bad"
    return {
        DecisionKind.RESTARTED: ("Restarted", "fine"),
        DecisionKind.WOULD_RESTART: ("Would restart", "info"),
    }.get(decision.decision, ("Not restarted", "quiet"))


def incident_title(seen: IncidentSeen) -> str:
    if seen.kind is IncidentKind.SILENCE:
        return "Jobs fell silent together"
    what = "Outage"
    if seen.kind is IncidentKind.NODE:
        what = f"Bad node {seen.details.nodes[0]}" if seen.details else "Bad node"
    return f"{what}: {cause_in_words(seen.cause)}"


def fate(job: Running, clock: Clock) -> str:
    """Of one that is stuck."""
    return fate_in_words(
        job.standing, job.stop, job.stop_reason, lambda at: f"from {clock.text(at)}"
    )


def own_state(health: Health) -> tuple[str, str]:
    """In a word, with its class. The gravest comes first."""
    states = (
        (health.daemon != "running", sentence(health.daemon), "bad"),
        (health.behind, "Behind", "warn"),
        (health.problems, "Unwell", "bad"),
        (health.paused or health.open_breakers, "Paused", "warn"),
        (health.restart_mode is Mode.DRY_RUN, "Dry run", "info"),
    )
    return next(((word, tone) for holds, word, tone in states if holds), ("Well", "fine"))


def headline(now: Now, *, is_admin: bool) -> tuple[str, str, str]:
    """The class, the heading, and what it rests on."""
    kinds = [each.kind for each in now.incidents.items]
    stuck = sum(now.stalled.jobs.values())
    suspect = sum(it.status is NodeStatus.SUSPECT for it in now.nodes.items) if now.nodes else 0
    facts = []
    if stuck:
        gpus = f" on {counted(now.stalled.idle_gpus, 'GPU')}" if now.stalled.idle_gpus else ""
        facts.append(
            f"{counted(stuck, 'job')} {'makes' if stuck == 1 else 'make'} no progress{gpus}."
        )
    if now.waiting:
        facts.append(
            f"{counted(now.waiting, 'restart')} {'is' if now.waiting == 1 else 'are'} held back."
        )
    if suspect:
        facts.append(
            f"{'A suspect node still gets' if suspect == 1 else 'Suspect nodes still get'} jobs."
        )
    said = " ".join(facts)
    if now.finishd.daemon in ("stopped", "silent"):
        how = "is not running" if now.finishd.daemon == "stopped" else "has stopped reporting"
        return "bad", f"finishd {how}", "What follows is as it was when finishd last looked."
    if IncidentKind.OUTAGE in kinds:
        heading = "The cluster has an outage" if is_admin else "An outage has touched your jobs"
        return "bad", heading, said
    if stuck or suspect or IncidentKind.SILENCE in kinds:
        return "warn", "The cluster needs a look" if is_admin else "Your jobs need a look", said
    if now.finishd.behind:
        return "warn", "finishd is behind", f"What follows may be out of date. {said}"
    if is_admin:
        return "fine", "The cluster is well", f"No outage, suspect node or stall is known. {said}"
    return (
        "fine",
        "No trouble with your running jobs",
        f"No outage or stall of yours is known. {said}",
    )

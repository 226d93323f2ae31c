"""Incidents, and what jobs wait for, for people."""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo

from rich.console import Console
from rich.text import Text

from finishd.cli.show.stories import print_rows, safe
from finishd.cli.show.text import to_the_second
from finishd.model.incident import Incident, IncidentKind, headline
from finishd.model.waiting import Trial
from finishd.model.words import counted
from finishd.policy.outage import quiet_needed_s
from finishd_parsers.hostlist import compress_hostlist

_MOST_USERS = 10
_AWAITED = {
    "outage": "the end of the outage",
    "paused": "the end of the pause",
    "breaker_open": "the breaker to close",
    "user_cap": "room under restart.max_per_user",
    "array_cap": "room under restart.max_per_array",
}


def awaited(code: str, incident_id: str | None) -> str:
    """What follows `waits for`."""
    words = _AWAITED.get(code, code)
    return f"{words} {incident_id}" if code == "outage" and incident_id else words


def in_brief(incident: Incident, zone: tzinfo) -> str:
    began = to_the_second(incident.began_at, zone)
    return f"{incident.incident_id} {headline(incident)} since {began}, {_victims(incident)}"


def show_incident(
    console: Console, incident: Incident, waiting: int, zone: tzinfo, trial: Trial | None = None
) -> None:
    """`trial` is given for an outage that the daemon is seeing through."""
    state = ("closed", "dim") if incident.closed_at else ("open", "bold red")
    about = safe(f"{headline(incident)}, {incident.scheduler} cluster {incident.cluster}")
    title = safe(f"Incident {incident.incident_id}", "bold")
    console.print(Text.assemble(title, "  ", state, "  ", about))
    print_rows(console, list(_rows(incident, waiting, zone, trial)))


def _rows(
    incident: Incident, waiting: int, zone: tzinfo, trial: Trial | None
) -> Iterator[tuple[str, Text]]:
    yield "Why", safe(incident.summary)
    began, last = (to_the_second(at, zone) for at in (incident.began_at, incident.last_failure_at))
    if incident.failures:
        yield "Victims", Text(f"{_victims(incident)}, from {began} to {last}")
    else:
        yield "Since", Text(began)
    if incident.nodes and incident.kind is not IncidentKind.NODE:
        yield "Nodes", safe(compress_hostlist(incident.nodes))
    if users := incident.users:
        more = f" and {len(users) - _MOST_USERS:,} more" if len(users) > _MOST_USERS else ""
        yield "Users", safe(", ".join(users[:_MOST_USERS]) + more)
    if waiting:
        yield "Waiting", Text(counted(waiting, "job"), style="yellow")
    if trial:
        yield "Recovery", Text(_recovery(incident, waiting, trial, zone))
    for number, each in enumerate(incident.examples):
        words = (each.evidence or each.summary or str(each.cause)).strip()
        said = f"job {each.job_id}, {each.user or 'unknown user'}: {words}"
        yield "" if number else "Examples", safe(said)
    if incident.closed_at:
        closed = to_the_second(incident.closed_at, zone)
        yield "Closed", safe(f"{closed}  {incident.closed_because}")


def _recovery(outage: Incident, waiting: int, trial: Trial, zone: tzinfo) -> str:
    if not waiting and not trial.wave:
        end = outage.last_failure_at + timedelta(seconds=quiet_needed_s(outage))
        return f"Unless another job fails, it closes at {to_the_second(end, zone)} or soon after."
    if not trial.tried_at:
        return "No canary or probe has been tried yet."
    tried = to_the_second(datetime.fromtimestamp(trial.tried_at, zone), zone)
    if not trial.wave:
        return f"The fault was still there at {tried}. finishd will try again."
    sent = "A canary" if trial.wave == 1 else f"A wave of up to {trial.wave} jobs"
    last = "" if waiting else " The outage stays open until that is through."
    return f"{sent} was let go at {tried}.{last}"


def _victims(incident: Incident) -> str:
    return counted(incident.failures, "job" if incident.kind is IncidentKind.SILENCE else "failure")

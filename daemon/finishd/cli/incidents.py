"""`finishd incidents`."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from finishd.cli.caller import who
from finishd.cli.options import config_option, json_option, state_dir_option
from finishd.cli.show.incidents import show_incident
from finishd.cli.show.stories import make_console
from finishd.cli.show.text import echo_json, printable
from finishd.config.load import load_config
from finishd.errors import InputError
from finishd.model.incident import Incident, IncidentKind
from finishd.service.monitoring.status import reading
from finishd.stages import subscriptions
from finishd.store import incidents as stored
from finishd.store import waits
from finishd.store.database import Store


@click.group(
    invoke_without_command=True,
    short_help="Show outages, bad nodes and silent jobs, or end an incident.",
)
@click.option("--all", "closed_too", is_flag=True, help="Also those that are over.")
@config_option
@state_dir_option
@json_option
@click.pass_context
def incidents(
    context: click.Context,
    closed_too: bool,
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
) -> None:
    """Show the open incidents, oldest first: their cause, nodes, users and waiting jobs.

    With --json each line holds one incident, and `waiting` is how many jobs wait for its end.
    """
    if context.invoked_subcommand:
        given = {"config_path": config_path, "state_dir": state_dir, "as_json": as_json}
        context.default_map = {"close": {name: each for name, each in given.items() if each}}
        return
    config = load_config(config_path, {"state_dir": state_dir})
    with reading(config.state_path) as store:
        found = stored.since(store) if closed_too else stored.still_open(store)
        waiting = _waiting(store)
        outages = stored.still_open(store, IncidentKind.OUTAGE)
        trials = {each.incident_id: waits.trial(store, each.incident_id) for each in outages}
    console = make_console()
    for number, incident in enumerate(found):
        if as_json:
            _echo(incident, waiting)
            continue
        if number:
            console.print()
        key = incident.incident_id
        show_incident(console, incident, waiting[key], config.zone, trials.get(key))
    if not found and not as_json:
        click.echo("No incident is stored." if closed_too else "No incident is open.")


@incidents.command(short_help="End an incident by hand.")
@click.argument("incident_id", metavar="ID")
@config_option
@state_dir_option
@json_option
def close(incident_id: str, config_path: Path | None, state_dir: str | None, as_json: bool) -> None:
    """End an incident. The jobs that wait for it are let go, with no canary.

    It does not return a drained node to service. Further failures can open a new incident.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    incident_id = printable(incident_id.strip())
    wanted = subscriptions.ALERTS, *subscriptions.for_people(config)
    with Store(config.state_path, wanted, create=False) as store:
        waiting = _waiting(store)
        closed = stored.close(store, incident_id, datetime.now(UTC), f"{who()} closed it.")
        incident = closed or stored.find(store, incident_id)
    if incident is None:
        raise InputError(
            f"{store.path} holds no incident {incident_id}; `finishd incidents` lists the open ones"
        )
    if as_json:
        _echo(incident, waiting)
    elif closed is None:
        click.echo(printable(f"Incident {incident_id} was over already. {incident.closed_because}"))
    else:
        click.echo(f"Incident {incident_id} is closed.{_effect(closed, waiting[incident_id])}")


def _effect(incident: Incident, waiting: int) -> str:
    if incident.kind is IncidentKind.NODE:
        return " If its node is drained, it stays so until you return it."
    if incident.kind is IncidentKind.SILENCE:
        return " Those of its jobs that are stalled and have consented may now be stopped."
    jobs = "1 job that waits" if waiting == 1 else f"{waiting:,} jobs that wait"
    return f" The daemon lets go the {jobs} for it." if waiting else ""


def _waiting(store: Store) -> Counter[str | None]:
    waiting: Counter[str | None] = Counter()
    for (_, incident_id), jobs in waits.counts(store).items():
        waiting[incident_id] += jobs
    return waiting


def _echo(incident: Incident, waiting: Counter[str | None]) -> None:
    echo_json(msgspec.structs.asdict(incident) | {"waiting": waiting[incident.incident_id]})

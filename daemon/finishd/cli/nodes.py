"""`finishd nodes`."""

from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any

import click

from finishd.cli.options import config_option, json_option, state_dir_option
from finishd.cli.show.table import print_heading, print_table
from finishd.cli.show.text import echo_json, printable, to_the_minute
from finishd.config.load import load_config
from finishd.files.names import path_text
from finishd.model.node import PROBATION, KernelFault
from finishd.store import kernel_faults
from finishd.store import nodes as stored
from finishd.store.database import Store

_COLOURS = {"suspect": "yellow", "drained": "red", "out": "red", "probation": "cyan"}
_MOST_FAULTS = 20


@click.command(short_help="List suspect and drained nodes, with the evidence.")
@click.argument("node", required=False)
@config_option
@state_dir_option
@json_option
def nodes(node: str | None, config_path: Path | None, state_dir: str | None, as_json: bool) -> None:
    """List the nodes that are suspect, out of service or on probation, or one node's history.

    With --json each line holds one incident of a node: its status, why the node was drained or
    not, the incident with examples of its failures, and the faults in the node's kernel log.
    """
    config, now = load_config(config_path, {"state_dir": state_dir}), datetime.now(UTC)
    with Store(config.state_path, create=False) as store:
        if node is None:
            entries, faults = stored.of_note(store, now), []
        else:
            node = path_text(node)
            entries = stored.history(store, node)
            faults = kernel_faults.of_node(store, node, _MOST_FAULTS)
        if as_json:
            for entry in entries:
                echo_json(_as_json(store, entry, now))
            if faults and not entries:
                echo_json({"node": node, "status": "cleared", "kernel_faults": faults})
            return
    if node is None:
        _print_list(entries, now, config.zone)
    else:
        _print_history(node, entries, faults, now, config.zone)


def _as_json(store: Store, entry: stored.Entry, now: datetime) -> dict[str, Any]:
    suspicion, incident = entry
    returned_at, until = suspicion.returned_at, incident.closed_at or now
    faults = kernel_faults.of_node(
        store,
        suspicion.node,
        _MOST_FAULTS,
        (incident.began_at - PROBATION).timestamp(),
        until.timestamp(),
    )
    return {
        "node": suspicion.node,
        "scheduler": suspicion.scheduler,
        "cluster": suspicion.cluster,
        "status": entry.status(now),
        "grounds": suspicion.grounds,
        "code": suspicion.code,
        "reason": suspicion.reason,
        "out_at": suspicion.out_at,
        "returned_at": returned_at,
        "probation_until": returned_at and returned_at + PROBATION,
        "incident": incident,
        "kernel_faults": faults,
    }


def _print_list(entries: list[stored.Entry], now: datetime, zone: tzinfo) -> None:
    if not entries:
        click.echo("No node is suspect, drained or on probation.")
        return
    rows = [
        (
            *(each.suspicion.node, each.incident.cluster, each.status(now)),
            to_the_minute(each.suspicion.returned_at or each.incident.opened_at, zone),
            *(str(each.incident.cause), each.incident.failures, len(each.incident.users)),
            each.incident.incident_id,
        )
        for each in entries
    ]
    header = ["node", "cluster", "status", "since", "cause", "failures", "users", "incident"]
    print_table(header, rows, spare=["cluster", "incident", "users"], colours=_COLOURS)
    click.echo()
    for suspicion, incident in entries:
        why_not = suspicion.reason if not incident.closed_at and suspicion.code != "drained" else ""
        since = f"{suspicion.node}, when it became suspect: {incident.summary}"
        click.echo(printable(f"{since} {f'Not drained: {why_not}' if why_not else ''}".rstrip()))
    click.secho("For the evidence: finishd nodes NODE", dim=True)


def _print_history(
    node: str, entries: list[stored.Entry], faults: list[KernelFault], now: datetime, zone: tzinfo
) -> None:
    if not entries:
        click.echo(printable(f"No incident of {node} is stored."))
    for entry in entries:
        incident = entry.incident
        place = f"{incident.scheduler}/{incident.cluster}"
        print_heading(f"{node} of {place}, incident {incident.incident_id}: {entry.status(now)}")
        for line in _story(entry, zone):
            click.echo(f"  {printable(line)}")
    if faults:
        print_heading("Kernel log")
    for fault in faults:
        doubt = "" if fault.trusted else " (not trusted)"
        click.echo(f"  {to_the_minute(fault.at, zone)}  {printable(fault.text)}{doubt}")
    click.secho(printable(f"For its jobs: finishd jobs --node {node}"), dim=True)


def _story(entry: stored.Entry, zone: tzinfo) -> list[str]:
    suspicion, incident = entry
    lines = [f"{to_the_minute(incident.opened_at, zone)}  Suspected. {incident.summary}"]
    if incident.failures:
        users = ", ".join(incident.users[:10]) + (" and more" if incident.users[10:] else "")
        lines.append(f"  Failures in all: {incident.failures}, of {users or 'unknown users'}.")
    for each in incident.examples:
        words = (each.evidence or each.summary or str(each.cause)).strip()[:200]
        lines.append(f"  job {each.job_id}, {each.user or 'unknown user'}: {words}")
    if suspicion.out_at and suspicion.code == "drained":
        lines.append(f"{to_the_minute(suspicion.out_at, zone)}  Drained as '{suspicion.reason}'.")
    elif suspicion.code:
        lines.append(f"Not drained ({suspicion.code}): {suspicion.reason}")
    if incident.closed_at and incident.closed_at != suspicion.returned_at:
        lines.append(
            f"{to_the_minute(incident.closed_at, zone)}  Closed. {incident.closed_because}"
        )
    if returned_at := suspicion.returned_at:
        until = to_the_minute(returned_at + PROBATION, zone)
        lines.append(f"{to_the_minute(returned_at, zone)}  Returned, on probation until {until}.")
    return lines

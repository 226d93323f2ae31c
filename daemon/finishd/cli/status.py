"""`finishd status`."""

import base64
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from pathlib import Path

import click
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from finishd.cli.options import config_option, json_option, state_dir_option
from finishd.cli.show.incidents import awaited, in_brief
from finishd.cli.show.stories import make_console, safe
from finishd.cli.show.text import echo_json, printable, to_the_second
from finishd.config.load import load_config
from finishd.model.health import SourceHealth
from finishd.model.incident import IncidentKind
from finishd.model.words import counted
from finishd.service.monitoring.status import Status, reading, take_status
from finishd.store import census, set_aside
from finishd.store.set_aside import SetAside
from finishd_parsers.text import decode

_NEWEST_SHOWN = 3
_INCIDENTS_SHOWN = 5


@click.command(short_help="Say whether the daemon is well, and how far behind it is.")
@click.option(
    "--set-aside",
    "list_set_aside",
    is_flag=True,
    help="Instead, print every gap and every malformed record, whole.",
)
@config_option
@state_dir_option
@json_option
def status(
    list_set_aside: bool, config_path: Path | None, state_dir: str | None, as_json: bool
) -> None:
    """Show the sources' lag, the backlog, the broker, the brakes, incidents and what was set aside.

    It reads the state folder of a daemon or restarter, which need not be running. The exit status
    is 0 if that is running and has no problem, and 1 otherwise.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    with reading(config.state_path) as store:
        if list_set_aside:
            for record in census.all_set_aside(store):
                _show_whole(record, config.zone, as_json)
            return
        found = take_status(store, config)
        newest = set_aside.newest(store, _NEWEST_SHOWN)
    if as_json:
        echo_json(found)
    else:
        _show(found, newest, config.zone)
    sys.exit(0 if found.healthy else 1)


def _show(found: Status, newest: list[SetAside], zone: tzinfo) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    space = f"{decimal(found.store_bytes)}, {decimal(found.free_bytes)} free"
    watched = [f"{count:,} {status}" for status, count in found.running.jobs.items()]
    rows = {
        "Daemon": [_daemon(found, zone)],
        "Sources": list(map(_source, found.sources)),
        "Broker": _brokers(found),
        "Backlog": list(_backlog(found)) or ["none"],
        "Restarts": list(_restarts(found, zone)),
        "Running": [", ".join(watched)] if watched else [],
        "Incidents": list(_incidents(found, zone)),
        "Waiting": list(_waiting(found)),
        "Notices": [
            f"{it.notices:,} for {it.channel}, the oldest for {it.oldest_s:,.0f} s"
            for it in found.notices
        ],
        "Set aside": list(_set_aside(found, newest, zone)),
        "State": [f"{found.state_dir} ({space})"],
        "Metrics": [f"{found.monitoring_url}/metrics"] if found.monitoring_url else [],
    }
    for title, lines in rows.items():
        for number, line in enumerate(lines):
            table.add_row("" if number else title, safe(line))
    console = make_console()
    if found.healthy and not found.warnings:
        console.print(Text("All is well.", style="bold green"))
    for problem in found.problems:
        console.print(Text.assemble(("Problem: ", "bold red"), safe(problem)), soft_wrap=True)
    for warning in found.warnings:
        console.print(Text.assemble(("Warning: ", "bold yellow"), safe(warning)), soft_wrap=True)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n" + "\n".join(line.rstrip() for line in captured.get().splitlines()))


def _daemon(found: Status, zone: tzinfo) -> str:
    if found.started_at:
        return f"running since {to_the_second(found.started_at, zone)}, process {found.pid}"
    if found.last_seen_at:
        return f"{found.daemon}, last seen {to_the_second(found.last_seen_at, zone)}"
    return found.daemon


def _source(source: SourceHealth) -> str:
    said = []
    if source.files is not None and source.files != 1:
        said.append(f"{source.files:,} files")
    if source.problem:
        said.append("partly read" if source.partial else "cannot be read")
    elif source.unread_bytes is not None:
        said.append(f"{decimal(source.unread_bytes)} unread" if source.unread_bytes else "all read")
    if source.behind_s is not None:
        said.append(f"{source.behind_s:,} s behind")
    return f"{source.scheduler} {source.source}: {', '.join(said)}".removesuffix(": ")


def _brokers(found: Status) -> list[str]:
    if found.daemon == "running" and not found.brokers:
        return ["none; messages go to standard output"]
    return [f"{each.address}: {each.link} {each.state}" for each in found.brokers]


def _backlog(found: Status) -> Iterator[str]:
    for stage, backlog in found.backlog.items():
        if backlog.messages:
            yield f"{stage}: {backlog.messages:,}, the oldest for {backlog.oldest_s or 0:,.0f} s"


def _restarts(found: Status, zone: tzinfo) -> Iterator[str]:
    yield found.restart_mode + ("" if found.open_breakers else ", breaker closed")
    if pause := found.pause:
        reason = f": {pause.reason}" if pause.reason else ""
        until = f" until {to_the_second(pause.until, zone)}" if pause.until else ""
        yield f"paused by {pause.by} since {to_the_second(pause.since, zone)}{until}{reason}"
        if pause.keep:
            yield "jobs that deserve a restart wait for the end of the pause"
    for each in found.open_breakers:
        until = to_the_second(each.until, zone)
        yield f"breaker of {each.scheduler}/{each.cluster} open until {until}"


def _incidents(found: Status, zone: tzinfo) -> Iterator[str]:
    """Bad nodes last."""
    ordered = sorted(found.open_incidents, key=lambda each: each.kind is IncidentKind.NODE)
    yield from (in_brief(each, zone) for each in ordered[:_INCIDENTS_SHOWN])
    if len(ordered) > _INCIDENTS_SHOWN:
        yield f"and {len(ordered) - _INCIDENTS_SHOWN:,} more"


def _waiting(found: Status) -> Iterator[str]:
    for each in found.waiting:
        jobs = counted(each.jobs, "job")
        yield f"{jobs} for {awaited(each.waits_for, each.incident_id)}"


def _set_aside(found: Status, newest: list[SetAside], zone: tzinfo) -> Iterator[str]:
    if not newest:
        yield "nothing"
        return
    counts = (
        f"malformed records: {found.set_aside['malformed']:,}, gaps: {found.set_aside['gap']:,}"
    )
    yield f"{counts} (see them with --set-aside)"
    yield from (_headline(record, zone) for record in newest)


def _headline(record: SetAside, zone: tzinfo) -> str:
    place = f"{record.file} at byte {record.byte_offset}"
    when = datetime.fromtimestamp(record.stored_at, zone)
    return f"{to_the_second(when, zone)} {record.kind} in {place}: {record.reason}"


def _show_whole(record: SetAside, zone: tzinfo, as_json: bool) -> None:
    if as_json:
        echo_json(
            {
                "kind": record.kind,
                "file": record.file,
                "byte_offset": record.byte_offset,
                "reason": record.reason,
                "stored_at": datetime.fromtimestamp(int(record.stored_at), UTC),
                "text": decode(record.raw),
                "raw_base64": base64.b64encode(record.raw).decode(),
            }
        )
        return
    click.echo(printable(_headline(record, zone)))
    if record.raw:
        for line in decode(record.raw).removesuffix("\n").split("\n"):
            click.echo(f"    {printable(line)}")

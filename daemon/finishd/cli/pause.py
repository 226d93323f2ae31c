"""`finishd pause` and `finishd resume`."""

from datetime import UTC, datetime
from pathlib import Path

import click

from finishd.cli.caller import who
from finishd.cli.filters import parse_length
from finishd.cli.options import config_option, json_option, state_dir_option
from finishd.cli.show.text import echo_json, printable, to_the_minute
from finishd.config.load import load_config
from finishd.errors import StateError
from finishd.model.restarts import Pause
from finishd.store import brakes
from finishd.store.database import Store


@click.command(short_help="Stop restarting jobs, and go on watching them.")
@click.option("--reason", metavar="TEXT", help="Shown in every decision that the pause declines.")
@click.option("--for", "length", metavar="TIME", help="End by itself after this long: 90m, 2h, 1d.")
@click.option("--keep", is_flag=True, help="Have jobs that deserve a restart wait for its end.")
@config_option
@state_dir_option
@json_option
def pause(
    reason: str | None,
    length: str | None,
    keep: bool,
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
) -> None:
    """Restart no job and drain no node until `finishd resume`. Verdicts are still published.

    It takes effect at once, and lasts across restarts of the daemon. Jobs that end meanwhile are
    declined, unless you give --keep. Pausing again sets a new end, and keeps --keep and the
    reason. Each state folder has its own pause.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    now = datetime.now(UTC)
    until = now + parse_length(length, "--for") if length is not None else None
    record = Pause(since=now, by=who(), reason=reason and printable(reason), until=until, keep=keep)
    try:
        with Store(config.state_path, create=False) as store:
            record = brakes.pause(store, record)
    except StateError as error:
        raise StateError(f"restarts are NOT paused: {error}") from None
    if as_json:
        echo_json({"pause": record})
        return
    ends = f"{to_the_minute(until, config.zone)}, or until " if until else ""
    click.echo(f"Restarts are paused until {ends}you run: finishd resume")
    if record.keep:
        click.echo("Jobs that deserve a restart wait until then.")
    else:
        click.echo("Jobs that fail meanwhile are declined. To have them wait, add --keep.")


@click.command(short_help="Restart jobs again, after a pause or a storm.")
@config_option
@state_dir_option
@json_option
def resume(config_path: Path | None, state_dir: str | None, as_json: bool) -> None:
    """End a pause, and close the breaker if a storm has opened it."""
    config = load_config(config_path, {"state_dir": state_dir})
    with Store(config.state_path, create=False) as store:
        ended, closed = brakes.resume(store, datetime.now(UTC))
    if as_json:
        echo_json({"ended_pause": ended, "closed_breakers": closed})
        return
    if ended:
        since = to_the_minute(ended.since, config.zone)
        click.echo(printable(f"Restarts go on; {ended.by} had paused them at {since}."))
    for breaker in closed:
        click.echo(printable(f"The breaker of {breaker.scheduler}/{breaker.cluster} is closed."))
    if not ended and not closed:
        click.echo("Restarts were not paused, and no breaker was open.")

"""`finishd jobs`."""

from pathlib import Path
from typing import Any

import click

from finishd.cli import filters
from finishd.cli.options import config_option, json_option, state_dir_option
from finishd.cli.show.stories import make_console, story_table
from finishd.cli.show.text import echo_json
from finishd.config.load import load_config
from finishd.store import stories
from finishd.store.database import Store
from finishd.store.query import Query


@click.command(short_help="List recent endings, with their causes and decisions.")
@filters.user_option
@filters.scheduler_option
@filters.state_option
@filters.cause_option
@filters.decision_option
@filters.node_option
@filters.failed_option
@click.option(
    "--since", metavar="WHEN", help="From this time, or this long ago: 2026-03-01T08:00, 12h."
)
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(0, 10**12),
    default=50,
    metavar="N",
    help="The N that were stored last; 0 for all. Default: 50.",
)
@config_option
@state_dir_option
@json_option
def jobs(
    since: str | None,
    limit: int,
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """List the endings that the daemon has stored, newest first.

    A filter that is given several times matches any of its values. With --json each line holds
    an attempt's ending, verdict, decision and outcome.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    query = Query(since=filters.parse_moment(since, config.zone, "--since"), **fields)
    with Store(config.state_path, create=False) as store:
        matching = stories.newest_first(store, query, limit)
        if as_json:
            for story in matching:
                echo_json(story)
            return
        found = list(matching)
    found.sort(key=lambda story: story.ending.ended_at, reverse=True)
    if not found:
        click.echo("No stored ending matches.")
        return
    console = make_console()
    console.print(story_table(found, config.zone, console.width))
    if console.is_terminal:
        more = f"The newest {limit}; see more with --limit. " if len(found) == limit else ""
        console.print(f"\n{more}For one job's story: finishd explain JOB", style="dim")

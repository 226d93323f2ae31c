"""`finishd jobs`."""

from itertools import islice
from pathlib import Path

import click

from finishd.cli import filters
from finishd.cli.options import config_option, json_option, state_dir_option
from finishd.cli.show.stories import make_console, story_table
from finishd.cli.show.text import echo_json
from finishd.config.load import load_config
from finishd.model.ending import Ending
from finishd.model.story import Story
from finishd.store import stories
from finishd.store.database import Store


@click.command(short_help="List recent endings, with their causes and decisions.")
@filters.user_option
@filters.scheduler_option
@filters.state_option
@filters.cause_option
@filters.decision_option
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
    help="The newest N; 0 for all. Default: 50.",
)
@config_option
@state_dir_option
@json_option
def jobs(
    users: tuple[str, ...],
    schedulers: tuple[str, ...],
    states: tuple[str, ...],
    causes: tuple[str, ...],
    decisions: tuple[str, ...],
    failed: bool,
    since: str | None,
    limit: int,
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
) -> None:
    """List the endings that the daemon has stored, newest first.

    A filter that is given several times matches any of its values. With --json each line holds
    an attempt's ending, verdict, decision and outcome.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    earliest = filters.parse_moment(since, config.zone, "--since")

    def wanted(ending: Ending) -> bool:
        pairs = (ending.user, users), (ending.scheduler, schedulers), (ending.state, states)
        return all(value in chosen for value, chosen in pairs if chosen) and (
            ending.needs_verdict or not (failed or causes or decisions)
        )

    def fits(story: Story) -> bool:
        pairs = (
            (story.verdict and story.verdict.cause, causes),
            (story.decision and story.decision.decision, decisions),
        )
        return all(value in chosen for value, chosen in pairs if chosen)

    with Store(config.state_path, create=False) as store:
        matching = filter(fits, stories.newest_first(store, wanted, earliest))
        if as_json:
            for story in islice(matching, limit or None):
                echo_json(story)
            return
        found = list(islice(matching, limit or None))
    found.sort(key=lambda story: story.ending.ended_at, reverse=True)
    if not found:
        click.echo("No stored ending matches.")
        return
    console = make_console()
    console.print(story_table(found, config.zone, console.width))
    if console.is_terminal:
        more = f"The newest {limit}; see more with --limit. " if len(found) == limit else ""
        console.print(f"\n{more}For one job's story: finishd explain JOB", style="dim")

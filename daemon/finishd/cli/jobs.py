"""`finishd jobs`."""

from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import click

from finishd.cli import filters
from finishd.cli.options import config_option, json_option, state_dir_option
from finishd.cli.reading import open_for_reading
from finishd.cli.show.stories import make_console, story_table
from finishd.cli.show.text import echo_json
from finishd.config.load import load_config
from finishd.model.groups import cause_of
from finishd.model.story import Story
from finishd.store import stories
from finishd.store.query import Query

_MOST_TASKS = 20_000
"""How many attempts are read beyond the limit, for rows that hold many."""


@click.command(short_help="List recent endings, with their causes and decisions.")
@filters.user_option
@filters.scheduler_option
@filters.state_option
@filters.cause_option
@filters.decision_option
@filters.node_option
@filters.failed_option
@filters.since_option
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(0, 10**12),
    default=50,
    metavar="N",
    help="The N rows that were stored last; 0 for all. Default: 50.",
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

    A filter that is given several times matches any of its values. The tasks of an array that
    ended alike share a row. With --json each line holds one attempt's ending, verdict, decision
    and outcome.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    query = Query(since=filters.parse_moment(since, config.zone, "--since"), **fields)
    with open_for_reading(config, "finishd why") as store:
        if as_json:
            for story in stories.newest_first(store, query, limit):
                echo_json(story)
            return
        most = limit and limit + _MOST_TASKS
        found, whole = _rows(stories.newest_first(store, query, most), limit)
    if not found:
        click.echo("No stored ending matches.")
        return
    console = make_console()
    console.print(story_table(found, config.zone, console.width))
    if console.is_terminal:
        more = "" if whole else "These are the newest; see more with --limit. "
        console.print(f"\n{more}For one job's story: finishd explain JOB", style="dim")


def _rows(matching: Iterable[Story], limit: int) -> tuple[list[list[Story]], bool]:
    """The tasks of an array that ended alike share a row. Also whether nothing is left out."""
    rows: dict[Hashable, list[Story]] = {}
    whole = True
    for count, story in enumerate(matching, 1):
        key = _likeness(story)
        if limit and ((key not in rows and len(rows) == limit) or count == limit + _MOST_TASKS):
            whole = False
            break
        rows.setdefault(key, []).append(story)
    for alike in rows.values():
        alike.sort(key=lambda story: story.ending.ended_at, reverse=True)
    return sorted(rows.values(), key=lambda alike: alike[0].ending.ended_at, reverse=True), whole


def _likeness(story: Story) -> Hashable:
    ending = story.ending
    if not ending.array_id:
        return ending.attempt_id
    array = ending.scheduler, ending.cluster, ending.array_id, ending.user
    done = story.decision and (story.decision.decision, story.decision.code)
    result = story.outcome and story.outcome.result
    return array, ending.state, cause_of(story), done, result, story.waiting is None

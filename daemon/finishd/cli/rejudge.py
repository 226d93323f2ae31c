"""`finishd rejudge`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from finishd.cli import filters
from finishd.cli.options import config_option, json_option, rules_dir_option, state_dir_option
from finishd.cli.show.progress import showing_progress
from finishd.cli.show.table import print_table
from finishd.cli.show.text import echo_json, printable
from finishd.config.load import load_config
from finishd.errors import InputError
from finishd.learning.again import Again
from finishd.learning.revising import publish, revision
from finishd.model.groups import id_ranges
from finishd.model.story import Story
from finishd.model.verdict import RevisedVerdict
from finishd.model.words import counted
from finishd.stages import subscriptions
from finishd.store import stories
from finishd.store.database import Store
from finishd.store.query import Query
from finishd.triage.rules.load import load_rules


@click.command(short_help="Judge stored failures again, after the rules have changed.")
@click.argument("job_ids", metavar="[JOB]...", nargs=-1)
@filters.user_option
@filters.scheduler_option
@filters.cause_option
@filters.since_option
@click.option("--dry-run", is_flag=True, help="Only say what would change.")
@rules_dir_option
@config_option
@state_dir_option
@json_option
def rejudge(
    job_ids: tuple[str, ...],
    since: str | None,
    dry_run: bool,
    rules_dir: str | None,
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Put stored failures to today's rules, and publish each verdict that changes.

    It takes the jobs or arrays named, or all that match. It reads their logs again, and where a
    log is gone, the stored evidence. What a person or an incident has decided stands. No model is
    asked, and no job is restarted. With --json each line holds a revised verdict.
    """
    config = load_config(config_path, {"state_dir": state_dir, "triage.rules_dir": rules_dir})
    query = Query(since=filters.parse_moment(since, config.zone, "--since"), failed=True, **fields)
    rules = load_rules(config.triage.rules_path)
    revised = []
    with (
        Store(config.state_path, [subscriptions.ALERTS], create=False) as store,
        showing_progress() as progress,
    ):
        chosen = _chosen(store, job_ids, query)
        again = Again(config, rules, store, chosen)
        for count, story in enumerate(chosen):
            progress("Reading logs", count, len(chosen))
            if verdict := again.changed(story):
                revised.append(revision(story, verdict, by=None))
        publish(store, [] if dry_run else revised)
    if as_json:
        for each in revised:
            echo_json(each)
        return
    _show(revised)
    verb = "would change" if dry_run else "changed"
    click.echo(f"Of {counted(len(chosen), 'verdict')}, {len(revised) or 'none'} {verb}.")


def _chosen(store: Store, job_ids: tuple[str, ...], query: Query) -> list[Story]:
    if job_ids and query == Query(failed=True):
        matching = None
    else:
        matching = [each for each in stories.newest_first(store, query) if each.verdict]
    if not job_ids:
        return matching or []
    named = []
    for job in map(printable, job_ids):
        ids = job, *stories.tasks_of(store, job)
        if not (told := [story for each in ids for story in stories.of_job(store, each)]):
            raise InputError(f"no job {job} is stored; see `finishd jobs`. Nothing was changed")
        named += [each for each in told if each.verdict]
    allowed = {each.ending.attempt_id for each in (named if matching is None else matching)}
    return list(
        {it.ending.attempt_id: it for it in named if it.ending.attempt_id in allowed}.values()
    )


def _show(revised: list[RevisedVerdict]) -> None:
    changes: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for each in revised:
        changes[each.revision.previous_cause, each.cause, each.rule or "-"].append(each.job_id)
    rows = [(*change, len(ids), id_ranges(ids, 4)) for change, ids in changes.items()]
    if rows:
        rows.sort(key=lambda row: -row[3])
        print_table(("WAS", "IS", "RULE", "ATTEMPTS", "JOBS"), rows, shorten=("JOBS",))
        click.echo()

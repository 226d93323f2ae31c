"""`finishd retry`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from finishd.cli import filters
from finishd.cli.caller import who
from finishd.cli.options import config_option, json_option, state_dir_option
from finishd.cli.show.text import echo_json, printable
from finishd.config.load import load_config
from finishd.errors import InputError, StateError
from finishd.model.decision import DecisionKind
from finishd.model.story import Story
from finishd.model.verdict import JobVerdict
from finishd.service.logging import set_up_logs
from finishd.stages import subscriptions
from finishd.stages.restart.retry import Retry
from finishd.store import brakes, stories
from finishd.store.database import Store
from finishd.store.query import Query, is_within

_SAID = {
    DecisionKind.RESTARTED: ("restarted", "green"),
    DecisionKind.WOULD_RESTART: ("would be restarted", "green"),
    DecisionKind.DECLINED: ("not restarted", "yellow"),
    DecisionKind.FAILED: ("failed", "red"),
}


@click.command(short_help="Restart jobs by hand, past caps, breaker and cause.")
@click.argument("job_ids", metavar="[JOB]...", nargs=-1)
@filters.user_option
@filters.scheduler_option
@filters.state_option
@filters.cause_option
@filters.decision_option
@filters.node_option
@filters.failed_option
@filters.since_option
@click.option("--dry-run", is_flag=True, help="Make every check, and restart nothing.")
@config_option
@state_dir_option
@json_option
def retry(
    job_ids: tuple[str, ...],
    since: str | None,
    dry_run: bool,
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Restart the jobs or arrays named, or all that match the filters of `finishd jobs`.

    It works in a dry run too, and needs no opt-in. A job that waits is let go at once. It never
    restarts a job that has opted out, was cancelled, has moved on or has a successor. The exit
    status is 1 if any job was not restarted.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    query = Query(since=filters.parse_moment(since, config.zone, "--since"), **fields)
    if not job_ids and query == Query():
        raise click.UsageError(
            "Name a job, or give a filter such as --cause filesystem --since 1h."
        )
    set_up_logs("error")
    wanted = subscriptions.PUBLISH, subscriptions.ALERTS, subscriptions.RESTART
    with Store(
        config.state_path, (*wanted, *subscriptions.for_people(config)), create=False
    ) as store:
        if (pause := brakes.paused(store)) and not dry_run:
            raise StateError(f"restarts were paused by {pause.by}; run `finishd resume` first")
        verdicts = list(_chosen(store, tuple(map(printable, job_ids)), query))
        retrying, refused = Retry(store, config, who()), False
        for decision in (retrying.preview if dry_run else retrying.run)(verdicts):
            refused |= decision.decision in (DecisionKind.DECLINED, DecisionKind.FAILED)
            if as_json:
                echo_json(decision)
                continue
            words, colour = _SAID[decision.decision]
            said = printable(" ".join([decision.reason, *decision.warnings]))
            click.echo(f"{printable(decision.job_id)}: {click.style(words, fg=colour)}. {said}")
    if refused:
        raise SystemExit(1)


def _chosen(store: Store, job_ids: tuple[str, ...], query: Query) -> Iterator[JobVerdict]:
    """The jobs whose last attempt has failed and matches."""
    matching = None
    if query != Query():
        found = (story.ending for story in stories.newest_first(store, query))
        matching = {each.attempt_id: each.job_id for each in found if each.needs_verdict}
    named = [task for job_id in job_ids for task in stories.tasks_of(store, job_id) or [job_id]]
    lasts = [
        story
        for job_id in dict.fromkeys(named or list((matching or {}).values())[::-1])
        for story in _last_attempts(store, job_id)
        if story.verdict and (matching is None or story.ending.attempt_id in matching)
    ]
    for job_id in job_ids:
        own = [each.ending for each in lasts if is_within(each.ending.job_id, job_id)]
        if not own and not stories.tasks_of(store, job_id) and not stories.of_job(store, job_id):
            raise InputError(f"no job {job_id} is stored; see `finishd jobs`. No job was restarted")
        if not own:
            raise InputError(
                f"the last stored attempt of job {job_id} is no failure with a verdict; "
                f"see `finishd explain {job_id}`. No job was restarted"
            )
        if len({each.scheduler for each in own}) > 1:
            raise InputError(f"several schedulers have a job {job_id}; choose one with --scheduler")
    if not lasts:
        raise InputError("no job whose last attempt failed matches the filters; try `finishd jobs`")
    return (JobVerdict.of(each.ending, each.verdict) for each in lasts if each.verdict)


def _last_attempts(store: Store, job_id: str) -> list[Story]:
    told = stories.of_job(store, job_id)
    return list({(each.ending.scheduler, each.ending.cluster): each for each in told}.values())

"""`finishd correct`."""

from pathlib import Path

import click
from msgspec.structs import replace

from finishd.cli import filters
from finishd.cli.caller import who
from finishd.cli.options import config_option, json_option, rules_dir_option, state_dir_option
from finishd.cli.show.text import echo_json, printable, printable_lines
from finishd.config.load import load_config
from finishd.errors import InputError, either
from finishd.learning.drafting import Drafter, NoDraftError
from finishd.learning.revising import corrected, publish, revision
from finishd.model.groups import by_cause
from finishd.model.masking import mask_secrets
from finishd.model.story import Story
from finishd.model.verdict import Action, Cause
from finishd.model.words import counted
from finishd.stages import subscriptions
from finishd.store import plans, stories
from finishd.store.database import Store

_LONGEST_TEXT = 1000


def _sentence(_context: click.Context, _option: object, text: str | None) -> str | None:
    if text is not None and not (
        text.strip() and len(text) <= _LONGEST_TEXT and text.isprintable()
    ):
        raise click.BadParameter(f"give one line of up to {_LONGEST_TEXT:,} characters")
    return text and mask_secrets(text.strip())


@click.command(short_help="Correct a verdict, and draft a rule from it.")
@click.argument("job")
@click.option(
    "--cause",
    required=True,
    type=filters.one_of(Cause),
    metavar="CAUSE",
    help="The true cause, such as filesystem.",
)
@click.option("--summary", callback=_sentence, help="A sentence on what went wrong.")
@click.option("--advice", callback=_sentence, help="A sentence on what the owner should do.")
@click.option(
    "--line",
    metavar="TEXT",
    callback=_sentence,
    help="The line that tells, by its number or its text, if finishd picks another.",
)
@click.option(
    "--attempt",
    type=click.IntRange(1),
    metavar="N",
    help="As `finishd explain` counts them. Default: the last that failed.",
)
@filters.scheduler_option
@click.option("--cluster", metavar="NAME", help="If several clusters have a job of this id.")
@click.option("--dry-run", is_flag=True, help="Only draft the rule.")
@rules_dir_option
@config_option
@state_dir_option
@json_option
def correct(
    job: str,
    cause: str,
    summary: str | None,
    advice: str | None,
    line: str | None,
    attempt: int | None,
    schedulers: tuple[str, ...],
    cluster: str | None,
    dry_run: bool,
    rules_dir: str | None,
    config_path: Path | None,
    state_dir: str | None,
    as_json: bool,
) -> None:
    """Give a stored attempt its true cause. That is published, and the reports follow.

    JOB may be an array whose tasks failed alike. No job is restarted; `finishd retry` does that.

    The draft of a rule goes to standard output. Read it, and save it in triage.rules_dir if it is
    right. finishd installs nothing.
    """
    config = load_config(config_path, {"state_dir": state_dir, "triage.rules_dir": rules_dir})
    with Store(config.state_path, [subscriptions.ALERTS], create=False) as store:
        chosen = _chosen(store, printable(job.strip()), attempt, schedulers, cluster)
        drafter = Drafter(config, store, chosen[0])
        telling = drafter.line_named(line) if line else None
        revised = []
        for story in chosen:
            assert story.verdict
            verdict = corrected(story.verdict, Cause(cause), summary, advice)
            if telling and telling.file and story is chosen[0]:
                rest = (each for each in verdict.evidence if each != telling)
                verdict = replace(verdict, evidence=(telling, *rest))
            if verdict != story.verdict:
                revised.append(revision(story, verdict, by=who()))
        publish(store, [] if dry_run else revised)
        draft = no_draft = None
        try:
            draft = drafter.draft(verdict, telling).toml()
        except NoDraftError as error:
            no_draft = str(error).rstrip(".")
        granted = any(plans.find(store, each.ending.attempt_id) for each in chosen)
    if as_json:
        said = {"job_id": job, "corrected": 0 if dry_run else len(revised), "verdict": verdict}
        echo_json(said | {"draft": draft, "no_draft": no_draft})
        return
    _say(_what_changed(job, chosen, len(revised), Cause(cause), dry_run=dry_run))
    if granted and Cause(cause).action is not Action.RESTART:
        _say("Its restart has been granted already, and stands. Cancel the job to prevent it.")
    if draft is None:
        _say(f"No rule is drafted: {no_draft}.")
        return
    folder = config.triage.rules_dir or "a folder that you name as triage.rules_dir"
    _say(f"Read this draft, save it in {folder}, and reload the daemon:\n")
    click.echo(draft, nl=False)


def _say(text: str) -> None:
    click.echo(printable_lines(text), err=True)


def _what_changed(job: str, chosen: list[Story], count: int, cause: Cause, *, dry_run: bool) -> str:
    if not count:
        return f"Job {job} has that verdict already."
    what = f"Job {job}" if len(chosen) == 1 else f"{counted(count, 'task')} of {job}"
    was = chosen[0].verdict.cause if chosen[0].verdict else None
    if was is cause:
        return f"{what} stays {cause}, with other words or evidence."
    return f"{what}: {was} {'would become' if dry_run else 'is now'} {cause}."


def _chosen(
    store: Store, job: str, attempt: int | None, schedulers: tuple[str, ...], cluster: str | None
) -> list[Story]:
    if not (jobs := stories.named(store, job)):
        raise InputError(f"no job {job} is stored; see `finishd jobs`")
    found = []
    for (scheduler, its_cluster, _), told in jobs.items():
        if (not schedulers or scheduler in schedulers) and cluster in (None, its_cluster):
            own = told[attempt - 1 : attempt] if attempt else told
            found += [each for each in own if each.verdict][-1:]
    if not found:
        which = f"attempt {attempt}" if attempt else "attempt"
        raise InputError(f"job {job} has no {which} with a verdict; see `finishd explain {job}`")
    for field in ("scheduler", "cluster"):
        if len(names := {getattr(each.ending, field) for each in found}) > 1:
            raise InputError(f"{either(sorted(names))} may be meant; choose one with --{field}")
    groups = by_cause(found)
    if len(groups) > 1 or groups[0].faults > 1:
        raise InputError(
            f"the tasks of {job} failed in different ways; name one, such as "
            f"{groups[0].members[0].ending.job_id}. Once its rule is in place, `finishd rejudge "
            f"{job}` mends the like"
        )
    return found

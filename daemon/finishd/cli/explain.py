"""`finishd explain`."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from finishd.cli.options import config_option, json_option, state_dir_option
from finishd.cli.reading import open_for_reading
from finishd.cli.show.answer import show_answer
from finishd.cli.show.incidents import awaited
from finishd.cli.show.running import fate
from finishd.cli.show.stories import (
    decision_phrase,
    describe_changes,
    label,
    make_console,
    print_rows,
    safe,
)
from finishd.cli.show.text import ACTION_STYLES, echo_json, printable, to_the_second
from finishd.config.load import load_config
from finishd.errors import InputError
from finishd.model.answer import Answer
from finishd.model.decision import DecisionKind
from finishd.model.ending import Ending
from finishd.model.incident import Incident, headline
from finishd.model.restarts import Plan, Step
from finishd.model.stop import Stop
from finishd.model.story import Story
from finishd.model.verdict import Verdict
from finishd.model.watch import Standing
from finishd.model.words import how_it_ended, source_in_words
from finishd.store import incidents, plans, stops, stories, watched
from finishd.store.database import Store
from finishd.store.stories import Where
from finishd_parsers.hostlist import compress_hostlist

Rows = Iterator[tuple[str, Text]]


@click.command(short_help="Tell one job's story: attempts, evidence, decisions, outcomes.")
@click.argument("job")
@config_option
@state_dir_option
@json_option
def explain(job: str, config_path: Path | None, state_dir: str | None, as_json: bool) -> None:
    """Tell why each attempt of a job ended, what finishd decided, and what came of it.

    JOB is an id such as 4104, 4120_3, 23.0 or '730176[17]', or that of an array, whose tasks are
    grouped by cause. With --json each line holds one job or task, and its attempts.

    A job that is running is shown as the watch last saw it.

    It reads the daemon's store, which is for administrators. Anybody can use `finishd why`.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    job = printable(job.strip())
    with open_for_reading(config, f"finishd why {job}") as store:
        found, running = stories.named(store, job), {} if as_json else _running(store, job)
        if not (found or running):
            raise InputError(
                f"{store.path} holds no ending of job {job}; `finishd jobs` lists those that it has"
            )
        under_way = {
            plan.verdict.attempt_id: plan for *_, id_ in found for plan in plans.of_job(store, id_)
        }
        ids = {story.incident_id for attempts in found.values() for story in attempts}
        known = {each: incidents.find(store, each) for each in ids if each}
    if not as_json and len({job_id for *_, job_id in found}) > 1:
        _show_array(job, found, config.zone)
        return
    console = make_console()
    for number, where in enumerate(found | running):
        if as_json:
            names = dict(zip(("scheduler", "cluster", "job_id"), where, strict=True))
            echo_json(names | {"attempts": found[where]})
            continue
        if number:
            console.print()
        _show_title(
            console, where, found[where][-1].ending if where in found else running[where][0]
        )
        _show_attempts(console, found.get(where, []), under_way, known, config.zone)
        if where in running and not _has_ended(running[where][0], found.get(where, [])):
            _show_running(console, *running[where], config.zone)


def _running(store: Store, job: str) -> dict[Where, tuple[Standing, Stop | None]]:
    return {
        (it.scheduler, it.cluster, job): (it, stops.with_key(store, key))
        for key, it in watched.of_job(store, job)
    }


def _has_ended(it: Standing, attempts: list[Story]) -> bool:
    """The watch learns of that only at its next listing."""
    return any(each.ending.ended_at > it.started_at for each in attempts)


def _show_array(array_id: str, found: dict[Where, list[Story]], zone: tzinfo) -> None:
    """Each task as its last attempt left it."""
    arrays: dict[tuple[str, str], list[Answer]] = defaultdict(list)
    for (scheduler, cluster, _), attempts in found.items():
        arrays[scheduler, cluster].append(Answer.of_story(attempts[-1]))
    for number, (where, tasks) in enumerate(arrays.items()):
        if len(arrays) > 1:
            click.secho("\n" * bool(number) + printable("/".join(where)), underline=True)
        array = Answer.of_array(array_id, tasks)
        show_answer(array, zone, tasks_are="ended task")
        example = array.ending.job_id if array.ending else tasks[0].job_id
        click.secho(
            printable(f"For one task's story: finishd explain {shlex.quote(example)}"), dim=True
        )


def _show_title(console: Console, where: Where, job: Ending | Standing) -> None:
    scheduler, cluster, job_id = where
    name = job.name if isinstance(job, Ending) else None
    about = (name, job.user and f"user {job.user}", f"{scheduler} cluster {cluster}")
    title = safe(f"Job {job_id}", "bold")
    console.print(Text.assemble(title, "  ", safe(", ".join(filter(None, about)))))


def _show_running(console: Console, it: Standing, stop: Stop | None, zone: tzinfo) -> None:
    since = f"since {to_the_second(it.started_at, zone)}"
    console.print(Text.assemble(("\nRunning", "bold"), "  ", (since, "dim")))
    rows = [("Status", Text(it.status, "red" if it.status.is_stuck else "")), ("", safe(it.reason))]
    print_rows(console, rows + [("Decision", safe(fate(it, stop)))] * it.status.is_stuck)


def _show_attempts(
    console: Console,
    attempts: list[Story],
    under_way: dict[str, Plan],
    known: dict[str, Incident | None],
    zone: tzinfo,
) -> None:
    for number, story in enumerate(attempts, 1):
        ended = to_the_second(story.ending.ended_at, zone)
        heading = (f"\nAttempt {number}", "bold"), "  ", (ended, "dim"), "  "
        console.print(Text.assemble(*heading, safe(how_it_ended(story.ending))))
        rows = list(_verdict_rows(story.verdict)) if story.verdict else []
        rows += _incident_rows(story, known.get(story.incident_id or ""), zone)
        rows += _restart_rows(story, under_way.get(story.ending.attempt_id), zone)
        print_rows(console, rows)


def _verdict_rows(verdict: Verdict) -> Rows:
    source = source_in_words(verdict)
    cause = Text.assemble((verdict.cause, ACTION_STYLES[verdict.action]))
    yield "Cause", cause.append(safe(f"  ({source})", "dim")) if source else cause
    yield "", safe(verdict.summary)
    file = None
    for number, line in enumerate(verdict.evidence):
        title = "" if number else "Evidence"
        if line.file and line.file != file:
            yield title, safe(file := line.file, "dim")
            title = ""
        yield title, Text.assemble((f"{line.line}: ", "dim"), safe(line.text))
    if verdict.suspect_nodes:
        yield "Suspects", safe(compress_hostlist(verdict.suspect_nodes))
    if (progress := verdict.progress) and progress.last_iteration is not None:
        saved = "none" if progress.last_checkpoint is None else f"{progress.last_checkpoint:,}"
        yield "Progress", Text(f"iteration {progress.last_iteration:,}, last checkpoint {saved}")
    elif verdict.resumable:
        yield "Progress", Text("it has a checkpoint to resume from")
    yield "Advice", safe(verdict.advice)


def _incident_rows(story: Story, incident: Incident | None, zone: tzinfo) -> Rows:
    if (revision := story.revision) and revision.retry_by:
        yield "Retry", safe(f"asked for by {revision.retry_by}")
    elif revision and revision.corrected_by:
        yield "Corrected", safe(f"by {revision.corrected_by}, from {revision.previous_cause}")
    elif revision:
        title = "Rejudged" if revision.rejudged else "Revised"
        yield title, safe(f"from {revision.previous_cause}: {revision.previous_summary}")
    if incident:
        over = incident.closed_at
        state = f"closed at {to_the_second(over, zone)}" if over else "still open"
        yield "Incident", safe(f"{incident.incident_id}, {headline(incident)}, {state}")


def _restart_rows(story: Story, plan: Plan | None, zone: tzinfo) -> Rows:
    if decision := story.standing_decision:
        words = decision_phrase(decision)
        yield "Decision", words.append(safe(f"  ({decision.code})", "dim"))
        yield "", safe(decision.reason)
        if story.decided_before_revision:
            yield "", Text("That was before its cause was revised.")
        if changes := describe_changes(decision, zone):
            yield "Changes", safe(changes)
        for warning in decision.warnings:
            yield "Warning", safe(warning, "yellow")
        if story.outcome:
            yield "Outcome", label(story.outcome.result)
        elif decision.decision is DecisionKind.RESTARTED and not story.waiting:
            yield "Outcome", Text("not known yet", style="dim")
    if waiting := story.waiting:
        until = to_the_second(waiting.until, zone)
        limit = "" if waiting.waits_for == "paused" else f", until {until} at the latest"
        said = f"for {awaited(waiting.waits_for, waiting.incident_id)}{limit}"
        yield "Waits", safe(said, "yellow")
    elif decision:
        if decision.waits_for and decision.decision is DecisionKind.RESTARTED:
            yield "Waited", safe(f"for {awaited(decision.waits_for, decision.incident_id)}")
    elif plan and plan.step is Step.WAITING:
        due_at = datetime.fromtimestamp(plan.due_at, UTC).astimezone(zone)
        yield "Decision", Text(f"backing off; the restart is due at {due_at:%H:%M:%S}")
    elif plan:
        yield "Decision", Text("the restart is under way")

"""What `finishd why` says, for people. `finishd explain` shows an array in the same way."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo

import click

from finishd.cli.show.text import printable
from finishd.cli.show.verdict import dim, show_evidence, show_rows, whereabouts, wrapped
from finishd.model.answer import Answer
from finishd.model.ending import State
from finishd.model.fact import STATES
from finishd.model.groups import Group, by_cause, id_ranges
from finishd.model.story import Story
from finishd.model.verdict import Action, Cause, DecidedBy, Verdict
from finishd.model.watch import Standing, Status
from finishd.model.words import cause_in_words, counted, duration, how_it_ended, what_was_done

_MOST_EARLIER = 5
_MOST_GROUPS = 8
_PAUSE_S = 30
_NOTHING = "Nothing for now."
_STANDINGS = {
    Status.STARTING: ("Starting", "green"),
    Status.PROGRESSING: ("Making progress", "green"),
    Status.SLOW: ("Slow", "yellow"),
    Status.STALLED: ("Stalled", "red"),
    Status.FAILED: ("Failed, and still holding its nodes", "red"),
    Status.UNKNOWN: ("Running", "green"),
}
_STATES = {
    "pending": "is waiting to start",
    "held": "is held",
    "completing": "is ending just now, so ask again in a moment",
}
_SOURCES = {
    DecidedBy.LLM: "a model, which may be wrong",
    DecidedBy.PERSON: "an administrator",
    DecidedBy.INCIDENT: "comparing it with other jobs' failures",
}


def show_answer(
    answer: Answer, zone: tzinfo, asker: str | None = None, *, tasks_are: str = "task"
) -> None:
    owner = f" of {answer.user}" if answer.user and answer.user != asker else ""
    name = f" ({answer.name[:80]})" if answer.name else ""
    title = f"{'Array' if answer.tasks else 'Job'} {answer.job_id}"
    first, *rest = wrapped(f"{title}{name}{owner} {_how_it_stands(answer, zone, tasks_are)}.", 0)
    click.echo(
        "\n".join([click.style(first[: len(title)], bold=True) + first[len(title) :], *rest])
    )
    if answer.tasks:
        _show_tasks(answer)
        return
    if answer.running:
        _headline(*_standing(answer.running))
    elif answer.verdict and _tells_something(answer.verdict):
        cause = answer.verdict.cause
        _headline(_title(cause), _colour(cause), answer.verdict.summary)
    if answer.verdict and answer.verdict.evidence and _tells_something(answer.verdict):
        click.echo()
        _show_evidence(answer.verdict)
    if rows := list(_rows(answer, zone)):
        click.echo()
        show_rows(rows)


def _tells_something(verdict: Verdict) -> bool:
    """More than that the job completed."""
    plain = STATES[State.COMPLETED]
    return (verdict.cause, verdict.summary) != (plain.cause, plain.summary)


def _standing(it: Standing) -> tuple[str, str, str]:
    long_s = max(_PAUSE_S, 10 * (it.step_s or 0))
    if it.status is Status.PROGRESSING and (it.silent_s or 0) > long_s:
        return "Silent", "yellow", "That is not yet long enough for a stall. Ask again later."
    return *_STANDINGS[it.status], it.reason


def _how_it_stands(answer: Answer, zone: tzinfo, noun: str) -> str:
    if answer.tasks:
        states: Counter[str] = Counter()
        for task in answer.tasks:
            states[_state_of(task)] += task.count
        tally = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        return f"has {counted(answer.count, noun)}: {tally}"
    if ending := answer.ending:
        return f"{how_it_ended(ending)}, {_when(ending.ended_at, zone)}"
    if it := answer.running:
        ran_s = max(0, int((it.looked_at - it.started_at).total_seconds()))
        return f"has been running for {duration(ran_s)}"
    again = " again" if answer.restarts and answer.status == "pending" else ""
    return _STATES.get(answer.status, f"is {answer.status}") + again


def _state_of(task: Answer) -> str:
    if task.ending:
        cause = task.verdict.cause if task.verdict else None
        if cause in (Cause.COMPLETED, Cause.CANCELLED):
            return str(cause)
        return "failed" if task.ending.needs_verdict else "completed"
    if task.running:
        return "stuck" if task.running.status.is_stuck else "running"
    return "waiting" if task.status == "pending" else task.status


def _when(moment: datetime, zone: tzinfo) -> str:
    ago_s = (datetime.now(UTC) - moment).total_seconds()
    if -60 < ago_s < 3600:
        return "just now" if ago_s < 60 else f"{ago_s // 60:.0f} min ago"
    local = moment.astimezone(zone)
    year = f" {local.year}" if abs(ago_s) > 180 * 86400 else ""
    return f"at {local:%H:%M} on {local.day} {local:%b}{year}"


def _title(cause: Cause) -> str:
    words = cause_in_words(cause)
    return words[0].upper() + words[1:]


def _colour(cause: Cause) -> str:
    if cause is Cause.COMPLETED:
        return "green"
    return "red" if cause.action is Action.STOP else "yellow"


def _headline(words: str, colour: str, sentence: str) -> None:
    first, *rest = wrapped(f"{words}: {sentence}", 0)
    styled = click.style(first[: len(words) + 1], fg=colour, bold=True) + first[len(words) + 1 :]
    click.echo("\n".join(["", styled, *rest]))


def _show_evidence(verdict: Verdict, most: int | None = None) -> None:
    has_root = verdict.decided_by is not DecidedBy.NONE
    for file, lines in itertools.groupby(verdict.evidence[:most], key=lambda each: each.file):
        if file:
            click.echo(dim(f"  {printable(file)}"))
        show_evidence(list(lines), has_root=has_root, indent=2)
        has_root = False


def _rows(answer: Answer, zone: tzinfo) -> Iterator[tuple[str, str]]:
    verdict = answer.verdict
    if verdict and _tells_something(verdict):
        yield "What to do", _NOTHING if answer.held_back else verdict.advice
        yield from () if answer.running else whereabouts(verdict)
        if source := _SOURCES.get(verdict.decided_by):
            yield "Found by", source
    if answer.running:
        yield from _progress(answer.running, zone)
    if answer.waits_for:
        yield "Waits for", answer.waits_for
    if answer.done:
        yield "Done", answer.done
    shown = answer.earlier[-_MOST_EARLIER:]
    for number, story in enumerate(shown):
        yield "" if number else "Earlier", _earlier(story, zone, answer.done)
    if unseen := answer.restarts - len(shown):
        yield (
            "" if shown else "Earlier",
            counted(unseen, "other attempt" if shown else "attempt"),
        )
    quoted = (
        {it.file for it in verdict.evidence} if verdict and _tells_something(verdict) else set()
    )
    for number, log in enumerate(each for each in answer.logs if each not in quoted):
        yield "" if number else "Other log" if quoted else "Log", log


def _progress(it: Standing, zone: tzinfo) -> Iterator[tuple[str, str]]:
    if it.step is not None:
        total = f" of {it.total_steps:,}" if it.total_steps else ""
        rate = f", {it.step_s:g} s each" if it.step_s else ""
        yield "Progress", f"step {it.step:,}{total}{rate}"
    if it.silent_s is not None and not it.status.is_stuck:
        yield "Silent for", duration(it.silent_s)
    if it.last_checkpoint is not None:
        yield "Checkpoint", f"step {it.last_checkpoint:,}"
    elif it.checkpoint_at:
        yield "Checkpoint", _when(it.checkpoint_at, zone)
    if it.gpu_hours:
        yield "Lost so far", f"{it.gpu_hours:,.1f} GPU-hours"


def _earlier(story: Story, zone: tzinfo, said: str | None) -> str:
    cause = story.verdict.cause if story.verdict else Cause.UNKNOWN
    why = "" if cause in (Cause.UNKNOWN, Cause.REQUEUED) else f": {cause_in_words(cause)}"
    done = what_was_done(story)
    after = f" {done}" if done and done != said else ""
    return f"{how_it_ended(story.ending)}, {_when(story.ending.ended_at, zone)}{why}.{after}"


def _show_tasks(array: Answer) -> None:
    groups = by_cause(each for each in array.tasks if each.verdict or _state_of(each) == "failed")
    faults = [each for each in groups if each.cause is not Cause.COMPLETED]
    for group in faults[:_MOST_GROUPS]:
        _show_group(group)
    others: dict[str, list[str]] = defaultdict(list)
    for group in faults[_MOST_GROUPS:]:
        others["other faults"] += [each.job_id for each in group.members]
    for task in array.tasks:
        if (state := _state_of(task)) not in ("failed", "stuck", "cancelled"):
            others[state].append(task.job_id)
    click.echo()
    rows = [(state.capitalize()[:11], id_ranges(ids)) for state, ids in others.items()]
    waiting = [each for each in array.tasks if each.status == "pending"]
    reasons = Counter(each.waits_for for each in waiting if each.waits_for)
    rows += [("Waits for", reason) for reason, _ in reasons.most_common(1)]
    show_rows([*rows, *_done(waiting)])


def _show_group(group: Group[Answer]) -> None:
    tasks, example = group.members, group.members[0]
    count = counted(sum(each.count for each in tasks), "task")
    ids = id_ranges([each.job_id for each in tasks])
    if group.cause is None or example.verdict is None:
        _headline("No verdict yet", "yellow", f"{count}, {ids}")
        return
    stuck = ", and still running" if example.running else ""
    _headline(_title(group.cause) + stuck, _colour(group.cause), f"{count}, {ids}")
    if group.cause is Cause.CANCELLED:
        return
    varied = f" This is one of {group.faults:,} different errors." if group.faults > 1 else ""
    alike = len({each.verdict and each.verdict.summary for each in tasks}) == 1
    which = "" if alike else f"{example.job_id}, for one: "
    said = wrapped(which + example.verdict.summary + varied, 2)
    click.echo("\n".join(f"  {line}" for line in said))
    _show_evidence(example.verdict, 1)
    advice = _NOTHING if all(each.held_back for each in tasks) else example.verdict.advice
    show_rows([("What to do", advice), *_done(tasks)], indent=2)


def _done(tasks: Sequence[Answer]) -> Iterator[tuple[str, str]]:
    said = Counter(each.done for each in tasks if each.done).most_common(3)
    for number, (words, count) in enumerate(said):
        which = "" if count == len(tasks) else f" ({counted(count, 'task')})"
        yield "" if number else "Done", f"{words}{which}"

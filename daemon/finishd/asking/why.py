"""Why did this job end, or how is it doing?"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from finishd.asking.judge import Judge, Judgement
from finishd.asking.schedulers import ask_each, finders_here
from finishd.asking.stored import attempts_of, stored_tasks
from finishd.config.settings import Config
from finishd.errors import InputError, either
from finishd.files.access import own_name
from finishd.model.answer import Answer
from finishd.model.ending import Scheduler
from finishd.model.groups import in_order
from finishd.model.job_words import Word
from finishd.model.live import Obstacle, Phase
from finishd.model.masking import masked
from finishd.model.story import Story
from finishd.model.verdict import Action, Cause, DecidedBy, Verdict
from finishd.model.words import tells_of_a_restart, what_was_done
from finishd.schedulers import SCHEDULERS
from finishd.schedulers.finder import LOOK_BACK_DAYS, Finder, Known
from finishd.triage.rules.load import load_rules

OnProgress = Callable[[str, int, int | None], None]

_LAST_LINES = 3
_NO_SCHEDULER = (
    "No scheduler's commands are on PATH. Ask on a host where you submit jobs, or give the job's "
    "log to `finishd analyze`."
)


def why(
    job: str | None,
    config: Config,
    scheduler: Scheduler | None = None,
    on_progress: OnProgress | None = None,
) -> Answer:
    """Without a job, the asker's last failure. Raises InputError if there is nothing to tell."""
    finders = finders_here(config, scheduler)
    if job is None:
        scheduler, job = _last_failure(finders)
        finders = {scheduler: finders[scheduler]}
    job = job.strip()
    stored = stored_tasks(config, job) if job.isprintable() else {}
    stored = {key: told for key, told in stored.items() if scheduler in (None, key[0])}
    scheduler, tasks = _find(job, finders, stored)
    judge = Judge(config, scheduler, load_rules(_site_rules(config)))
    judge.expect((each.endings[-1], each.live) for each in tasks if each.over)
    answers = []
    for number, known in enumerate(sorted(tasks, key=lambda each: in_order(each.job_id))):
        told = attempts_of(known, stored.get((scheduler, known.job_id), ()))
        answers.append(_answer(known, told, scheduler, judge, alone=len(tasks) == 1))
        if on_progress:
            on_progress("Reading the tasks' logs", number, len(tasks))
    return masked(answers[0] if len(answers) == 1 else Answer.of_array(job, answers))


def _site_rules(config: Config) -> Path | None:
    """A site may keep its rules from its users, who then get the shipped ones."""
    folder = config.triage.rules_path
    return folder if folder and os.access(folder, os.R_OK | os.X_OK) else None


def _last_failure(finders: Mapping[Scheduler, Finder]) -> tuple[Scheduler, str]:
    said, problems = ask_each(finders, lambda finder: finder.last_failure(own_name()))
    if failures := list(filter(None, said.values())):
        last = max(failures, key=lambda each: each.ended_at)
        return last.scheduler, last.job_id
    if not said:
        raise InputError(" ".join(problems) or _NO_SCHEDULER)
    titles = either(SCHEDULERS[name].title for name in said)
    raise InputError(
        f"No job of {own_name()} has failed in the last {LOOK_BACK_DAYS} days, as far as {titles} "
        "remembers. Name a job, as in: finishd why 4104"
    )


def _find(
    job: str,
    finders: Mapping[Scheduler, Finder],
    stored: Mapping[tuple[Scheduler, str], list[Story]],
) -> tuple[Scheduler, list[Known]]:
    asked = {name: finder for name, finder in finders.items() if finder.takes(job)}
    said, problems = ask_each(asked, lambda finder: finder.find(job))
    found = {
        name: tasks
        for name in Scheduler
        if (tasks := _with_forgotten(said.get(name, []), name, stored))
    }
    if not found:
        raise InputError(_absent(job, finders, [asked[name] for name in said], problems))
    # To Slurm, 23.0 is only a step of job 23.
    if "." in job:
        found = {name: tasks for name, tasks in found.items() if tasks[0].job_id == job} or found
    found = {name: tasks for name, tasks in found.items() if tasks[0].user == own_name()} or found
    if len(found) > 1:
        flags = either(f"--scheduler {name}" for name in found)
        raise InputError(f"Several schedulers have a job {job}. Choose one with {flags}.")
    return next(iter(found.items()))


def _with_forgotten(
    tasks: list[Known], scheduler: Scheduler, stored: Mapping[tuple[Scheduler, str], list[Story]]
) -> list[Known]:
    """The first tasks of an array may be forgotten while the last still run."""
    present, more = {each.job_id for each in tasks}, []
    for (name, job_id), told in stored.items():
        last = told[-1].ending
        if (
            name is scheduler
            and job_id not in present
            and (not tasks or last.user == tasks[0].user)
        ):
            endings = tuple(each.ending for each in told if each.ending.user == last.user)
            more.append(Known(job_id=job_id, user=last.user or "", name=last.name, endings=endings))
    return tasks + more


def _absent(
    job: str, finders: Mapping[Scheduler, Finder], answered: list[Finder], problems: list[str]
) -> str:
    if os.path.isfile(job):  # noqa: PTH113
        return f"{job} is a file, and `why` takes a job's id. Try: finishd analyze {job}"
    if not finders:
        return _NO_SCHEDULER
    if not answered and not problems:
        titles = either(SCHEDULERS[name].title for name in finders)
        return f"{job[:80]!r} is no job id of {titles}. Ids look like 4104, 4120_3, 23.0 or 73[17]."
    sentences = [*(finder.why_absent(job) for finder in answered), *problems]
    if (log := Path(f"slurm-{job}.out")).is_file():
        sentences.append(f"Its log seems to be here. Try: finishd analyze {log}")
    return " ".join(sentences)


def _answer(
    known: Known, told: list[Story], scheduler: Scheduler, judge: Judge, *, alone: bool
) -> Answer:
    live, last = known.live, told[-1] if told else None
    earlier = told[:-1] if known.over else told
    answer = Answer(
        job_id=known.job_id,
        scheduler=scheduler,
        user=known.user or None,
        name=known.name or None,
        status="ended" if known.over else str(live.phase if live else Phase.PENDING),
        done=(last and what_was_done(last)) or _noted(known),
        held_back=bool(last and last.waiting),
        # Its start time is then only a backstop, which finishd brings forward.
        waits_for=None if last and last.waiting else known.waits_for,
        restarts=max(len(earlier), (live and live.restarts) or 0),
        earlier=tuple(_with_verdict(each, judge, known) for each in earlier) if alone else (),
        count=known.tasks,
    )
    if known.running:
        standing, stuck = judge.running(known.running)
        stuck = stuck and _left_to_finishd(stuck, known)
        files = known.running.live.stdout, known.running.live.stderr
        logs = tuple(dict.fromkeys(filter(None, files)))
        return replace(
            answer, status=str(standing.status), running=standing, verdict=stuck, logs=logs
        )
    if not (known.over and last):
        return answer
    ending = known.endings[-1]
    if not (alone or ending.needs_verdict):
        return replace(answer, ending=ending, verdict=judge.without_log(ending, live))
    if last.verdict and _knows_better(last):
        logs = tuple(dict.fromkeys(each.file for each in last.verdict.evidence if each.file))
        return replace(answer, ending=ending, verdict=last.verdict, logs=logs)
    judged = judge.ended(ending, live)
    verdict = _left_to_finishd(_with_last_words(judged), known)
    return replace(answer, ending=ending, verdict=verdict, logs=judged.logs)


def _left_to_finishd(verdict: Verdict, known: Known) -> Verdict:
    """An owner who followed the usual advice while finishd waits would run the job twice."""
    live = known.live
    if not (live and live.consent and verdict.action is Action.RESTART):
        return verdict
    if live.obstacle not in (None, Obstacle.NOT_HELD):
        return verdict
    if known.running and known.running.stall not in (None, Word.OFF, Word.UNCLEAR):
        said = "It has opted in, so finishd may stop and restart it."
    elif live.phase is Phase.HELD and (not known.note or tells_of_a_restart(known.note)):
        said = "It has opted in, so finishd may release it, also after a pause or an outage."
    else:
        return verdict
    return replace(verdict, advice=f"{said} If it does not: {verdict.advice}")


def _noted(known: Known) -> str | None:
    """Slurm takes no note on a job that has ended, so there the last is of an earlier attempt."""
    if not known.note:
        return None
    held = known.live and known.live.phase is Phase.HELD
    earlier = known.over and (not held or tells_of_a_restart(known.note))
    return f"{'After an earlier attempt, ' * earlier}finishd {known.note}"


def _with_last_words(judged: Judgement) -> Verdict:
    """What a person would look at next, where the verdict alone shows nothing."""
    verdict, log = judged.verdict, judged.reading.verdict
    if verdict.cause is Cause.UNKNOWN and not verdict.evidence:
        return replace(verdict, evidence=tuple(judged.last_lines[-_LAST_LINES:]))
    failed = log and log.decided_by is DecidedBy.RULE and not judged.reading.guessed
    if verdict.cause is Cause.COMPLETED and log and failed and log.cause is not Cause.COMPLETED:
        return replace(
            verdict,
            summary=f"Its script exited with 0, but its log ends in an error. {log.summary}",
            advice=f"{log.advice} With `set -e`, a script fails when one of its commands does.",
            evidence=log.evidence,
        )
    return verdict


def _knows_better(story: Story) -> bool:
    """The daemon read the log in time, and may have had a model's or a person's help."""
    assert story.verdict
    return story.verdict.cause is not Cause.UNKNOWN or story.verdict.decided_by is DecidedBy.PERSON


def _with_verdict(story: Story, judge: Judge, known: Known) -> Story:
    """The log of an earlier attempt is there until the next one starts, or has its own name."""
    if story.verdict:
        return story
    judged = judge.ended(story.ending, known.live, attempts=known.endings)
    return replace(story, verdict=judged.verdict)

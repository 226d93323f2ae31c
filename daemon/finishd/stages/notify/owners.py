"""Word a notice for a job's owner. It holds nothing of anybody else's jobs."""

import shlex
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.model.decision import Result
from finishd.model.ending import Scheduler
from finishd.model.groups import by_cause, id_ranges, in_order
from finishd.model.notice import Notice, NoticeKind, Part
from finishd.model.story import Story
from finishd.model.verdict import Evidence, Verdict
from finishd.model.words import RESULTS, cause_in_words, counted, how_it_ended, what_was_done
from finishd.schedulers import SCHEDULERS
from finishd.stages.notify.matters import Failure, Matter, Stall
from finishd.stages.notify.wording import (
    clock,
    has_several_schedulers,
    in_a_title,
    link,
    make_notice,
)

_MOST_IDS = 100
_MOST_IDS_TO_SEE_TO = 30
_GRAVEST_FIRST: tuple[NoticeKind, ...] = ("gave_up", "stall", "failure", "restart", "recovery")


def owners_notice(user: str, matters: Sequence[Matter], config: Config, *, closing: bool) -> Notice:
    failures = sorted(
        (each for each in matters if isinstance(each, Failure)),
        key=lambda each: each.story.ending.ended_at,
    )
    stalls = sorted(
        (each for each in matters if isinstance(each, Stall)), key=lambda it: it.report.looked_at
    )
    # Of a job that failed again and again, the last attempt is told, and the others are counted.
    last = {_job(each.story): each for each in failures}
    times = Counter(_job(each.story) for each in failures)
    parts = []
    for fate in sorted({_standing(each) for each in last.values()}):
        stories = (each.story for each in last.values() if _standing(each) == fate)
        for group in by_cause(stories):
            alike = [last[_job(each)] for each in group.members]
            parts.append(_of_failures(alike, times, group.faults, config))
    standing = {each.report.job_id: each for each in stalls}.values()
    for words in sorted({_how_it_goes(each) for each in standing}):
        parts.append(_of_stalls([it for it in standing if _how_it_goes(it) == words], config))
    parts.sort(key=lambda part: _GRAVEST_FIRST.index(part.kind))
    return make_notice(
        user,
        _title(list(last.values()), parts, config, closing=closing),
        parts,
        clusters=[each.topic(user).cluster for each in matters],
        closing=closing,
        footer=None if closing else _what_follows(list(last.values())),
    )


def _job(story: Story) -> tuple[str, str, str]:
    return story.ending.scheduler, story.ending.cluster, story.ending.job_id


def _standing(failure: Failure) -> tuple[bool, bool]:
    """Whether it was run again, and whether its owner has nothing to do."""
    return failure.runs_again, failure.runs_again and not failure.failed_since


def _how_it_goes(stall: Stall) -> tuple[str, str]:
    """Said of one job, and of several."""
    if stall.completed:
        return "has completed after all", "have completed after all"
    if stall.recovered:
        return "is making progress again", "are making progress again"
    return "has stalled", "have stalled"


def _array_of(failures: Sequence[Failure]) -> str | None:
    """The id of the array, if all are tasks of one."""
    endings = [each.story.ending for each in failures]
    several = any(SCHEDULERS[each.scheduler].is_one_of_many(each) for each in endings)
    ids = {(each.scheduler, each.array_id) for each in endings}
    return endings[0].array_id or None if several and len(ids) == 1 else None


def _title(
    failures: Sequence[Failure], parts: Sequence[Part], config: Config, *, closing: bool
) -> str:
    if not failures:
        return parts[0].heading
    jobs = f"{len(failures):,} of your jobs"
    stalled = sum(each.count for each in parts if each.kind == "stall")
    also = f"; {stalled:,} stalled" if stalled else ""
    if all(each.outage for each in failures):
        schedulers = {each.story.ending.scheduler for each in failures}
        if len(schedulers) == 1 and has_several_schedulers(config):
            jobs += f" in {SCHEDULERS[schedulers.pop()].title}"
        over = all(each.outage and each.outage.closed_at for each in failures)
        return (
            f"The outage that ended {jobs} is over" if over else f"An outage ended {jobs}"
        ) + also
    of_failures = [each for each in parts if each.kind not in ("stall", "recovery")]
    if len(failures) == 1:
        return of_failures[0].heading + also
    cause, *others = {each.cause for each in of_failures}
    why = f", {cause_in_words(cause)}" if cause and not others else ""
    why += _fates(failures) + also
    if array_id := _array_of(failures):
        array = f"Array {array_id}{in_a_title(failures[0].story.ending.name)}"
        return f"{array}: {counted(len(failures), 'task')} failed{' in all' * closing}{why}"
    return f"{jobs} failed{why}"


def _fates(failures: Sequence[Failure]) -> str:
    given_up = sum(each.given_up for each in failures)
    waiting = sum(each.runs_again and bool(each.story.waiting) for each in failures)
    again = sum(each.runs_again for each in failures) - waiting
    return "".join(
        f"; {words} {'all' if count == len(failures) else format(count, ',')}"
        for words, count in (
            ("gave up on", given_up),
            ("restarted", again),
            ("will restart", waiting),
        )
        if count
    )


def _what_follows(failures: Sequence[Failure]) -> str | None:
    if any(each.outage and not each.outage.closed_at for each in failures):
        return "You will get one more notice when the outage is over."
    if arrays := sorted(set(filter(None, (_array_of([each]) for each in failures))), key=in_order):
        which = f"array {arrays[0]}" if len(arrays) == 1 else "an array"
        return f"If more tasks of {which} fail, you will get one more notice when it has ended."
    if any(each.bad_node for each in failures):
        return "If the same node ends more jobs that then run again, one notice will sum them up."
    if any(each.runs_again and not each.completed_since for each in failures):
        return "If it keeps failing, you will get one more notice."
    return None


def _of_failures(
    alike: Sequence[Failure], times: Counter[tuple[str, str, str]], faults: int, config: Config
) -> Part:
    example = alike[0]
    ending, verdict = example.story.ending, example.story.verdict
    assert verdict
    kind: NoticeKind = "restart" if example.runs_again else "failure"
    kind = "gave_up" if any(each.given_up for each in alike) else kind
    ids = sorted((each.story.ending.job_id for each in alike), key=in_order)
    cause, name = cause_in_words(verdict.cause), in_a_title(ending.name)
    how = f"{how_it_ended(ending)}, at {clock(ending.ended_at, config)}"
    if len(alike) > 1:
        noun = "task" if _array_of(alike) else "job"
        heading = f"{counted(len(alike), noun)}: {cause}"
        varied = f", with {faults:,} different errors" if faults > 1 else ""
        one = f"For one, job {ending.job_id} {how}."
        listed = id_ranges(ids) if _standing(example)[1] else id_ranges(ids, _MOST_IDS_TO_SEE_TO)
        told = f"These are {listed}{varied}. {one} {verdict.summary}"
    else:
        heading = {
            "gave_up": f"Gave up on job {ending.job_id}{name}: {cause}",
            "restart": f"Job {ending.job_id}{name} failed{_and_then(example)}: {cause}",
        }.get(kind, f"Job {ending.job_id}{name} failed: {cause}")
        count = times[_job(example.story)]
        which = f"It has failed {count} times. Its last attempt" if count > 1 else "It"
        told = f"{verdict.summary} {which} {how}."
    subject = (len(alike) > 1 and _array_of(alike)) or ending.job_id
    root = verdict.evidence[0] if verdict.evidence else None
    return Part(
        kind=kind,
        heading=heading,
        job_ids=tuple(ids[:_MOST_IDS]),
        count=len(alike),
        name=ending.name if all(it.story.ending.name == ending.name for it in alike) else None,
        cause=verdict.cause,
        summary=told,
        line=root.text if root else None,
        file=_place(root),
        done=_done(alike),
        advice=_advice(example, verdict),
        command=_why(subject, ending.scheduler, config),
        link=_page(subject, ending.scheduler, config),
    )


def _and_then(failure: Failure) -> str:
    if failure.completed_since:
        return ", and has completed since"
    return ", and so did its rerun" if failure.failed_since else " and runs again"


def _advice(failure: Failure, verdict: Verdict) -> str:
    if not failure.runs_again:
        return verdict.advice
    return "See why the rerun failed." if failure.failed_since else "Nothing for now."


def _what_finishd_did(failure: Failure) -> str | None:
    done = what_was_done(replace(failure.story, outcome=None))
    return done or ("finishd is about to restart it." if failure.planned else None)


def _what_became(failure: Failure) -> str | None:
    """Of the job by now, which may be more than one rerun later."""
    if (outcome := failure.story.outcome) is None:
        return None
    if outcome.result is Result.RECOVERED or failure.failed_since:
        return RESULTS[outcome.result]
    if failure.completed_since:
        return "It has completed since."
    return None if outcome.result is Result.FAILED_AGAIN else RESULTS[outcome.result]


def _done(alike: Sequence[Failure]) -> str | None:
    sentences = []
    for tell in (_what_finishd_did, _what_became):
        for words, count in Counter(filter(None, map(tell, alike))).most_common(3):
            share = "all" if count == len(alike) else format(count, ",")
            sentences += [words] if len(alike) == 1 else [words, f"That holds for {share} of them."]
    return " ".join(sentences) or None


def _of_stalls(alike: Sequence[Stall], config: Config) -> Part:
    report, recovered = alike[0].report, alike[0].recovered
    ids = sorted((each.report.job_id for each in alike), key=in_order)
    of_one, of_several = _how_it_goes(alike[0])
    if len(alike) == 1:
        heading, which = f"Job {report.job_id}{in_a_title(report.name)} {of_one}", ""
    else:
        heading = f"{len(alike):,} of your jobs {of_several}"
        which = f"These are {id_ranges(ids)}. Job {report.job_id}: "
    said = report.reason if recovered or report.summary in report.reason else report.summary
    said = "The scheduler counts it as completed." if alike[0].completed else said
    holds = f" It holds {counted(report.gpus, 'GPU')}." if report.gpus and not recovered else ""
    root = report.evidence[0] if report.evidence and not recovered else None
    return Part(
        kind="recovery" if recovered else "stall",
        heading=heading,
        job_ids=tuple(ids[:_MOST_IDS]),
        count=len(alike),
        name=report.name,
        cause=report.cause,
        summary=f"{which}{said}{holds}",
        line=root.text if root else None,
        file=_place(root),
        done=None if recovered else _fate(alike[0], config),
        advice=None if recovered else "Look at it, and cancel it if it will not go on.",
        command=_why(report.job_id, report.scheduler, config),
        link=_page(report.job_id, report.scheduler, config),
    )


def _fate(stall: Stall, config: Config) -> str:
    report = stall.report
    if report.incident_id:
        return "Other people's jobs fell silent too, so finishd leaves it running."
    if config.restart.mode_for(report.cause) is Mode.ENFORCE:
        if report.stop_at:
            return f"finishd may stop and restart it from {clock(report.stop_at, config)}."
        if report.waits_for:
            return "finishd may stop and restart it once an outage is over."
    return "finishd leaves it running."


def _why(job_id: str, scheduler: Scheduler, config: Config) -> str:
    return (
        f"finishd why {shlex.quote(job_id)}"
        + f" --scheduler {scheduler}" * has_several_schedulers(config)
    )


def _page(job_id: str, scheduler: Scheduler, config: Config) -> str | None:
    address = link(config, "jobs", job_id)
    return address and address + f"?scheduler={scheduler}" * has_several_schedulers(config)


def _place(line: Evidence | None) -> str | None:
    return f"{line.file}:{line.line}" if line and line.file else None

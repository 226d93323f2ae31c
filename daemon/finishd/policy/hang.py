"""Learn a running job's rhythm from its progress, and say when its silence is a stall."""

import copy
import math
from typing import NamedTuple

from msgspec.structs import replace

from finishd.config.watch import WatchConfig
from finishd.model.job_words import StallLimit, Word, parse_stall
from finishd.model.watch import Doing, Rhythm, Sighting, Status, Stepped
from finishd.model.words import rough_duration

LEAST_LINES = 5
"""So many steps are a rhythm."""
LEAST_PAUSES = 3
"""Until so many have been measured, the lines' own account of their pace counts too."""

_PAUSES = 2
"""A silence is a stall when it is this many times the job's longest pause."""
_YOUNG_PAUSES = 3
_ANNOUNCED_S = 900
_STOP_FACTOR = 5
"""A warning can be taken back and a stop cannot, so `auto` waits this many times as long."""
_STOP_FACTOR_AFTER_A_GUESS = 15
"""A count that no rule knows, with other output after it, may have been just one phase of work."""
_START_S = 1800
_SLOW_FACTOR = 2
_SLOW_LOOKS = 4
_STIRS_TO_RECOVER = 3
_LATE_LOOK_S = 10
_SOONEST_S = 0.5
_DUE_LOOK_S = 3
"""A job is stopped only on a look from a moment ago."""


class Terms(NamedTuple):
    """What is known of a job apart from its output."""

    started_at: float
    stall: StallLimit | None = None
    output_is_live: bool = True


class Judgement(NamedTuple):
    status: Status
    reason: str
    stall_at: float | None = None
    """When the silence will be a stall, if it goes on."""
    stop_at: float | None = None
    """From when it may be stopped, if it is stalled and that is allowed at all."""


def learn(known: Rhythm, seen: Sighting, config: WatchConfig) -> Rhythm:
    rhythm = copy.copy(known)
    rhythm.looked_at, rhythm.problem = seen.at, seen.problem
    on_time = 0 <= seen.at - known.looked_at <= latest_look_s(config)
    if not (unbroken := on_time and not known.problem and not seen.problem):
        rhythm.watched_since = seen.at
        # The clock may have been put back.
        rhythm.alive_at = rhythm.alive_at and min(rhythm.alive_at, seen.at)
        rhythm.stalled_at = rhythm.stalled_at and min(rhythm.stalled_at, seen.at)
    if seen.saved_at:
        reached = known.last.overall if known.last else None
        rhythm.saved_at = seen.saved_at
        rhythm.checkpoint = reached if seen.checkpoint is None else seen.checkpoint
    if seen.alive_at is not None:
        # What is measured is the pause and the work since the last look, so a long rest adds to it.
        blur_s = max(0, seen.at - known.looked_at - config.interval_s)
        _take_life(rhythm, seen.alive_at, blur_s, stepped=seen.stepped is not None)
    if seen.stepped:
        _take_steps(rhythm, seen.stepped, unbroken=unbroken)
    if seen.doing and (seen.stepped or _outranks(seen.doing, known.doing)):
        rhythm.doing = seen.doing
    return rhythm


def interrupted(rhythm: Rhythm) -> Rhythm:
    """After a suspension, a jump of the clock or our own downtime, the silence is counted anew."""
    return replace(rhythm, looked_at=0)


def note_stall(rhythm: Rhythm, terms: Terms, config: WatchConfig) -> Rhythm:
    """A job stays stalled until it recovers, whatever befalls the watch meanwhile."""
    limit_s = _stall_s(rhythm, terms, config)
    if rhythm.stalled_at or rhythm.problem or limit_s is None or counted_s(rhythm) < limit_s:
        return rhythm
    since = min(rhythm.alive_at or terms.started_at, _counted_from(rhythm))
    return replace(rhythm, stalled_at=rhythm.looked_at, silent_since=since, stirs=0)


def judge(rhythm: Rhythm, terms: Terms, config: WatchConfig) -> Judgement:
    if rhythm.problem:
        return Judgement(Status.UNKNOWN, rhythm.problem)
    limit_s = _stall_s(rhythm, terms, config)
    if rhythm.stalled_at:
        return _stalled(rhythm, terms, config)
    stall_at = None if limit_s is None else _counted_from(rhythm) + limit_s
    return Judgement(*_running(rhythm, terms, config), stall_at)


def rest_s(rhythm: Rhythm, judgement: Judgement, config: WatchConfig) -> float:
    """The time until the next look, which comes early if the judgement is about to change."""
    settled = judgement.status is Status.PROGRESSING and rhythm.pauses >= LEAST_PAUSES
    usual_s = _long_rest_s(config) if settled else config.interval_s
    soon_s = (judgement.stop_at or judgement.stall_at or math.inf) - rhythm.looked_at
    return min(usual_s, max(_SOONEST_S, soon_s) if soon_s > 0 else _DUE_LOOK_S)


def latest_look_s(config: WatchConfig) -> float:
    """A longer time between two looks is a break in the watch."""
    return _long_rest_s(config) + config.interval_s + _LATE_LOOK_S


def counted_s(rhythm: Rhythm) -> float:
    """The silence that has been watched without a break."""
    return max(0, rhythm.looked_at - _counted_from(rhythm))


def has_rhythm(rhythm: Rhythm) -> bool:
    return rhythm.lines >= LEAST_LINES and rhythm.doing is not Doing.FINISHED


def is_overdue(rhythm: Rhythm, config: WatchConfig) -> bool:
    """Whether the job is unusually silent, whatever limit it has named."""
    usual_s = _patience_s(rhythm, config)
    overdue = usual_s is not None and counted_s(rhythm) >= usual_s
    return not rhythm.problem and (overdue or rhythm.stalled_at is not None)


def _long_rest_s(config: WatchConfig) -> float:
    """A file's time tells when a silence began, so fewer looks find a stall no later."""
    return min(2 * config.interval_s, max(config.interval_s, config.min_silence_s / _PAUSES))


def _counted_from(rhythm: Rhythm) -> float:
    return max(rhythm.watched_since, min(rhythm.alive_at or 0, rhythm.looked_at))


def _outranks(new: Doing, old: Doing) -> bool:
    """What a job prints in a stretch of work does not end that stretch, but a saved file does."""
    return old is not Doing.FINISHED and (new is not Doing.OTHER or old is Doing.STEPS)


def _take_life(rhythm: Rhythm, at: float, blur_s: float, *, stepped: bool) -> None:
    since = _counted_from(rhythm)
    rhythm.alive_at = at
    if rhythm.stalled_at:
        # A job that hangs may yet print a timeout, or the dump that it was asked for.
        rhythm.stirs += 1
        if not stepped and rhythm.lines >= LEAST_LINES and rhythm.stirs < _STIRS_TO_RECOVER:
            return
        since = max(rhythm.watched_since, rhythm.silent_since or 0)
        rhythm.stalled_at = rhythm.silent_since = None
    rhythm.fatal = None
    # The wait for the first steps is start-up and compiling.
    if rhythm.lines < 2 or at <= since:
        return
    if rhythm.doing is Doing.STEPS:
        rhythm.longest_s = max(rhythm.longest_s, at - since - blur_s)
    else:
        rhythm.longest_aside_s = max(rhythm.longest_aside_s, at - since - blur_s)
    rhythm.pauses += stepped


def _take_steps(rhythm: Rhythm, new: Stepped, *, unbroken: bool) -> None:
    old = rhythm.last
    young = old and rhythm.pauses < LEAST_PAUSES
    every_s = max(new.every_s or 0, old.every_s or 0 if old and young else 0)
    rhythm.last = replace(new, every_s=every_s or None)
    rhythm.lines += new.lines
    if old is None or old.total != new.total:
        rhythm.step_s, rhythm.usual_step_s, rhythm.slow_looks = new.step_s, None, 0
        return
    done = (new.overall or 0) - (old.overall or 0)
    step_s = (new.at - old.at) / done if unbroken and done > 0 and new.at > old.at else new.step_s
    if not step_s or rhythm.lines < LEAST_LINES:
        rhythm.step_s = step_s or rhythm.step_s
        return
    rhythm.step_s, usual_s = step_s, rhythm.usual_step_s or step_s
    slow = rhythm.pauses > LEAST_PAUSES and step_s > _SLOW_FACTOR * usual_s
    rhythm.slow_looks = rhythm.slow_looks + 1 if slow else 0
    if not slow:
        rhythm.usual_step_s = usual_s + (step_s - usual_s) / min(rhythm.pauses + 1, 20)


def _patience_s(rhythm: Rhythm, config: WatchConfig) -> float | None:
    """The longest silence that is still like this job."""
    if not has_rhythm(rhythm):
        return None
    patience_s = max(config.min_silence_s, _PAUSES * rhythm.longest_s)
    if rhythm.pauses < LEAST_PAUSES and rhythm.last:
        patience_s = max(patience_s, _YOUNG_PAUSES * (rhythm.last.every_s or 0))
    if rhythm.doing is Doing.STEPS or rhythm.fatal:
        return patience_s
    least_s = _ANNOUNCED_S if rhythm.doing is Doing.ANNOUNCED else 0
    return max(patience_s, _PAUSES * rhythm.longest_aside_s, least_s)


def _named_s(rhythm: Rhythm, terms: Terms, config: WatchConfig) -> float | None:
    """The job's own limit. Output that may be kept back must first be seen to arrive."""
    if terms.stall is None or isinstance(terms.stall, Word):
        return None
    return max(terms.stall, config.min_silence_s) if terms.output_is_live or rhythm.last else None


def _stall_s(rhythm: Rhythm, terms: Terms, config: WatchConfig) -> float | None:
    named_s, patience_s = _named_s(rhythm, terms, config), _patience_s(rhythm, config)
    if rhythm.fatal:
        return min(filter(None, (named_s, patience_s or config.min_silence_s)))
    return named_s or patience_s


def _stop_s(rhythm: Rhythm, terms: Terms, config: WatchConfig) -> float | None:
    if named_s := _named_s(rhythm, terms, config):
        return named_s
    consent = terms.stall or (config.stall and parse_stall(config.stall))
    if (patience_s := _patience_s(rhythm, config)) is None:
        return None
    if consent is Word.AUTO:
        moved_on = rhythm.doing is Doing.OTHER and rhythm.last and rhythm.last.guessed
        return (_STOP_FACTOR_AFTER_A_GUESS if moved_on else _STOP_FACTOR) * patience_s
    # The site's limit is for all jobs alike, so it never cuts one's own rhythm short.
    return max(consent, patience_s) if isinstance(consent, float) else None


def _stalled(rhythm: Rhythm, terms: Terms, config: WatchConfig) -> Judgement:
    assert rhythm.stalled_at
    stop_at = None
    if stop_s := _stop_s(rhythm, terms, config):
        # The warning comes a listing ahead, in which other jobs can fall silent too.
        stop_at = max(_counted_from(rhythm) + stop_s, rhythm.stalled_at + config.interval_s)
    silence = rough_duration(max(0, rhythm.looked_at - (rhythm.silent_since or 0)))
    if rhythm.fatal:
        return Judgement(Status.FAILED, f"{rhythm.fatal} No progress for {silence}.", None, stop_at)
    if named_s := _named_s(rhythm, terms, config):
        against = f", and its limit is {rough_duration(named_s)}"
    else:
        longest_s = max(rhythm.longest_s, (rhythm.last and rhythm.last.every_s) or 0, 1)
        against = f", where its steps came at most {rough_duration(longest_s)} apart"
    return Judgement(Status.STALLED, f"No progress for {silence}{against}.", None, stop_at)


def _running(rhythm: Rhythm, terms: Terms, config: WatchConfig) -> tuple[Status, str]:
    if rhythm.lines < LEAST_LINES:
        if rhythm.looked_at - terms.started_at < _START_S:
            return Status.STARTING, "It has shown no rhythm yet."
        if not terms.output_is_live and rhythm.alive_at is None:
            return Status.UNKNOWN, "Its output cannot be seen while it runs."
        return Status.UNKNOWN, "Its output shows no steps."
    if rhythm.doing is Doing.FINISHED:
        return Status.UNKNOWN, "Its count has reached the total."
    if rhythm.slow_looks >= _SLOW_LOOKS and rhythm.step_s and rhythm.usual_step_s:
        times = rhythm.step_s / rhythm.usual_step_s
        return Status.SLOW, f"A step takes {times:.1f} times as long as before."
    if rhythm.doing is Doing.ANNOUNCED:
        return Status.PROGRESSING, "It is evaluating, compiling or saving."
    silent_s = rhythm.looked_at - (rhythm.alive_at or rhythm.looked_at)
    if silent_s > max(2 * rhythm.longest_s, config.interval_s):
        return (
            Status.PROGRESSING,
            f"Silent for {rough_duration(silent_s)}, which is no stall yet.",
        )
    return Status.PROGRESSING, "It keeps its rhythm."

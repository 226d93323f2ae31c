"""How the jobs that wait for an outage are let go: a canary, then ever larger waves."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from finishd.backoff import Backoff
from finishd.model.ending import Ending, State
from finishd.model.incident import Incident
from finishd.model.live import LiveJob, Phase
from finishd.model.waiting import Trial, Wait

_GROWTH = 4
_LARGEST_WAVE = 256
_PATIENCE_S = 600
_CALM = Backoff(first_s=15, longest_s=_PATIENCE_S)
_SETTLE_S = 20, 900
_UNKNOWN_LIFE_S = 60
_VERDICT_S = 60
"""How long the verdict on a rerun that has failed is waited for."""


class Rerun(NamedTuple):
    """A job that was let go. `live` is None if the scheduler no longer knows it."""

    wait: Wait
    live: LiveJob | None
    begun: bool
    failed_alike: bool
    judged: bool = False
    """Whether it has failed, and its verdict has been held against the outage."""


class Move(NamedTuple):
    trial: Trial
    said: str
    release: Sequence[Wait] = ()
    take_back: Sequence[Wait] = ()
    forget: Sequence[Wait] = ()


def fails_within_s(ending: Ending, outage: Incident) -> float:
    """A job that was running already shows little of how soon a new one would fail."""
    if ending.started_at is None:
        return _UNKNOWN_LIFE_S
    lasted_s = (ending.ended_at - ending.started_at).total_seconds()
    return lasted_s if ending.started_at >= outage.began_at else min(lasted_s, _UNKNOWN_LIFE_S)


def is_due(trial: Trial, outage: Incident, now: float) -> bool:
    """Whether it is time for a canary or a probe. While jobs still fail, neither is needed."""
    tried_at = trial.tried_at or outage.opened_at.timestamp()
    calm_s = now - max(tried_at, outage.last_failure_at.timestamp())
    return calm_s >= _CALM.pause_s(trial.setbacks + 1) or not 0 <= now - tried_at < _PATIENCE_S


def send_canary(trial: Trial, waiting: Sequence[Wait], now: float) -> Move:
    return _wave(trial, waiting, 1, now, "A canary tries whether the outage is over.")


def after_probe(trial: Trial, waiting: Sequence[Wait], passed: bool, now: float) -> Move:
    if not passed:
        return Move(replace(trial, tried_at=now), "The site's probe still fails.")
    return _wave(replace(trial, passed_at=now), waiting, _GROWTH, now, "The site's probe passes.")


def judge_wave(
    trial: Trial, outage: Incident, waiting: Sequence[Wait], reruns: Sequence[Rerun], now: float
) -> Move | None:
    """None while the last wave has shown nothing."""
    begun = [each for each in reruns if each.begun]
    done = [each.wait for each in begun]
    back = trial.passed_at is not None and outage.last_failure_at.timestamp() > trial.tried_at
    if back or any(each.failed_alike for each in reruns):
        return Move(
            replace(trial, wave=0, tried_at=now, setbacks=trial.setbacks + 1),
            "The fault is still there, so the jobs that have not begun wait again.",
            take_back=[each.wait for each in reruns if not each.begun],
            forget=done,
        )
    if not all(each.begun or each.wait.is_told for each in reruns):
        return None  # A large wave takes the scheduler a while, and none of it may be forgotten.
    jobs = [each.live for each in begun if each.live]
    if any(each.live and not each.judged and _awaits_verdict(each.live, now) for each in begun):
        return None
    well = [job for job in jobs if job.phase is Phase.RUNNING or job.state is State.COMPLETED]
    over = len(begun) == len(reruns) and all(job.phase is not Phase.RUNNING for job in jobs)
    ages_s = [now - job.started_at.timestamp() for job in well if job.started_at]
    if well and (over or max(ages_s, default=0) >= trial.settle_s):
        size, said = min(trial.wave * _GROWTH, _LARGEST_WAVE), "The last wave got through."
        trial = replace(trial, passed_at=now, setbacks=0)
    elif over or not 0 <= now - trial.tried_at < _PATIENCE_S + trial.settle_s:
        size, said = trial.wave, "The last wave has shown nothing, so another is tried."
    else:
        return None
    # Once nothing waits, jobs that only queue for nodes must not keep the outage open.
    forget = done if waiting else [each.wait for each in reruns]
    return _wave(trial, waiting, size, now, said)._replace(forget=forget)


def _awaits_verdict(job: LiveJob, now: float) -> bool:
    failed = job.phase is not Phase.RUNNING and job.state is not State.COMPLETED
    return failed and job.ended_at is not None and now - job.ended_at.timestamp() < _VERDICT_S


def _wave(trial: Trial, waiting: Sequence[Wait], size: int, now: float, said: str) -> Move:
    """Small jobs go first, since they start soon and waste little. No job is always the canary."""
    chosen = sorted(waiting, key=lambda wait: (wait.tries, wait.nodes, wait.since))[:size]
    if not chosen:
        return Move(replace(trial, wave=0, tried_at=now), said)
    shortest_s, longest_s = _SETTLE_S
    usual_s = statistics.median(wait.fails_within_s for wait in waiting)
    settle_s = min(max(2 * usual_s, shortest_s), longest_s)
    return Move(replace(trial, wave=size, tried_at=now, settle_s=settle_s), said, chosen)

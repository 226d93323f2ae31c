"""Whether a job that ran out of time had long stopped working."""

import itertools
from datetime import datetime

from finishd.triage.rules.vocabulary import TERMS
from finishd.triage.scan.steps import Step
from finishd.triage.timeline.aftermath import is_ordinary
from finishd.triage.timeline.builder import Timeline
from finishd.triage.timeline.progress import time_between_ms

_LEAST_STEPS = 4
_LEAST_S = 60
_SURE_S = 1800
_PAUSES = 10
_BUFFER_BYTES = 8192
_ZONE_STEP_S = 1800
_ZONES_S = 14 * 3600


def silence_s(timeline: Timeline, ended_at: datetime) -> float | None:
    """The time from its last step to `ended_at`, if that is too long for anything but a hang."""
    steps, last_step = timeline.steps, timeline.last_step
    stamps = [stamp for step in steps if (stamp := step.stamp)]
    if last_step is None or len(stamps) < _LEAST_STEPS or not (stamp := steps[-1].stamp):
        return None
    last = steps[-1]
    if last.number is None or last.number == last.total or _went_on(timeline):
        return None
    silent_s = stamp.seconds_until(ended_at)
    pause_s = max(now.seconds - then.seconds for then, now in itertools.pairwise(stamps))
    usual_s = (stamps[-1].seconds - stamps[0].seconds) / (len(stamps) - 1)
    worked_s = last.number * (time_between_ms(steps[-_LEAST_STEPS], last) or 0) / 1000
    # An evaluation may be silent for minutes, but not for longer than all the work before it.
    least_s = max(_LEAST_S, _PAUSES * pause_s, min(_SURE_S, worked_s or _SURE_S))
    unseen_s = _unwritten_lines(last) * usual_s
    if silent_s < least_s + unseen_s or _is_a_zone(silent_s, 2 * pause_s + unseen_s + _LEAST_S):
        return None
    return silent_s


def _went_on(timeline: Timeline) -> bool:
    """Whether it began other work after its last step."""
    known = {(hit.file, hit.line) for hit in timeline.hits}
    step = timeline.last_step
    return any(
        is_ordinary(line.text) and not TERMS["progress.between_steps"].is_in(line.text)
        for line in timeline.tail
        if step and line.file == step.file and line.line > step.line
        if (line.file, line.line) not in known
    )


def _unwritten_lines(step: Step) -> float:
    """What a program prints, and does not log, may still have been in its buffer."""
    flushed = step.record is not None or TERMS["progress.logged"].is_in(step.text)
    return 0 if flushed else _BUFFER_BYTES / len(step.text)


def _is_a_zone(silent_s: float, slack_s: float) -> bool:
    """A container's clock is often in another zone than the scheduler's."""
    zones = round(silent_s / _ZONE_STEP_S) * _ZONE_STEP_S
    return 0 < zones <= _ZONES_S and abs(silent_s - zones) <= slack_s

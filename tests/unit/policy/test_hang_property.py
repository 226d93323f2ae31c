"""Whenever a job steps, and whenever the watch happens to look."""

import bisect
import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from finishd.config.watch import WatchConfig
from finishd.model.job_words import Word
from finishd.model.watch import Doing, Rhythm, Sighting, Status, Stepped
from finishd.policy import hang

START, CONFIG = 1e9, WatchConfig()
MISHAPS = st.lists(
    st.one_of(st.none(), st.none(), st.sampled_from(["unreadable", "restart"]), st.floats(0, 9999)),
    min_size=1,
)


def watched(steps, limit, mishaps, until):
    """Each look's time and judgement. A number among the mishaps is a time without any look."""
    terms, rhythm, now, seen = hang.Terms(START, limit), Rhythm(), START, 0
    for mishap in itertools.cycle(mishaps):
        if now > until:
            return
        if mishap == "restart":
            rhythm = hang.interrupted(rhythm)
        sighting, count = Sighting(at=now), bisect.bisect(steps, now)
        if mishap == "unreadable":
            sighting = Sighting(at=now, problem="Its log cannot be read.")
        elif count > seen:
            at = steps[count - 1]
            stepped = Stepped(at=at, lines=count - seen, number=count, overall=count)
            sighting, seen = (
                Sighting(at=now, stepped=stepped, alive_at=at, doing=Doing.STEPS),
                count,
            )
        rhythm = hang.note_stall(hang.learn(rhythm, sighting, CONFIG), terms, CONFIG)
        judgement = hang.judge(rhythm, terms, CONFIG)
        yield now, judgement
        now += hang.rest_s(rhythm, judgement, CONFIG) + (mishap if type(mishap) is float else 0)


def stopped_at(looks):
    return next((now for now, it in looks if it.stop_at and it.stop_at <= now), None)


@settings(max_examples=150)
@given(
    st.sampled_from([(Word.AUTO, 599), (1200.0, 1199), (None, 9000), (Word.UNCLEAR, 9000)]),
    st.lists(st.floats(0.001, 1), min_size=1, max_size=25),
    MISHAPS,
)
def test_a_job_whose_pauses_stay_within_its_word_is_never_stopped(terms, shares, mishaps):
    limit, longest_s = terms
    steps = [START + longest_s * each for each in itertools.accumulate(shares)]
    assert stopped_at(watched(steps, limit, mishaps, until=steps[-1])) is None


@settings(max_examples=100)
@given(st.lists(st.floats(1, 100), min_size=6, max_size=40))
def test_a_job_with_a_rhythm_that_hangs_is_reported_first_and_then_stopped(pauses):
    steps = [START + each for each in itertools.accumulate(pauses)]
    looks = list(watched(steps, Word.AUTO, [None], until=steps[-1] + 2000))
    warned_at = next(now for now, it in looks if it.status is Status.STALLED)
    assert steps[-1] + CONFIG.min_silence_s <= warned_at <= stopped_at(looks) - CONFIG.interval_s
    assert stopped_at(looks) >= steps[-1] + 600

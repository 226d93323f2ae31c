"""Which ending a stop has brought about."""

from datetime import timedelta

import pytest

from finishd.model.ending import Scheduler, State
from finishd.model.live import Phase
from finishd.model.stop import Stop, StopStep
from finishd.model.story import bare_verdict
from finishd.policy.stop import was_ended_by
from tests.support.verdicts import NOW, ending, live, verdict


@pytest.mark.parametrize(
    ("began_s", "ended_s", "expected"),
    [(0, 5, True), (0, 0, True), (-60, 0, False), (-60, -1, False), (30, 40, False)],
)
def test_only_the_run_that_was_stopped_counts(began_s, ended_s, expected):
    stop = Stop(
        scheduler=Scheduler.LSF,
        cluster="alpha",
        live=live(phase=Phase.RUNNING, started_at=NOW),
        verdict=bare_verdict(verdict()),
        looked_at=NOW.timestamp(),
        step=StopStep.STOPPED,
        stepped_at=NOW.timestamp() + 0.9,
    )
    began_at, ended_at = (NOW + timedelta(seconds=each) for each in (began_s, ended_s))
    put_back = ending(at=ended_at, started_at=began_at, state=State.EVICTED)
    assert was_ended_by(stop, put_back) is expected

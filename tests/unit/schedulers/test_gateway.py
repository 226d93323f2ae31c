import pytest
from structlog.testing import CapturingLogger

from finishd.errors import SchedulerUnavailableError
from finishd.schedulers import gateway
from finishd.schedulers.gateway import Gateway

DOWN = SchedulerUnavailableError("no answer")


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(gateway, "time", Clock())
    return gateway.time


def test_a_dead_service_is_left_alone_for_longer_each_time_and_up_to_a_minute(clock):
    asked = []

    def time_out():
        asked.append(clock.now - 1000)
        clock.now += 10
        raise DOWN

    slurm = Gateway("slurm", "none")
    while len(asked) < 5:
        assert slurm.ask(time_out) is None
        clock.now += 1
    assert asked == [0, 30, 80, 150, 220]
    clock.now += 60
    assert (slurm.ask(lambda: "up"), slurm.problem) == ("up", None)


def test_an_outage_is_logged_when_it_begins_and_when_it_ends(clock, monkeypatch):
    monkeypatch.setattr(gateway, "log", CapturingLogger())
    sacct = Gateway("sacct", "none")
    sacct.answered()
    sacct.failed(DOWN)
    sacct.failed(DOWN)
    assert sacct.problem == "no answer"
    sacct.answered()
    assert [call.args[0] for call in gateway.log.calls] == ["sacct_unavailable", "sacct_available"]


def test_a_failure_long_after_the_last_try_begins_a_new_outage(clock):
    slurm, lasted_s = Gateway("slurm", "none"), []
    for gap_s in (0, 50, 50, 61):
        clock.now += gap_s
        lasted_s.append(slurm.failed(DOWN, longest_gap_s=60))
    assert lasted_s == [0, 50, 100, 0]

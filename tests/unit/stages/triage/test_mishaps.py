"""Whatever goes wrong with one user's verdicts, the others get theirs."""

import contextlib
import threading

import pytest

from finishd.stages.triage import pipeline as module
from finishd.stages.triage.pipeline import Pipeline
from tests.support import labs
from tests.support.endings import BUG, ECC
from tests.support.hangs import hanging
from tests.unit.stages.triage.test_pipeline import Jobs, config_of, folder, scheduler  # noqa: F401


@pytest.fixture
def jobs(folder):  # noqa: F811
    with contextlib.closing(Pipeline(config_of(llm={"enabled": False}), threading.Event())) as made:
        yield Jobs(folder, made)


def test_one_users_many_arrays_with_hung_logs_hold_up_no_other_user(jobs):
    stuck = [jobs.make(f"{array}_1", BUG, user="alice") for array in range(1, 37)]
    with contextlib.ExitStack() as stack:
        opened = [stack.enter_context(hanging(jobs.path(each.job_id))) for each in stuck]
        jobs.submit(*stuck)
        labs.wait_until(lambda: sum(each() for each in opened) >= 4)
        assert jobs.judge(jobs.make(99, ECC, user="bob")).cause == "gpu_hardware"
        assert list(jobs.seen()) == ["99"]
        assert sum(each() for each in opened) <= 7


@pytest.mark.parametrize("workdir", ["with a log", None])
def test_an_error_in_one_verdict_costs_it_its_cause_and_nothing_else(jobs, monkeypatch, workdir):
    combine = module.combine

    def fails_once(ending, *rest):
        assert ending.job_id != "1", "injected"
        return combine(ending, *rest)

    monkeypatch.setattr(module, "combine", fails_once)
    first = jobs.make(1, ECC) if workdir else jobs.make(1, workdir=None)
    assert "could not make sense" in jobs.judge(first).summary
    assert jobs.judge(jobs.make(2, ECC)).cause == "gpu_hardware"


def test_a_look_up_that_hangs_shows_in_the_stages_health(jobs, scheduler):  # noqa: F811
    answer = threading.Event()
    scheduler.answers[:] = [lambda: answer.wait(60) and {}]
    jobs.submit(jobs.make(1, ECC))
    labs.wait_until(lambda: jobs.pipeline.health().busy_s > 0.2)
    answer.set()
    jobs.verdict(1)
    labs.wait_until(lambda: jobs.pipeline.health().busy_s == 0)

"""Another job's error in the same file never restarts this one."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from finishd.model.live import LiveJob, Phase
from tests.support.endings import BUG, ECC, RIDDLE
from tests.unit.stages.triage.test_pipeline import (  # noqa: F401
    ME,
    folder,
    jobs,
    pipeline,
    scheduler,
)

OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=40.batch."


@pytest.fixture
def end(jobs, scheduler):  # noqa: F811
    """Ends a job that wrote to `all.out` between two times, in seconds before now."""
    now, log = datetime.now(UTC).replace(microsecond=0), jobs.folder / "all.out"

    def ended(job_id, wrote, began_s, ended_s, mode="a"):
        started_at, ended_at = (now - timedelta(seconds=each) for each in (began_s, ended_s))
        if wrote:
            with log.open(mode) as file:
                file.write(wrote + "\n")
            log.chmod(0o644)
            os.utime(log, (ended_at.timestamp(),) * 2)
        times = {"started_at": started_at, "ended_at": ended_at}
        ending = jobs.make(job_id, details={"raw_job_id": job_id}, **times)
        job = LiveJob(job_id=str(job_id), phase=Phase.ENDED, user=ME, stdout=str(log), **times)
        scheduler.answers[:] = [{str(job_id): job}]
        return jobs.judge(ending)

    return ended


def test_what_an_earlier_job_wrote_is_not_read_again(end):
    assert end(1, ECC, 60, 50).cause == "gpu_hardware"
    verdict = end(2, RIDDLE, 40, 30)
    assert (verdict.cause, [each.line for each in verdict.evidence]) == ("unknown", [2])
    assert "older than this attempt" in end(3, "", 20, 10).summary


@pytest.mark.parametrize("again", [ECC, f"a longer start\n{ECC}"], ids=["same", "longer"])
def test_a_log_that_is_written_anew_is_read_whole(end, again):
    end(1, ECC, 60, 50)
    assert end(2, again, 40, 30, mode="w").cause == "gpu_hardware"


def test_slurms_word_of_another_job_ends_that_jobs_part(end):
    assert end(41, f"{ECC}\n{OOM_KILL}\n{RIDDLE}", 60, 50).cause == "unknown"
    assert end(40, OOM_KILL, 40, 30, mode="w").cause == "host_oom"


def test_a_log_that_two_failed_jobs_wrote_at_once_restarts_only_the_first(end):
    assert end(1, ECC, 60, 30).action == "restart"
    verdict = end(2, "starting", 50, 20)
    assert (verdict.action, verdict.suspect_nodes) == ("unknown", ())
    assert "ther jobs wrote to its log" in verdict.summary
    assert "a log of its own" in verdict.advice
    verdict = end(3, BUG, 50, 10, mode="w")
    assert verdict.cause == "user_code"
    assert verdict.summary.endswith("Other jobs wrote to this log too.")

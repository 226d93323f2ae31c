"""What the watch makes of a job's output, on real files and a simulated clock."""

import os

import pytest

from finishd.config.watch import WatchConfig
from finishd.model.job_words import Word
from finishd.model.verdict import Action, Cause
from finishd.model.watch import Status
from finishd.policy import hang
from tests.support import dumps
from tests.support.joblogs import ECC
from tests.support.watching import Job

HOUR = 3600
STEPS = {
    "plain": "step {n} loss 2.{n}",
    "of a total": "Epoch 0: step {n}/90000, loss=1.{n}",
    "megatron": " iteration {n:8}/   90000 | consumed samples: {n}000 |"
    " elapsed time per iteration (ms): 3000.0 | lm loss: 2.{n}E+00 |",
    "transformers": "{{'loss': 1.{n}, 'learning_rate': 4e-05, 'epoch': 0.{n:04}}}",
    "tqdm": "\r  1%|#     | {n}/90000 [00:{s:02}<9:12:00,  3.00s/it]",
    "unknown program": "solved block {n}, residual 0.{n}",
    "with a clock": "2026-03-01 04:{m:02}:{s:02},123 INFO processed {n} reads",
}
HEARTBEATS = [
    "still alive",
    "heartbeat {n}",
    "2026-03-01 04:{m:02}:{s:02} rank 0 is here",
    "Mon Mar  2 04:{m:02}:{s:02} UTC 2026",
    "waiting for rank 3 ({n} s)",
    "NCCL WARN socket timeout, retry {n}",
    ".",
]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, stall=Word.AUTO)


def steps(job, count=200, every_s=3, form=STEPS["plain"]):
    for _ in range(count):
        job.wait(every_s)
        job.number = n = getattr(job, "number", 0) + 1
        line = form.format(n=n, m=int(job.age_s) // 60 % 60, s=int(job.age_s) % 60)
        job.print(line.encode() if line.startswith("\r") else line)
    return job.age_s


@pytest.mark.parametrize("form", STEPS.values(), ids=STEPS)
def test_a_job_that_stepped_every_few_seconds_is_reported_within_three_minutes(job, form):
    last_s = steps(job, form=form)
    assert job.judgement.status is Status.PROGRESSING
    job.wait(HOUR)
    (warned_s,), (stopped_s,) = job.warnings, job.stops
    assert 120 <= warned_s - last_s <= 180
    assert 600 <= stopped_s - last_s <= 660
    assert (job.judgement.status, job.trail.verdict.cause) == (Status.STALLED, Cause.HANG)


@pytest.mark.parametrize("heartbeat", HEARTBEATS)
def test_a_heartbeat_is_no_progress(job, heartbeat):
    last_s = steps(job)
    steps(job, 100, 10, heartbeat)
    assert [each - last_s <= 180 for each in job.warnings] == [True]
    assert job.stops


def test_a_monitor_that_printed_beside_the_steps_is_no_progress_alone(job):
    for _ in range(100):
        steps(job, 2)
        job.print(f"gpu0 temperature {job.number % 40 + 40}.5, memory {job.number * 7}.1")
    last_s = job.age_s
    steps(job, 100, 6, "gpu0 temperature 41.{n}, memory 100.{n}")
    assert job.warnings[0] - last_s <= 180


@pytest.mark.parametrize(
    "announcement", ["Running evaluation", "saving checkpoint at iteration 200 to /ckpt"]
)
def test_announced_work_may_be_silent_for_long(job, announcement):
    steps(job)
    job.print(announcement)
    job.wait(800)
    steps(job)
    assert not job.warnings


def test_a_long_start_and_a_long_first_step_are_no_stall(job):
    job.print("loading the data set")
    job.wait(2 * HOUR)
    steps(job, 1)
    job.wait(HOUR / 2)
    steps(job)
    assert not job.warnings


def test_a_list_that_comes_all_at_once_is_no_rhythm(job):
    job.wait(40)
    job.print("\n".join(f"started worker {n}" for n in range(64)))
    job.wait(HOUR)
    assert not job.warnings


def test_a_list_at_the_start_does_not_hide_a_count_that_comes_line_by_line(job):
    job.print("\n".join(f"rank {n}: capabilities" for n in range(8)))
    last_s = steps(job, 30, 70, '{{"epoch": 1, "num_updates": "{n}00", "gnorm": "0.9"}}')
    job.wait(HOUR)
    assert job.warnings[0] - last_s < 300


def test_a_job_that_went_on_from_an_unknown_count_to_other_work_is_stopped_late(job):
    steps(job, form="indexed shard {n}")
    job.print("now for the solver")
    job.wait(1500)
    assert (len(job.warnings), job.stops) == (1, [])


def test_a_pause_is_learnt_and_warned_of_only_once(job):
    for _ in range(5):
        steps(job)
        job.wait(400)
    assert len(job.warnings) == 1
    assert not job.stops


def test_output_that_comes_a_buffer_at_a_time_is_no_stall(job):
    for first in range(0, 4000, 400):
        job.wait(1200)
        job.print("\n".join(f"step {n} loss 2.{n:04}" for n in range(first, first + 400)))
    assert not job.warnings


def test_a_job_with_no_rhythm_and_no_limit_is_never_judged(job):
    job.print("solving")
    job.wait(48 * HOUR)
    assert (job.judgement.status, job.warnings) == (Status.UNKNOWN, [])


def test_a_job_whose_count_is_full_may_take_its_time(job):
    steps(job, form="step {n}/200 loss 2.{n}")
    job.wait(5 * HOUR)
    assert not job.warnings


def test_a_named_limit_needs_no_rhythm_and_covers_any_pause_within_it(tmp_path):
    job = Job(tmp_path, stall=1200.0)
    steps(job)
    job.wait(1100)
    job.print("merging")
    last_s = job.age_s
    job.wait(HOUR)
    assert [round(each - last_s) for each in (*job.warnings, *job.stops)] == [1200, 1230]


@pytest.mark.parametrize(("site", "stopped"), [(None, False), ("auto", True), ("30m", True)])
def test_only_the_jobs_word_or_the_sites_lets_it_be_stopped(tmp_path, site, stopped):
    job = Job(tmp_path, config=WatchConfig(stall=site))
    steps(job)
    job.wait(HOUR)
    assert (len(job.warnings), bool(job.stops)) == (1, stopped)


def test_the_sites_word_does_not_stand_in_for_one_that_cannot_be_read(tmp_path):
    job = Job(tmp_path, stall=Word.UNCLEAR, config=WatchConfig(stall="auto"))
    steps(job)
    job.wait(HOUR)
    assert (len(job.warnings), job.stops) == (1, [])


def test_slower_steps_are_slow_and_no_stall(job):
    steps(job)
    steps(job, 30, 12)
    assert job.judgement.status is Status.SLOW
    assert not job.warnings


def test_a_fatal_error_with_silence_after_it_is_a_failure_that_holds_its_nodes(job):
    steps(job)
    job.print(ECC)
    job.wait(200)
    assert (job.judgement.status, job.trail.verdict.cause) == (Status.FAILED, Cause.GPU_HARDWARE)


def test_an_error_that_the_job_outlived_is_not_its_verdict(job):
    steps(job)
    job.print(ECC)
    steps(job)
    job.wait(200)
    assert (job.judgement.status, job.trail.verdict.cause) == (Status.STALLED, Cause.HANG)


@pytest.mark.parametrize("jump_s", [5 * HOUR, -5 * HOUR])
def test_silence_that_nobody_watched_does_not_count(job, jump_s):
    steps(job)
    job.wait(60)
    job.wait_unwatched(jump_s)
    job.trail.rhythm = hang.interrupted(job.trail.rhythm) if jump_s < 0 else job.trail.rhythm
    job.look_now()
    job.wait(100)
    assert not job.warnings
    job.wait(30)
    assert job.warnings


@pytest.mark.parametrize("replaced", [False, True])
def test_a_job_whose_log_has_gone_is_not_judged(job, replaced):
    steps(job)
    job.wait(30)
    job.log.rename(job.log.with_suffix(".old"))
    if replaced:
        job.print("step 200 loss 2.200")
    job.wait(HOUR)
    assert (job.judgement.status, job.warnings) == (Status.UNKNOWN, [])


def test_a_log_that_is_emptied_is_read_from_its_start(job):
    steps(job)
    os.truncate(job.log, 0)
    steps(job)
    assert (job.trail.rhythm.last.number >= 390, job.warnings) == (True, [])


def test_steps_in_another_log_and_new_checkpoints_are_progress(tmp_path):
    more = {"log_globs": (f"{tmp_path}/*.log",), "checkpoint_globs": (f"{tmp_path}/*.pt",)}
    job = Job(tmp_path, stall=300.0, **more)
    for n in range(10):
        job.wait(200)
        job.print(f"step {n}", tmp_path / ("rank0.log" if n < 5 else "last.pt"))
    assert not job.warnings
    job.wait(330)
    assert job.warnings


def hang_with_dumps(job, **fault):
    job.print("TORCH_FR_DUMP_TEMP_FILE=dumps/trace_")
    steps(job)
    job.wait(200)
    job.touch(*dumps.write_run(job.log.parent / "dumps/trace_", **fault))
    job.wait(60)
    return job.trail.verdict


def test_dumps_name_the_missing_rank_and_its_node(tmp_path):
    verdict = hang_with_dumps(Job(tmp_path, nodes=("gpu1", "gpu2")), late=2)
    assert (verdict.cause, verdict.rank, verdict.suspect_nodes) == (Cause.HANG, 2, ("gpu2",))


def test_dumps_that_show_a_mismatch_make_it_the_jobs_bug(job):
    verdict = hang_with_dumps(job, odd=1)
    assert (verdict.action, verdict.cause, verdict.rank) == (Action.STOP, Cause.USER_CODE, 1)
    assert job.judgement.status is Status.FAILED


@pytest.mark.parametrize("in_one_look", [False, True])
def test_a_checkpoint_that_names_no_step_is_that_of_the_step_before_it(job, in_one_look):
    steps(job)
    job.print("step 700/100000 loss 0.5")
    if not in_one_look:
        job.wait(60)
    job.print("Saved checkpoint to last.pt")
    job.print("step 701/100000 loss 0.5")
    job.wait(60)
    assert job.trail.rhythm.checkpoint == 700

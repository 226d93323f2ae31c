"""Cycles, and files that several attempts appended to."""

import io
from datetime import UTC, datetime

import pytest

from finishd.triage.logs import Log, analyze
from finishd.triage.timeline.live import find_end_lines
from tests.support.joblogs import (
    BUG,
    DONE,
    ECC,
    OOM,
    WATCHDOG,
    analysis_of,
    cancel,
    iterations,
    lsf_report,
    marker,
    saved,
    scanner,
    text,
    traceback,
    verdict_of,
)

NEW_RUN = "[sbatch_script]: New run dir added: /runs/a"
PREEMPTED = [cancel(why="DUE TO PREEMPTION"), "srun: error: gpu01: task 0: Terminated"]
MEMLIMIT = (
    "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.\nExited with exit code 137."
)
EXITED = "Exited with exit code 1."


def causes(*parts, **options):
    return [(c.number, c.verdict.cause) for c in analysis_of(text(*parts), **options).cycles]


def test_a_cycle_runs_to_the_first_marker_of_a_higher_number():
    log = [traceback(ECC), marker(3), marker(3), marker(5), marker(3), traceback(BUG), marker(5)]
    assert causes(*log) == [(3, "gpu_hardware"), (5, "user_code")]
    assert causes(*log, one_cycle=True)[0][0] == 0
    assert len(causes(*log, one_cycle=True)) == 1


def test_run_markers_divide_only_a_log_with_fewer_than_two_cycles():
    log = [NEW_RUN, marker(0), traceback(ECC), NEW_RUN, traceback(BUG)]
    assert causes(*log) == [(0, "gpu_hardware"), (1, "user_code")]
    assert causes(*log, NEW_RUN, NEW_RUN, marker(7), DONE)[1:] == [(7, "completed")]


def test_a_files_name_gives_its_cycle():
    log = Log(io.BytesIO(text(DONE)), "job_cycle12.log")
    assert analyze(scanner(), [log], one_cycle=True).cycles[0].number == 12


def test_a_flood_in_each_cycle_hides_none_of_them():
    log = [line for n in range(3) for line in [marker(n), *[WATCHDOG] * 200]]
    assert causes(log) == [(0, "hang"), (1, "hang"), (2, "hang")]


def test_a_checkpoint_outlasts_its_cycle():
    verdict = verdict_of(marker(0), saved(40), traceback(ECC), marker(1), WATCHDOG)
    assert (verdict.resumable, verdict.progress.last_checkpoint) == (True, 40)


@pytest.mark.parametrize(
    ("cause", "later"),
    [
        ("user_code", ["start job 41, restart 1", traceback(BUG)]),
        ("user_code", [iterations(1, 1), traceback(BUG)]),
        ("gpu_oom", [iterations(1, 3), traceback(OOM)]),
        ("gpu_oom", [traceback(OOM), "srun: error: gpu01: task 0: Exited with exit code 1"]),
        ("hang", [iterations(1, 3), WATCHDOG]),
        ("completed", [iterations(1, 3), DONE]),
        ("completed", [DONE]),
        ("unknown", [iterations(1, 60)]),
        ("time_limit", [cancel(why="DUE TO TIME LIMIT", at="2026-01-16T09:00:00")]),
        ("preempted", ["saving before we go", traceback("AttributeError: closed")]),
    ],
)
def test_only_the_last_attempt_of_an_appended_slurm_log_is_analysed(cause, later):
    assert verdict_of(iterations(1, 3), PREEMPTED, *later).cause == cause


def test_a_job_that_starts_again_after_a_failed_task_is_a_new_attempt():
    first = [*traceback(ECC), "srun: error: gpu01: task 0: Exited with exit code 1"]
    second = traceback("ModuleNotFoundError: No module named 'apex'")
    assert verdict_of(first, "start job 41, restart 1", second).cause == "environment"
    assert verdict_of(first, cancel("STEP 41.0"), second).cause == "unknown"
    assert verdict_of(first, "loading checkpoint from /ckpt", WATCHDOG).cause == "gpu_hardware"


def test_the_attempts_start_time_sets_earlier_attempts_aside():
    started_at = datetime(2026, 1, 16, 7, 45, tzinfo=UTC)
    log = [traceback(ECC), PREEMPTED, "exit"]
    assert verdict_of(*log, started_at=started_at, failed=True).cause == "unknown"
    assert verdict_of(*log, started_at=started_at.replace(hour=6)).cause == "preempted"


@pytest.mark.parametrize(
    ("cause", "log"),
    [
        ("host_oom", [*lsf_report(MEMLIMIT)[:3], MEMLIMIT]),
        ("host_oom", [lsf_report(MEMLIMIT), iterations(1, 5), traceback("KeyboardInterrupt")]),
        ("host_oom", [traceback("KeyboardInterrupt"), lsf_report(MEMLIMIT, above=True), "PS:", "Read file <e> for stderr output of this job."]),
        ("user_code", [lsf_report(MEMLIMIT), traceback(ECC), lsf_report(EXITED), traceback(BUG)]),
        ("user_code", [traceback(ECC), lsf_report(MEMLIMIT, above=True), traceback(BUG), lsf_report(EXITED, above=True)]),
        ("unknown", [traceback(ECC), lsf_report(EXITED, above=True), lsf_report(EXITED, above=True)]),
        ("unknown", [traceback(ECC), lsf_report(EXITED, above=True), "running again"]),
        ("unknown", [lsf_report(EXITED, script=f"fail '{ECC}'\n{MEMLIMIT}"), "All done!"]),
        ("completed", [lsf_report(EXITED), traceback(ECC), lsf_report("Successfully completed."), "ok"]),
    ],
)  # fmt: skip
def test_lsf_reports_divide_attempts_and_their_script_is_not_read(cause, log):
    assert verdict_of(*log).cause == cause


def test_a_range_is_analysed_alone_with_true_line_numbers():
    before, inside = text(traceback(ECC)), text(traceback(BUG))
    file = io.BytesIO(before + inside + text(traceback(OOM)))
    for first_line in (None, 5):
        log = Log(file, None, len(before), len(before + inside), first_line)
        verdict = analyze(scanner(), [log]).verdict
        assert (verdict.cause, verdict.evidence[0].line) == ("user_code", 8)


def test_end_lines_say_where_they_start():
    lines = ["\x1b[1mé\x1b[0m", marker(4), *iterations(1, 2), f"WARNING: {OOM}", ECC, PREEMPTED[0]]
    data = text(lines)
    found = find_end_lines(scanner(), data)
    assert [(each.kind, each.cycle, each.offset) for each in found] == [
        ("cycle", 4, len(text(lines[:1]))),
        ("fatal", None, len(text(lines[:5]))),
        ("ending", None, len(text(lines[:6]))),
    ]


def test_a_log_that_ends_with_another_jobs_lines_is_not_called_empty():
    others = "slurmstepd: error: Detected 1 oom_kill event in StepId=8.batch."
    verdict = verdict_of("step 1", others, failed=True, slurm_id=7)
    assert (verdict.cause, verdict.evidence) == ("unknown", ())
    assert "another job's" in verdict.summary

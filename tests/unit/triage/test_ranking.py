"""Cause against consequence."""

import pytest

from tests.support.joblogs import (
    BUG,
    DONE,
    ECC,
    INFINIBAND,
    OOM,
    WATCHDOG,
    analysis_of,
    cancel,
    iterations,
    text,
    torchrun_failed,
    traceback,
    verdict_of,
)

HANDLING = ["", "During handling of the above exception, another exception occurred:", ""]
BECAUSE = ["", "The above exception was the direct cause of the following exception:", ""]
UNAVAILABLE = "requests.exceptions.HTTPError: 503 Server Error: Service Unavailable for url: https://example.org/a"
RESET = "RuntimeError: [../third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4021"
NO_SPACE = "OSError: [Errno 28] No space left on device"
MISSING = "FileNotFoundError: [Errno 2] No such file or directory: 'out/model.pt'"
STALE = "OSError: [Errno 116] Stale file handle"
EXITED = "srun: error: gpu02: task 3: Exited with exit code 1"
STEP = cancel("STEP 41.0")
TIME_LIMIT = cancel(why="DUE TO TIME LIMIT")
CHATTER = [f"wrote part {number} of the mesh" for number in range(400)]
SHARDS = [
    f"Loading checkpoint shards:  {n}0%|#  | {n}/10 [00:0{n}<00:09,  1.0s/it]" for n in range(1, 9)
]
BAR = [f"Epoch 3:  {n}0%|#  | {n}/90 [00:0{n}<00:09,  1.0s/it]" for n in range(1, 6)]


def cases(**named):
    return pytest.mark.parametrize(
        ("cause", "log"), [(each[0], each[1:]) for each in named.values()], ids=list(named)
    )


@cases(
    cause_first=("gpu_hardware", traceback(ECC), [WATCHDOG] * 300, STEP),
    cause_last=("gpu_hardware", [WATCHDOG] * 300, traceback(ECC), STEP),
    bug_first=("user_code", traceback(BUG), WATCHDOG, traceback(RESET), torchrun_failed("a1", 1)),
    bug_last=("user_code", traceback(RESET), WATCHDOG, traceback(BUG)),
    vague_exception_last=("user_code", WATCHDOG, traceback("RuntimeError: the batch is ragged")),
    bug_breaks_the_fabric=("user_code", traceback(BUG), INFINIBAND, WATCHDOG),
    fabric_prints_before_the_bug=("user_code", INFINIBAND, traceback(BUG)),
    fabric_prints_before_the_oom=("gpu_oom", INFINIBAND, traceback(OOM)),
    crash_breaks_the_fabric=(
        "user_code",
        "srun: error: gpu02: task 3: Segmentation fault",
        INFINIBAND,
    ),
    abort_before_timeouts=("user_code", "[gpu02:77] Signal: Aborted (6)", CHATTER[:9], WATCHDOG),
    fabric_alone=("network", INFINIBAND, WATCHDOG, torchrun_failed("a1", 1, -6)),
    timeout_alone=("hang", iterations(1, 5), [WATCHDOG] * 3, torchrun_failed("a1", 1, -6), STEP),
    timeout_then_abort=(
        "hang",
        WATCHDOG,
        "terminate called after throwing an instance of 'c10::DistBackendError'",
        "Fatal Python error: Aborted",
    ),
    timeout_then_forced_kill=("hang", WATCHDOG, torchrun_failed("a1", 1, -9)),
    silent_kill_resets_peers=("host_oom", traceback(RESET), torchrun_failed("a1", 1, -9)),
    oom_kill_comes_last=(
        "host_oom",
        traceback("RuntimeError: worker 3 vanished"),
        "slurmstepd: error: Detected 1 oom_kill event in StepId=41.0.",
    ),
    survivors_go_on_loading=("gpu_oom", traceback(OOM), SHARDS, WATCHDOG),
    survivors_go_on_working=("gpu_oom", traceback(OOM, "[rank3]: "), BAR, WATCHDOG),
    one_more_iteration=("user_code", iterations(1, 3), traceback(BUG), iterations(4, 4), WATCHDOG),
    tracker_fails_after_the_crash=(
        "user_code",
        traceback(BUG),
        CHATTER[:9],
        f"wandb: ERROR {UNAVAILABLE}",
    ),
    next_step_misses_its_input=("gpu_hardware", traceback(ECC), EXITED, traceback(MISSING)),
    loose_words_about_peers=(
        "user_code",
        traceback("RuntimeError: cannot connect layer a to b"),
        WATCHDOG,
    ),
    assert_fails_other_launches=(
        "user_code",
        "RuntimeError: CUDA error: unspecified launch failure",
        "RuntimeError: CUDA error: device-side assert triggered",
    ),
    wrapper_relays_a_hang=(
        "hang",
        WATCHDOG,
        traceback("RuntimeError: stage 2 exited with non-zero status 1"),
    ),
    wrapper_asserts_on_a_hang=("hang", WATCHDOG, traceback("AssertionError: return code 134")),
    bug_about_a_return_code=("user_code", WATCHDOG, traceback("KeyError: 'returncode'")),
    quota_breaks_a_write=(
        "disk_full",
        traceback("OSError: [Errno 5] Input/output error"),
        "cp: error writing 'a.pt': Disk quota exceeded",
    ),
    lost_mount_hides_the_script=(
        "filesystem",
        "slurmstepd: error: couldn't chdir to `/work/a': Host is down: going to /tmp instead",
        "python: can't open file '/tmp/a.py': [Errno 2] No such file or directory",
    ),
    launcher_alone=("unknown", torchrun_failed("a1", 1), EXITED, STEP),
    task_exit_alone=("unknown", EXITED, STEP),
    unknown_error_then_step_cancel=("unknown", "frobnicator: cannot align the widgets", STEP),
    unknown_exception=("user_code", traceback("solver.Stuck: no way forward"), EXITED, STEP),
)
def test_the_cause_outranks_what_follows_from_it(cause, log):
    assert verdict_of(*log).cause == cause


@cases(
    wrapped=(
        "filesystem",
        traceback(STALE),
        BECAUSE,
        traceback("RuntimeError: the loader stopped"),
    ),
    wrapped_as_bad_value=(
        "service",
        traceback(UNAVAILABLE),
        BECAUSE,
        traceback("ValueError: no such model"),
    ),
    broken_clean_up=(
        "gpu_hardware",
        traceback(ECC),
        HANDLING,
        traceback("AttributeError: 'NoneType' object has no attribute 'close'"),
    ),
    clean_up_misses_a_file=("disk_full", traceback(NO_SPACE), HANDLING, traceback(MISSING)),
    cache_miss_then_download=("service", traceback(MISSING), HANDLING, traceback(UNAVAILABLE)),
    optional_import=(
        "user_code",
        traceback("ModuleNotFoundError: No module named 'apex'"),
        HANDLING,
        traceback(BUG),
    ),
    java=(
        "disk_full",
        'Exception in thread "main" java.lang.RuntimeException: stage failed',
        ["\tat a.B.c(B.java:1)"] * 60,
        "Caused by: java.io.IOException: No space left on device",
    ),
    java_bug_wraps_storage=(
        "filesystem",
        'Exception in thread "main" java.lang.IllegalArgumentException: bad reader',
        "\tat a.B.c(B.java:1)",
        "Caused by: java.io.IOException: Stale file handle",
    ),
)
def test_a_chain_of_exceptions_is_followed_to_its_root(cause, log):
    assert verdict_of(*log).cause == cause


@cases(
    progress_then_bug=("user_code", INFINIBAND, iterations(1, 5), traceback(BUG)),
    progress_then_hardware=("gpu_hardware", traceback(BUG), iterations(1, 5), traceback(ECC)),
    progress_then_hang=("hang", traceback(OOM), iterations(1, 5), WATCHDOG),
    progress_then_time_limit=("time_limit", traceback(ECC), iterations(1, 5), TIME_LIMIT),
    progress_then_nothing=("unknown", traceback(STALE), iterations(1, 5)),
    bar_then_missing_file=("data", traceback(UNAVAILABLE), BAR, traceback(MISSING)),
    retried_on_its_line=(
        "data",
        f"{UNAVAILABLE[20:]} thrown by GET, retrying in 2s".replace("HTTPError: ", "hub: "),
        traceback(MISSING),
    ),
    retried_on_the_next=(
        "data",
        traceback(UNAVAILABLE),
        "Retrying in 2s [Retry 1/5].",
        traceback(MISSING),
    ),
    retried_in_vain=("service", [UNAVAILABLE, "Retrying in 2s"] * 3, traceback(UNAVAILABLE)),
    warning=("user_code", f"WARNING: could not write the cache: {STALE}", traceback(BUG)),
    warning_alone=("unknown", f"WARNING: {NO_SPACE}"),
    warning_explains_a_hang=(
        "gpu_oom",
        "WARNING: CUDA out of memory, skipping the batch",
        WATCHDOG,
    ),
    complaint_then_time_limit=(
        "time_limit",
        "job.sh: line 3: nvtop: command not found",
        CHATTER,
        TIME_LIMIT,
    ),
    complaint_just_before_time_limit=(
        "time_limit",
        "job.sh: line 3: nvtop: command not found",
        TIME_LIMIT,
    ),
    complaint_then_bug=(
        "user_code",
        "ls: cannot access 'old': No such file or directory",
        CHATTER,
        traceback(BUG),
    ),
    complaint_then_hardware=(
        "gpu_hardware",
        "job.sh: line 3: nvtop: command not found",
        traceback(ECC),
    ),
    complaint_then_work=("unknown", "job.sh: line 3: nvtop: command not found", CHATTER),
    handled_then_time_limit=("time_limit", traceback(BUG), CHATTER, TIME_LIMIT),
    old_storage_error_then_bug=(
        "user_code",
        "ls: cannot open 'x': Stale file handle",
        CHATTER,
        traceback(BUG),
    ),
    old_outage_then_time_limit=("time_limit", traceback(UNAVAILABLE), CHATTER[:50], TIME_LIMIT),
)
def test_an_error_that_the_job_survived_is_not_its_cause(cause, log):
    assert verdict_of(*log).cause == cause


@cases(
    peers_leave=("completed", DONE, traceback(RESET), WATCHDOG, STEP),
    destructor=(
        "completed",
        DONE,
        "Exception ignored in: <function Pool.__del__ at 0x7f>",
        traceback("AttributeError: 'NoneType' object has no attribute 'dumps'"),
    ),
    crash_at_exit=("completed", DONE, "srun: error: gpu02: task 3: Segmentation fault"),
    last_save_fails=("disk_full", DONE, traceback(NO_SPACE)),
    evaluation_fails=("user_code", DONE, traceback(BUG)),
    done_after_a_crash=("gpu_oom", traceback(OOM), "Job finished successfully"),
    done_after_a_hang=("hang", WATCHDOG, "All done!"),
    done_after_a_missing_program=(
        "environment",
        "job.sh: line 3: torchrun: command not found",
        "All done!",
    ),
    done_after_a_failed_step=("unknown", EXITED, "All done!"),
    first_stage_done=("time_limit", "Download completed successfully", TIME_LIMIT),
    first_stage_done_then_work=("unknown", "Download completed successfully", iterations(1, 5)),
    first_stage_done_then_fabric=(
        "network",
        "Download completed successfully",
        INFINIBAND,
        WATCHDOG,
        EXITED,
    ),
    first_stage_done_then_outage=(
        "service",
        "Download completed successfully",
        traceback(UNAVAILABLE),
    ),
    first_stage_done_then_preempted=(
        "preempted",
        "Download completed successfully",
        cancel(why="DUE TO PREEMPTION"),
    ),
    first_stage_done_then_step_cancelled=(
        "step_cancelled",
        "Download completed successfully",
        STEP,
    ),
    second_training=("gpu_hardware", DONE, iterations(1, 3), traceback(ECC)),
)
def test_a_word_of_success_counts_only_if_it_is_the_last_word(cause, log):
    assert verdict_of(*log).cause == cause


@pytest.mark.parametrize(
    "line",
    [
        "  nccl_timeout_error .............................. CUDA out of memory",
        "  check_for_nan_in_loss_and_grad .................. True",
        '    raise RuntimeError("CUDA out of memory")',
        '[rank3]:     raise OSError("No space left on device")',
        "+ grep 'uncorrectable ECC error encountered' old.log",
        f"prompt: why does my job say {ECC}",
        f'{{"id": 4, "text": "I got {OOM}"}}',
        f"sample 3: '{DONE}'",
        "mean squared error: 0.02, timeout=30, errors: 0",
        "on_error: abort",
        'ERROR 01-16 07:32:39 [core.py:1]     raise RuntimeError("CUDA out of memory")',
        '        bwa mem ref.fa a.fq || echo "No space left on device"',
    ],
)
def test_quoted_words_are_no_evidence(line):
    cycle = analysis_of(text(iterations(1, 3), line)).cycles[-1]
    assert (cycle.verdict.cause, cycle.failed) == ("unknown", False)


@cases(
    storage_then_bug=("unknown", traceback(STALE), traceback(BUG)),
    hardware_then_another_step=("unknown", traceback(ECC), STEP, traceback(BUG)),
    fabric_error_then_cancelled=("cancelled", INFINIBAND, cancel()),
    killed_ranks_lose_their_peers=("time_limit", TIME_LIMIT, traceback(RESET), INFINIBAND),
    peers_print_before_the_limit=("time_limit", traceback(RESET), TIME_LIMIT),
    work_goes_on_while_being_ended=("time_limit", TIME_LIMIT, iterations(1, 3), traceback(RESET)),
    peers_reset_after_a_silent_exit=("unknown", EXITED, traceback(RESET)),
)
def test_doubt_never_means_restart(cause, log):
    assert verdict_of(*log).cause == cause


def test_the_scheduler_overrules_a_word_of_success():
    assert verdict_of("All done!", failed=True).cause == "unknown"
    assert verdict_of("All done!").cause == "completed"


def test_a_completed_job_fails_only_by_a_fatal_error():
    assert (
        verdict_of("ls: cannot access 'x': No such file or directory", failed=False).cause
        == "completed"
    )
    assert verdict_of(traceback(BUG), "bye", failed=False).cause == "user_code"


def test_output_flushed_after_a_crash_does_not_hide_it():
    assert (
        verdict_of("job.sh: line 4: 77 Segmentation fault  ./sim", BAR, failed=True).cause
        == "user_code"
    )


def test_standard_error_explains_standard_output():
    verdict = analysis_of(text(iterations(1, 9), "All done!"), text(traceback(OOM))).verdict
    assert (verdict.cause, verdict.progress.last_iteration) == ("gpu_oom", 9)
    assert (verdict.evidence[0].file, verdict.evidence[0].line) == ("log1", 4)

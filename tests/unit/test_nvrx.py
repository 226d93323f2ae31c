"""NVRx's fields, its order of precedence, and the answers that it gets wrong."""

import pytest

import finishd
from finishd.errors import ConfigError
from finishd.nvrx import results_of
from finishd.triage.logs import Limits
from tests.support.joblogs import (
    BUG,
    DONE,
    ECC,
    OOM,
    WATCHDOG,
    analysis_of,
    cancel,
    iterations,
    marker,
    saved,
    text,
    traceback,
)
from tests.support.llm import blames_last_line, mock_llm

STOP, RESTART = "STOP - DONT RESTART IMMEDIATE", "RESTART IMMEDIATE"
PREEMPTION = (RESTART, "SLURM CANCELLED DUE TO PREEMPTION")
REQUEUE = (RESTART, "SLURM STEP CANCELLED JOB REQUEUE")
TIME_LIMIT = (STOP, "SLURM CANCELLED TIME LIMIT")
NEW_PREFIX = "[2026-06-22T16:47:03.729] error: "


def results(*parts, **options):
    return results_of(analysis_of(text(*parts), **options))


def rows(prefix):
    def job(why=""):
        return cancel(why=why, prefix=prefix)

    def step(why=""):
        return cancel("STEP 41.0", why, prefix=prefix)

    signal = "DUE to SIGNAL Terminated" if prefix == NEW_PREFIX else ""
    node_failure = job("DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS")
    return [
        (STOP, "TRAINING DONE", [traceback(ECC), DONE, job("DUE TO PREEMPTION")]),
        (STOP, "TRAINING DONE", ["`Trainer.fit` stopped: `max_epochs=3` reached.", job("DUE TO TIME LIMIT")]),
        (*PREEMPTION, [traceback(BUG), job("DUE TO PREEMPTION")]),
        (*PREEMPTION, ["[exiting program after receiving SIGTERM.] datetime: x", job("DUE TO PREEMPTION")]),
        (*PREEMPTION, [job("DUE TO JOB REQUEUE"), step("DUE TO PREEMPTION")]),
        (RESTART, "node_failure", [node_failure]),
        (RESTART, "node_failure", [WATCHDOG, node_failure]),
        (STOP, "user_code", [traceback(BUG), node_failure]),
        (STOP, "user_code", [traceback(BUG), job("DUE TO JOB REQUEUE")]),
        (RESTART, "gpu_hardware", [traceback(ECC), job("DUE TO TIME LIMIT")]),
        (RESTART, "hang", [WATCHDOG, job("DUE TO TIME LIMIT")]),
        (RESTART, "gpu_hardware", ["text [exiting program after 9.5 minutes] more", traceback(ECC)]),
        (*REQUEUE, [job("DUE TO JOB REQUEUE")]),
        (*REQUEUE, [job("DUE TO JOB REQUEUE"), step("DUE TO JOB REQUEUE")]),
        (*TIME_LIMIT, [step("DUE TO TIME LIMIT")]),
        (*TIME_LIMIT, [step(signal), job("DUE TO TIME LIMIT")]),
        (STOP, "SLURM CANCELLED TIME LIMIT, Reason: maintenance", [job("DUE TO TIME LIMIT"), f"{prefix}*** REASON: maintenance ***"]),
        (STOP, "SLURM JOB CANCELLED", [job(signal)]),
        (STOP, "SLURM JOB CANCELLED", [step(signal), job(signal)]),
        (RESTART, "SLURM STEP CANCELLED", [step(signal)]),
        (RESTART, "SLURM STEP CANCELLED", ["srun: Job step aborted: Waiting up to 7 seconds", step(signal), "srun: error: gpu01: task 0: Killed"]),
        (STOP, "environment", [traceback("ModuleNotFoundError: No module named 'apex'")]),
        (STOP, "gpu_oom", [traceback(OOM)]),
        (STOP, "user_code", [saved(3), traceback(BUG)]),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("decision", "issue", "log"), rows("slurmstepd: error: ") + rows(NEW_PREFIX)
)
def test_each_ending_has_its_row(decision, issue, log):
    (result,) = found = results(iterations(1, 3), *log)
    assert (result.auto_resume, result.primary_issues) == (decision, [issue])
    assert result.action == found.recommendation.action == decision.split()[0]


@pytest.mark.parametrize(
    ("constant", "action", "log"),
    [
        ("LLM FAILURE", "UNKNOWN", ["frobnicator: cannot align the widgets"]),
        ("NO LOGS", "UNKNOWN", []),
        ("NO LOGS", "UNKNOWN", ["", "  "]),
        ("ERRORS NOT FOUND", "CONTINUE", iterations(1, 3)),
    ],
)
def test_a_constant_fills_four_lines(constant, action, log):
    (result,) = results(log)
    assert result.raw_text.split("\n") == [constant] * 4 + ["False"]
    assert (result.auto_resume_explanation, result.action) == (constant, action)
    assert (result.attribution_text, result.primary_issues, result.secondary_issues) == ("", [], [])


def test_the_fields_are_the_five_lines():
    (result,) = results(saved(3), traceback(ECC), cancel("STEP 41.0"))
    lines = result.raw_text.split("\n")
    assert (
        result.attribution_text
        == "Primary issues: [gpu_hardware], Secondary issues: [SLURM STEP CANCELLED]"
    )
    assert lines == [
        RESTART,
        result.auto_resume_explanation,
        f"Attribution: {result.attribution_text}",
        ECC,
        "True",
    ]


@pytest.mark.parametrize(
    ("flag", "line"),
    [
        (1, "SUCCESSFULLY SAVED CHECKPOINT FROM ITERATION 5"),
        (1, "successfully saved local checkpoint"),
        (1, "zero checkpoint saved /ckpt/global_step5/a.pt"),
        (1, "Time spent on checkpoint saving: 4s"),
        (1, "Saved checkpoint (epoch 3)"),
        (0, "saving checkpoint at iteration 5"),
        (0, "successfully loaded checkpoint from /ckpt at iteration 5"),
    ],
)
def test_only_a_finished_save_sets_the_flag(flag, line):
    assert results(line)[0].checkpoint_saved_flag == flag


def test_leaving_early_is_unfinished_and_can_resume():
    (result,) = results(saved(3), "[exiting program after 230.1 minutes] datetime: x")
    assert (result.action, result.verdict.resumable) == ("CONTINUE", True)
    assert "resume from the checkpoint of iteration 3" in result.verdict.advice


def test_a_time_limit_after_a_checkpoint_says_that_a_new_submission_resumes():
    (result,) = results(saved(3), cancel(why="DUE TO TIME LIMIT"))
    assert result.action == "STOP"
    assert "Submit the job again: it can resume" in result.auto_resume_explanation


@pytest.mark.parametrize(
    ("stride", "actions"), [(0, ["RESTART"] * 2 + ["STOP"] * 3), (5, ["RESTART"] * 5)]
)
def test_the_third_like_failure_without_progress_stops(stride, actions):
    log = [
        [marker(n), *iterations(n * stride + 1, n * stride + 3), f"[rank{n}]: {ECC}"]
        for n in range(5)
    ]
    assert [result.action for result in results(*log)] == actions


def test_the_recommendation_follows_the_last_cycle():
    found = results(marker(0), traceback(BUG), marker(1), iterations(1, 3))
    assert [result.action for result in found.items] == ["STOP", "CONTINUE"]
    assert (found.recommendation.action, found.recommendation.source) == (
        "CONTINUE",
        "log_analyzer",
    )


def test_running_out_of_time_is_no_verdict():
    assert results(ECC, limits=Limits(timeout_s=-1)).recommendation.action == "TIMEOUT"


@pytest.mark.parametrize("own", ["nvidia_resiliency_ext.health: saw {}", "[workload:a] saw {}"])
def test_exclusion_hides_nvrxs_own_lines_unless_turned_off(own):
    for error in ("Stale file handle", ECC):
        line = own.format(error)
        assert results(line)[0].action == "CONTINUE"
        assert results(line, exclude_nvrx=False)[0].action == "RESTART"
        assert results(line, one_cycle=True)[0].action == "RESTART"


def test_exclusion_hides_no_marker_and_no_exception():
    missing = "ImportError: cannot import name 'x' from 'nvidia_resiliency_ext'"
    found = results(marker(0), f"nvidia_resiliency_ext/{marker(1)}", traceback(missing))
    assert [result.primary_issues for result in found] == [[], ["environment"]]


def test_run_sync_overrides_options_for_one_run(tmp_path):
    (tmp_path / "a.log").write_bytes(text(traceback(BUG)))
    (tmp_path / "b.log").write_bytes(text(marker(0), marker(1), traceback(ECC)))
    analyzer = finishd.NVRxLogAnalyzer({"log_path": tmp_path / "a.log", "temperature": 0.1})
    found, state = analyzer.run_sync({"log_path": str(tmp_path / "b.log"), "is_per_cycle": True})
    assert ([result.action for result in found], state) == (["RESTART"], "CONTINUE")
    assert analyzer.run_sync({})[1] == "STOP"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.log", "b.log"]
    with pytest.raises(ConfigError, match="did you mean log_path"):
        analyzer.run_sync({"log-path": "x"})


def test_a_failing_model_puts_nothing_on_the_callers_output(tmp_path, capfd, monkeypatch):
    (tmp_path / "a.log").write_text("solver gave up: the mesh is inside out\n")
    monkeypatch.setenv("FINISHD_LLM_CALLS_PER_HOUR", "0")
    with mock_llm(blames_last_line("data")) as model:
        options = {"log_path": tmp_path / "a.log", "base_url": model.url}
        found, _ = finishd.NVRxLogAnalyzer(options).run_sync()
    assert "calls_per_hour" in str(found.items)
    assert tuple(capfd.readouterr()) == ("", "")

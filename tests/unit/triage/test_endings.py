"""First how a job ended, then why: what it outlived, and who left first."""

from datetime import UTC, datetime, timedelta

import pytest

from finishd.model.ending import Scheduler, State
from finishd.schedulers import fact_of
from finishd.triage.combine import Reading, combine
from tests.support.joblogs import (
    BUG,
    ECC,
    OOM,
    WATCHDOG,
    cancel,
    text,
    torchrun_failed,
    traceback,
    verdict_of,
)
from tests.support.verdicts import ending
from tests.unit.triage.test_ranking import (
    CHATTER,
    EXITED,
    MISSING,
    RESET,
    STALE,
    UNAVAILABLE,
    cases,
)

START = datetime(2026, 1, 16, 7, 0, tzinfo=UTC)
RANKS = 16_384


def stamped(words, **after):
    return f"{START + timedelta(**after):%Y-%m-%d %H:%M:%S},000 {words}"


def steps(count, total=9999, level="INFO "):
    return [
        stamped(f"{level}step {n}/{total} loss 2.1", seconds=2 * n) for n in range(1, count + 1)
    ]


def limit(**after):
    return cancel(why="DUE TO TIME LIMIT", at=f"{START + timedelta(**after):%Y-%m-%dT%H:%M:%S}")


@cases(
    healthy_lines=("hang", traceback(BUG), EXITED, CHATTER, WATCHDOG),
    the_opening_line_again=(
        "data",
        "run 1 of fit",
        traceback(OOM),
        "run 2 of fit",
        traceback(MISSING),
    ),
    a_gap_in_time=(
        "hang",
        traceback(BUG),
        stamped("reading the mesh"),
        stamped("reading the mesh again", hours=5),
        WATCHDOG,
    ),
    torchrun_tries_again=(
        "hang",
        traceback(BUG),
        "[default] Worker group FAILED. 2/3 attempts left; will restart worker group",
        WATCHDOG,
    ),
    a_late_rank_is_no_new_attempt=(
        "user_code",
        "rank 0 is up",
        traceback(BUG),
        "rank 1 is up",
        WATCHDOG,
    ),
    a_fault_that_passed=("unknown", traceback(STALE), CHATTER[:50]),
    an_epilogue_is_no_work=(
        "service",
        traceback(UNAVAILABLE),
        [f"{key} {n}: 4" for key in ("Job", "CPU", "Memory", "Node") for n in range(5)],
    ),
    a_try_that_was_not_the_last=(
        "completed",
        "ERROR no answer (attempt 1 of 3)",
        traceback(UNAVAILABLE),
        "wrote 1 shard",
    ),
    the_last_try=("service", "ERROR no answer (attempt 3 of 3)", traceback(UNAVAILABLE)),
)
def test_only_what_ended_the_last_attempt_counts(cause, log):
    assert verdict_of(*log).cause == cause


def test_the_schedulers_elapsed_time_sets_older_errors_aside():
    log = traceback(BUG), stamped("reading"), stamped("reading on", minutes=30), WATCHDOG
    assert verdict_of(*log).cause == "user_code"
    assert verdict_of(*log, elapsed_s=700).cause == "hang"


@cases(
    long_silence=("hang", steps(20), limit(minutes=50)),
    at_work=("time_limit", steps(20), limit(seconds=43)),
    another_time_zone=("time_limit", steps(20), limit(hours=2, seconds=41)),
    all_steps_done=("time_limit", steps(20, total=20), limit(minutes=50)),
    other_work_began=("time_limit", steps(20), "scoring the test set", limit(minutes=50)),
    a_pause_after_hours_of_work=("time_limit", steps(5000), limit(seconds=10_600)),
    printed_lines_may_be_buffered=("time_limit", steps(20, level=""), limit(minutes=4)),
)
def test_a_time_limit_after_a_long_silence_is_a_hang(cause, log):
    assert verdict_of(*log).cause == cause


def test_a_hung_job_is_not_told_to_ask_for_more_time():
    at = START + timedelta(minutes=50)
    record = ending(scheduler=Scheduler.LSF, state=State.TIMEOUT, at=at)
    reading = Reading(verdict=verdict_of(steps(20), failed=True, timed_out_at=at))
    verdict = combine(record, fact_of(record), reading)
    assert (verdict.cause, verdict.evidence[0].line) == ("hang", 20)
    assert verdict.advice.startswith("More time would not help")


@cases(
    a_lost_peer_alone=("unknown", traceback(RESET), EXITED),
    with_a_sign_of_the_network=(
        "network",
        traceback(RESET),
        "OSError: [Errno 113] No route to host",
    ),
    a_task_left_before_the_timeouts=("unknown", EXITED, WATCHDOG),
    a_help_text=("unknown", "options:", "  --patience N    stop after N times Stale file handle"),
)
def test_a_restart_needs_a_sign_of_its_own_cause(cause, log):
    assert verdict_of(*log).cause == cause


@pytest.mark.parametrize(
    ("quoted", "log"),
    [
        ("solver.Stuck: no way on", traceback("solver.Stuck: no way on")),
        (
            "ERROR: widgets overlap",
            ["ERROR: widgets overlap", "MPI_ABORT was invoked on rank 0 in c"],
        ),
    ],
)
def test_the_line_of_a_record_that_gives_the_reason_is_quoted(quoted, log):
    assert verdict_of(log, [f"    frame {n}" for n in range(200)]).evidence[0].text == quoted


def flood(guilty, fault):
    ranks = (f"[rank{n}]: {fault if n == guilty else RESET}" for n in range(RANKS))
    nodes = (
        f"srun: error: gpu{n // 8}: tasks {n}-{n + 7}: Exited with exit code 1"
        for n in range(0, RANKS, 8)
    )
    return [*ranks, *(f"[rank{n}]: closing the loader" for n in range(RANKS)), *nodes]


@pytest.mark.parametrize(
    ("fault", "cause", "nodes"),
    [(ECC, "gpu_hardware", ("gpu1126",)), ("RuntimeError: the batch is ragged", "user_code", ())],
)
def test_the_one_rank_that_differs_is_found_among_thousands(fault, cause, nodes):
    verdict = verdict_of(flood(9011, fault))
    assert (verdict.cause, verdict.rank, verdict.suspect_nodes) == (cause, 9011, nodes)


def hydra(rank, signal):
    return [
        "=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES",
        f"=   RANK {rank} PID 5{rank} RUNNING AT cn07",
        f"=   KILLED BY SIGNAL: {signal}",
    ]


@pytest.mark.parametrize(
    ("rank", "log"),
    [
        (3, [traceback(RESET, "[rank0]: "), EXITED, "srun: error: gpu01: task 0: Exited with exit code 1"]),
        (None, [traceback(RESET), EXITED, "srun: error: gpu01: task 0: Exited with exit code 1"]),
        (None, [traceback(RESET, "[rank3]: "), EXITED]),
        (9, [traceback(RESET, "[rank8]: "), torchrun_failed("gpu02", 9, -9)]),
        (3, [traceback(RESET), "srun: error: gpu02: task 3: Killed"]),
        (1, [hydra(0, "9 (Killed)"), hydra(1, "11 (Segmentation fault)"), hydra(2, "9 (Killed)")]),
        (2, [traceback(BUG), "mpirun detected that one or more processes exited with non-zero status", "  Process name: [[51,1],2]"]),
        (None, [traceback(BUG, "[rank0]: "), traceback(BUG, "[rank1]: ")]),
        (None, [traceback(BUG), "srun: error: gpu01: task 0: Exited with exit code 1"]),
    ],
)  # fmt: skip
def test_the_rank_that_left_first_is_named_and_no_other(rank, log):
    assert verdict_of(text(*log).decode()).rank == rank

"""`--slurm-output`: endings from the jobs' own logs, with and without a Slurm to ask."""

import os
import shutil
import time

import pytest

from finishd.schedulers.slurm.output import job_id_of
from tests.support.commands import finishd, json_lines, running
from tests.support.labs import USER, open_folder, wait_until
from tests.support.records import slurm_record

CRASH = (
    "Traceback (most recent call last):\n"
    '  File "train.py", line 3, in <module>\n'
    "ModuleNotFoundError: No module named 'torch'\n"
)
ECC = "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n"


def cancelled(job_id, why, at="04:36:33"):
    return "".join(
        f"slurmstepd: error: *** {what} ON gpu02 CANCELLED AT 2026-03-01T{at}{why} ***\n"
        for what in (f"JOB {job_id}", f"STEP {job_id}.0")
    )


def cycle(number):
    return f"0: profiling.py:141 - Cycle: {number} Event: worker_start_started\n" * 2


class Runs:
    def __init__(self, folder):
        self.folder = folder
        self.args = ["run", "--slurm-output", folder / "**/slurm-*", "--restart", "off"]
        self.env = {"FINISHD_SLURM_BIN_DIR": str(folder), "FINISHD_TIMEZONE": "UTC"}

    def write(self, name, text, *, old=True, mode="a"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        with path.open(mode) as file:
            file.write(text)
        if old:
            os.utime(path, (path.stat().st_mtime - 3600,) * 2)

    def once(self, *args):
        return json_lines(finishd(*self.args, "--once", *args, env=self.env).stdout)


@pytest.fixture
def runs():
    with open_folder() as folder:
        yield Runs(folder)


def told(messages):
    """The job, state and cause of each verdict."""
    verdicts = [each["data"] for each in messages if each["type"] == "finishd.job.verdict"]
    return sorted((v["job_id"], v["ending"]["state"], v["cause"]) for v in verdicts)


def finished(messages):
    return [each["data"] for each in messages if each["type"] == "finishd.job.finished"]


def test_an_ending_is_reported_when_the_log_shows_one_or_rests_after_a_fatal_error(runs):
    runs.write("a/slurm-1.out", "step 1\n" + cancelled(1, " DUE TO PREEMPTION"), old=False)
    runs.write("a/slurm-2_7.out", cancelled(9, ""))
    runs.write("slurm-3.out", CRASH.rstrip())
    runs.write("slurm-4.out", "[after training is done] datetime: 2026-03-01\n")
    runs.write("slurm-5.out", CRASH, old=False)
    runs.write("slurm-6.out", "still running, or over without a word\n")
    messages = runs.once()
    assert told(messages) == [
        ("1", "preempted", "preempted"),
        ("2_7", "cancelled", "cancelled"),
        ("3", "failed", "environment"),
        ("4", "completed", "completed"),
    ]
    times = {ending["job_id"]: ending["ended_at"] for ending in finished(messages)}
    assert times["1"] == "2026-03-01T04:36:33Z"
    assert runs.once() == []
    runs.write("slurm-5.out", "")
    assert told(runs.once()) == [("5", "failed", "environment")]


def test_an_error_that_training_outlived_is_no_ending(runs):
    steps = "".join(
        f" iteration {n}/ 900 | elapsed time per iteration (ms): 1000.0 |\n" for n in range(1, 50)
    )
    runs.write("slurm-1.out", CRASH + steps)
    assert runs.once() == []


def test_a_new_cycle_ends_the_one_before_and_each_is_judged_alone(runs):
    runs.write("slurm-1.out", cycle(0) + ECC + cycle(1) + "step 1\n", old=False)
    messages = runs.once()
    assert told(messages) == [("1", "failed", "gpu_hardware")]
    assert finished(messages)[0]["details"]["cycle"] == 0
    runs.write("slurm-1.out", CRASH)
    messages = runs.once()
    assert told(messages) == [("1", "failed", "environment")]
    assert messages[-1]["data"]["evidence"][0]["line"] == 9


def test_attempts_that_append_to_a_file_or_overwrite_it_are_each_reported(runs):
    requeued, timed_out = " DUE TO JOB REQUEUE", " DUE TO TIME LIMIT"
    runs.write(
        "slurm-1.out", cancelled(1, requeued) + "again\n" + cancelled(1, timed_out, "09:00:00")
    )
    assert told(runs.once()) == [("1", "requeued", "requeued"), ("1", "timeout", "time_limit")]
    runs.write("slurm-1.out", CRASH, mode="w")
    assert told(runs.once()) == [("1", "failed", "environment")]


@pytest.mark.parametrize("first", ["jobcomp", "output", "both"])
def test_a_job_in_its_output_and_in_jobcomp_is_reported_once(runs, first):
    jobcomp = runs.folder / "jobcomp.log"
    jobcomp.touch()
    messages = []
    for source in ["output", "jobcomp"] if first == "output" else ["jobcomp", "output"]:
        if source == "jobcomp":
            jobcomp.write_bytes(slurm_record(7, exit_code=1))
        else:
            runs.write("slurm-7.out", CRASH)
            runs.write("slurm-7.err", CRASH)
        if first != "both" or source == "output":
            messages += runs.once("--slurm", jobcomp)
    [ending] = finished(messages)
    assert ending["exit_code"] == (None if first == "output" else 1)


def test_a_recorded_job_is_judged_by_its_followed_output_wherever_that_lies(runs):
    (runs.folder / "jobcomp.log").write_bytes(slurm_record(7, exit_code=1, end=int(time.time())))
    runs.write("logs/slurm-7.out", CRASH, old=False)
    assert told(runs.once("--slurm", runs.folder / "jobcomp.log")) == [
        ("7", "failed", "environment")
    ]


def test_a_symlink_or_a_fifo_among_the_logs_gives_nothing(runs):
    runs.write("secret", CRASH)
    (runs.folder / "slurm-1.out").symlink_to(runs.folder / "secret")
    os.mkfifo(runs.folder / "slurm-2.out")
    assert runs.once() == []


@pytest.mark.parametrize(
    ("path", "job_id"),
    [
        ("slurm-4120_3.out", "4120_3"),
        ("llama_7_4104.log", "4104"),
        ("gpt2-4120_3.err", "4120_3"),
        ("train-2026-03-01-512.out", "512"),
        ("run_4104_cycle2.log", "4104"),
        ("4104/stdout.txt", "4104"),
    ],
)
def test_the_job_id_comes_from_the_files_name(path, job_id):
    assert job_id_of(f"/runs/{path}") == job_id


def test_slurm_says_when_a_job_is_over_and_gives_it_the_id_that_jobcomp_does(slurm):
    folder = slurm.workdir()
    (folder / "crash").write_text(CRASH)
    shutil.chown(folder / "crash", USER)

    def submit(script):
        return slurm.run("sbatch", "--parsable", "--wrap", script, user=USER, cwd=folder).strip()

    args = ["run", "--slurm-output", folder / "slurm-*.out", "--restart", "off"]
    with running(*args, env=slurm.env | {"FINISHD_SLURM_OUTPUT_QUIET_S": "0.1"}) as daemon:
        step_failed = submit("srun false; true")
        silent, crashed = submit("sleep 2; exit 3"), submit("cat crash; sleep 4; exit 1")
        wait_until(lambda: len(daemon.messages("verdict")) == 3, 60)
        messages = daemon.messages()
    assert told(messages) == sorted(
        [
            (step_failed, "completed", "unknown"),
            (silent, "failed", "unknown"),
            (crashed, "failed", "environment"),
        ]
    )
    recorded = {
        m["subject"]: m["data"]
        for m in json_lines(finishd("parse", "--cluster", "lab", slurm.log).stdout)
    }
    for ending in finished(messages):
        assert ending | {"details": {}} == recorded[ending["job_id"]] | {"details": {}}

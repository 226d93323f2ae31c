"""Under `--slurm-output`, a file's name, time and contents can mislead only about its own job."""

import os
import shutil
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.acceptance.operations.harness import ANY_PORT, get, logged
from tests.acceptance.restart.harness import CONSENT, ECC, PATIENCE_S, cancel, once, submit
from tests.acceptance.test_job_output import CRASH, Runs, finished, runs, told  # noqa: F401
from tests.support import labs
from tests.support.commands import finishd, json_lines, running
from tests.support.labs import OTHER_USER, USER, wait_until
from tests.support.records import slurm_record

DAY_S = 86400


def cancelled_at(epoch):
    when = f"{datetime.fromtimestamp(epoch, UTC):%Y-%m-%dT%H:%M:%S}"
    return f"slurmstepd: error: *** JOB 4242 ON gpu02 CANCELLED AT {when} ***\n"


def plant(runs, name, text, owner, written_at):  # noqa: F811
    labs.need_root("the files belong to several users")
    runs.write(name, text)
    shutil.chown(runs.folder / name, owner)
    os.utime(runs.folder / name, (written_at,) * 2)


@pytest.mark.parametrize("first", ["output", "jobcomp"])
@pytest.mark.parametrize(
    ("owner", "file_age_s", "record_age_s", "endings"),
    [
        (OTHER_USER, 200 * DAY_S, 600, 2),
        (OTHER_USER, 600, 600, 2),
        (USER, 200 * DAY_S, 600, 2),
        (USER, 600, 200 * DAY_S, 2),
        ("root", 200 * DAY_S, 600, 2),
        ("root", 600, 200 * DAY_S, 2),
        (USER, 600, 600, 1),
    ],
)
def test_a_file_and_a_record_are_one_ending_only_if_owner_and_time_fit(
    runs,  # noqa: F811
    first,
    owner,
    file_age_s,
    record_age_s,
    endings,
):
    now, jobcomp = int(time.time()), runs.folder / "jobcomp.log"
    jobcomp.touch()
    messages = []
    for source in ["output", "jobcomp"] if first == "output" else ["jobcomp", "output"]:
        if source == "jobcomp":
            jobcomp.write_bytes(slurm_record(4242, exit_code=1, user=USER, end=now - record_age_s))
        else:
            plant(runs, "slurm-4242.out", cancelled_at(now - file_age_s), owner, now - file_age_s)
        messages += runs.once("--slurm", jobcomp)
    assert len(finished(messages)) == endings


def test_two_users_files_of_one_name_and_one_first_line_are_two_endings(runs):  # noqa: F811
    for user in (USER, OTHER_USER):
        plant(runs, f"{user}/slurm-7.out", CRASH, user, time.time() - 3600)
    assert sorted(each["user"] for each in finished(runs.once())) == [USER, OTHER_USER]


@pytest.mark.parametrize(("owner", "age_s"), [(OTHER_USER, 0), (USER, 200 * DAY_S)])
def test_a_recorded_job_is_not_judged_by_a_namesakes_output(runs, owner, age_s):  # noqa: F811
    now = int(time.time())
    record = slurm_record(7, exit_code=1, user=USER, end=now, workdir=str(runs.folder / "own"))
    (runs.folder / "jobcomp.log").write_bytes(record)
    folder = "own" if owner == USER else "other"
    plant(runs, f"{folder}/slurm-7.out", f"{CRASH}", owner, now - age_s)
    verdicts = [each["data"] for each in runs.once("--slurm", runs.folder / "jobcomp.log")]
    assert [each["cause"] for each in verdicts if each.get("ending", {}).get("exit_code")] == [
        "unknown"
    ]


@pytest.mark.parametrize("written_at", [300_000_000_000, -100_000_000_000])
def test_a_file_with_a_time_that_cannot_be_is_reported_and_costs_no_ending(written_at):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        Path(name).chmod(0o755)
        shm = Runs(Path(name))
        shm.write("slurm-1.out", cancelled_at(0).replace("1970", "9999"))
        os.utime(shm.folder / "slurm-1.out", (written_at,) * 2)
        shm.write("slurm-2.out", CRASH)
        done = finishd(*shm.args, "--once", env=shm.env, timeout_s=30)
    assert told(json_lines(done.stdout)) == [
        ("1", "cancelled", "cancelled"),
        ("2", "failed", "environment"),
    ]
    assert "slurm-1.out" in done.stderr


def test_a_rule_that_never_ends_on_one_file_costs_only_that_file(runs, tmp_path):  # noqa: F811
    (tmp_path / "site.toml").write_text(
        "[[rule]]\nid = 'site.scratch'\ncause = 'filesystem'\n"
        "pattern = 'scratch error: (\\w+ ?)+ is offline'\n"
    )
    near_miss = f"scratch error: {'x' * 100}! scratch error: x is offline\n"
    plant(runs, "slurm-1.out", near_miss, OTHER_USER, time.time() - 3600)
    plant(runs, "slurm-2.out", CRASH, USER, time.time() - 3600)
    limits = {"FINISHD_TRIAGE_RULES_DIR": str(tmp_path), "FINISHD_TRIAGE_READ_TIMEOUT_S": "3"}
    with running(*runs.args, env=runs.env | ANY_PORT | limits) as daemon:
        wait_until(lambda: daemon.messages("verdict"), 60)
        assert told(daemon.messages()) == [("2", "failed", "environment")]
        assert logged(daemon, "output_unreadable")["file"].endswith("slurm-1.out")
        assert get(daemon, "/healthz")[0] == 200
        assert daemon.stop() == 0


def test_a_job_id_that_is_only_a_guess_is_said_to_be(runs):  # noqa: F811
    runs.write("slurm-train-512.out", CRASH)
    runs.write("slurm-9.out", CRASH)
    done = finishd(*runs.args, "--once", env=runs.env)
    [warning] = [each for each in json_lines(done.stderr) if each["event"] == "output_not_placed"]
    assert warning["files"] == [str(runs.folder / "slurm-train-512.out")]
    guessed = {
        each["job_id"]: each["details"]["job_id_guessed"]
        for each in finished(json_lines(done.stdout))
    }
    assert guessed == {"512": True, "9": False}


def test_slurm_is_asked_whose_file_it_is(slurm):
    root = slurm.workdir()
    names = ["%j_0_log.err", "%x-%j.out", "train.out"]
    args = ["run", "--slurm-output", root / "**/*.*", "--restart", "enforce"]

    def submit_with(name, script, *options):
        folder = root / str(len(jobs))
        slurm.run("mkdir", folder, user=USER)
        return submit(slurm, script, "-J", "run20260301999", "-o", folder / name, *options)

    jobs = []
    try:
        with running(*args, env=slurm.env) as daemon:
            for name in names:
                jobs.append(submit_with(name, once(ECC), CONSENT))
            jobs.append(clean := submit_with("clean.out", "srun true; echo done"))
            wait_until(lambda: len(daemon.messages("finished")) == 7, PATIENCE_S)
            decisions = [each["data"] for each in daemon.messages("decision")]
            endings = finished(daemon.messages())
    finally:
        cancel(slurm, jobs)
    assert sorted((each["job_id"], each["decision"]) for each in decisions) == sorted(
        (job.id, "restarted") for job in jobs[:3]
    )
    [ending] = [each for each in endings if each["job_id"] == clean.id]
    assert (ending["state"], ending["details"]["step_failed"]) == ("completed", False)


def test_jobs_that_share_a_file_are_each_reported(slurm):
    root = slurm.workdir()
    args = ["run", "--slurm-output", root / "train.out", "--restart", "off"]
    with running(*args, env=slurm.env) as daemon:
        chain = ["-J", root.name, "-d", "singleton", "-o", root / "train.out"]
        jobs = [submit(slurm, f"echo {code}; exit {code}", *chain) for code in (3, 4, 0)]
        wait_until(lambda: len(daemon.messages("finished")) == 3, PATIENCE_S)
        endings = finished(daemon.messages())
    assert {each["job_id"]: each["exit_code"] for each in endings} == {
        job.id: code for job, code in zip(jobs, (3, 4, 0), strict=True)
    }


def test_quick_tasks_that_overwrite_one_file_end_once_each(slurm):
    root = slurm.workdir()
    args = ["run", "--slurm-output", root / "train.out", "--restart", "off"]
    with running(*args, env=slurm.env) as daemon:
        array = submit(slurm, "echo $SLURM_ARRAY_TASK_ID", "-a", "0-5%1", "-o", root / "train.out")
        tasks = [f"{array.id}_{task}" for task in range(6)]

        def endings():
            return sorted((each["job_id"], each["state"]) for each in finished(daemon.messages()))

        wait_until(lambda: {job_id for job_id, _ in endings()} >= set(tasks), PATIENCE_S)
        assert endings() == [(task, "completed") for task in tasks]

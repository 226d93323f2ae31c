"""`finishd why`, as an ordinary user with no daemon or config, on the real schedulers."""

import time

import pytest

from tests.acceptance.restart import test_condor as on_condor
from tests.acceptance.restart.harness import (
    BUG,
    CONSENT,
    ECC,
    GATE,
    Site,
    cancel,
    once,
    submit,
    wait_for,
)
from tests.support import labs
from tests.support.commands import finishd, json_lines, running
from tests.support.endings import ending
from tests.support.fake_lsf import FakeLsf
from tests.support.records import lsf_record

OOM = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB'; exit 1"
STEPS = 'for i in 1 2 3 4 5 6 7 8; do echo "step $i/100 loss 0.5"; done'


def why(cluster, *args, status=0, **settings):
    name = "slurm" if isinstance(cluster, labs.Slurm) else "condor"
    done = finishd("why", "--scheduler", name, *args, env=cluster.env | settings, status=status)
    return done.stderr if status else done.stdout


def answers(cluster, *args, **settings):
    return json_lines(why(cluster, *args, "--json", **settings))


def test_it_reads_the_output_and_error_files_that_a_job_named(slurm, researcher):
    script = f"umask 077; {STEPS}; echo password=hunter2hunter2; {BUG}"
    job = submit(slurm, script, "-o", "run-%x-%j.txt", "-e", "errors.txt", "-J", "a\x1b[2Jb")
    job.wait_for("FAILED")
    (answer,) = answers(slurm, job.id)
    assert (answer["job_id"], answer["ending"]["state"]) == (job.id, "failed")
    verdict = answer["verdict"]
    assert (verdict["cause"], verdict["progress"]["last_iteration"]) == ("user_code", 8)
    assert verdict["evidence"][0]["file"] == str(job.folder / "errors.txt")
    said = why(slurm, job.id)
    assert "KeyError: 'learning_rate'" in said
    assert "What to do" in said
    assert "\x1b" not in said
    assert len(said.splitlines()) < 15
    assert answers(slurm)[0]["job_id"] == job.id


def test_an_array_is_grouped_by_cause(slurm, researcher):
    script = f"case $SLURM_ARRAY_TASK_ID in 1|2|3|5) {OOM};; 4) {BUG};; 7) {GATE};; esac"
    job = submit(slurm, script, "--array=1-7")
    try:
        labs.wait_until(lambda: sorted(job.show("%t").split()) == ["CD", *"FFFFF", "R"], 90)
        said = why(slurm, job.id)
        assert "has 7 tasks: 5 failed, 1 completed, 1 running" in said
        assert f"Out of GPU memory: 4 tasks, {job.id}_[1-3,5]" in said
        assert f"Error in the program: 1 task, {job.id}_4" in said
        causes = [each["verdict"] and each["verdict"]["cause"] for each in answers(slurm, job.id)]
        assert causes == [*["gpu_oom"] * 3, "user_code", "gpu_oom", "completed", None]
        assert "no task or component 9" in why(slurm, f"{job.id}_9", status=1)
    finally:
        cancel(slurm, [job])


def test_it_says_how_a_running_or_waiting_job_is_doing(slurm, researcher):
    jobs = runs, waits = [
        submit(slurm, f"{STEPS}; {GATE}", "--comment=finishd:stall=2s"),
        submit(slurm, "true", "--begin=now+1hour", "--array=1-20"),
    ]
    try:
        runs.wait_for_runs(1)
        (answer,) = labs.wait_until(lambda: [it for it in answers(slurm, runs.id) if it["step"]])
        assert (answer["status"], answer["step"], answer["ending"]) == ("progressing", 8, None)
        time.sleep(2)
        assert "Stalled: No progress" in why(slurm, runs.id, FINISHD_WATCH_MIN_SILENCE_S="1")
        (answer,) = answers(slurm, waits.id)
        assert (answer["status"], answer["count"]) == ("pending", 20)
        assert "BeginTime" in answer["waits_for"]
    finally:
        cancel(slurm, jobs)


def test_a_script_that_swallowed_an_error_is_told_of_it(slurm, researcher):
    job = submit(slurm, f"{BUG}; true")
    job.wait_for("COMPLETED")
    assert "exited with 0, but its log ends in an error" in why(slurm, job.id)


def test_somebody_elses_private_log_stays_closed(slurm, researcher):
    job = submit(slurm, f"chmod 600 slurm-*; {BUG}", user=labs.OTHER_USER)
    job.wait_for("FAILED")
    said = why(slurm, job.id)
    assert f"of {labs.OTHER_USER} failed" in said
    assert "KeyError" not in said
    assert "its log is closed to you" in said
    assert "Slurm has no job 4000000" in why(slurm, "4000000", status=1)
    assert "is no job id" in why(slurm, "1;id", status=1)


@pytest.fixture(scope="module")
def own_slurm():
    with labs.slurm_cluster(db=True, extra="MinJobAge=2\nPrivateData=jobs") as cluster:
        yield cluster


def test_a_purged_job_is_found_in_the_accounting(own_slurm, researcher):
    slurm = own_slurm
    named, plain = submit(slurm, BUG, "-o", "odd-%j.txt"), submit(slurm, OOM, "--array=1-2")
    labs.wait_until(lambda: not slurm.run("squeue", "-h", "-t", "all"), 150, "the purge")
    assert [each["verdict"]["cause"] for each in answers(slurm, plain.id)] == ["gpu_oom"] * 2
    assert answers(slurm)[0]["ending"]["state"] == "failed"
    (answer,) = answers(slurm, named.id)
    assert answer["ending"]["exit_code"] == 1
    if slurm.version >= "24.05":
        assert answer["verdict"]["cause"] == "user_code"
    else:
        assert "finishd analyze" in answer["verdict"]["advice"]
    without_sacct = researcher / "bin"
    without_sacct.mkdir()
    for name in ("squeue", "scontrol"):
        (without_sacct / name).symlink_to(slurm.which(name))
    said = why(slurm, named.id, status=1, FINISHD_SLURM_BIN_DIR=str(without_sacct))
    assert f"Slurm has forgotten job {named.id}" in said
    hidden = submit(slurm, GATE, user=labs.OTHER_USER)
    try:
        assert "somebody else's" in why(slurm, hidden.id, status=1)
    finally:
        cancel(slurm, [hidden])


def test_the_note_on_a_job_tells_its_owner_why_it_ran_twice(slurm, tmp_path, request):
    site = Site(tmp_path, slurm, leave_note=True)
    jobs = job, quiet = [
        submit(slurm, once(then=GATE), f"--comment=mine {CONSENT.partition('=')[2]}"),
        submit(slurm, once(then=GATE), f"{CONSENT},finishd:quiet"),
    ]
    try:
        with running("run", "--config", site.config, env=site.env) as daemon:
            for each in (quiet, job):
                each.wait_for("FAILED")
                site.append(each.records())
                assert wait_for(daemon, "decision", each.id)[0]["decision"] == "restarted"
            labs.wait_until(lambda: "{finishd" in job.show("%k"), what="the note")
        assert job.show("%k").startswith("mine finishd:restart {finishd restarted it, away from")
        assert "{finishd" not in quiet.show("%k")
        with_the_store = json_lines(site.command("why", job.id, "--json").stdout)[0]
        assert with_the_store["earlier"][0]["verdict"]["cause"] == "gpu_hardware"
        request.getfixturevalue("researcher")
        said = why(slurm, job.id)
        assert "finishd restarted it, away from gpu0" in said
        assert "Cause: GPU fault" in said
    finally:
        cancel(slurm, jobs)


def test_it_is_right_on_htcondor(condor, researcher):
    def status(job):
        return on_condor.in_queue(condor, job, "JobStatus")

    held = on_condor.submit(
        condor, "true", "transfer_input_files = no-such-file", "should_transfer_files = YES"
    )
    runs = on_condor.submit(condor, f"{STEPS}; sleep 600", "should_transfer_files = NO")
    files = "output = out.$(Process)\nerror = err.$(Process)\narguments = job.sh $(Process)"
    script = f"case $1 in 0|1) {OOM};; 2) {ECC}; kill -9 $$;; esac"
    many = on_condor.submit(condor, script, files, "queue 3")
    cluster = many.id.partition(".")[0]
    try:
        labs.wait_until(lambda: not condor.run("condor_q", cluster, "-af", "ProcId"), 120)
        labs.wait_until(lambda: status(held) == "5" and runs.runs(), 120)
        labs.wait_until(lambda: len(answers(condor, cluster)) == 4)
        said = why(condor, cluster)
        assert "has 4 tasks: 3 failed, 1 completed" in said
        assert f"Out of GPU memory: 2 tasks, {cluster}.[0-1]" in said
        (killed,) = answers(condor, f"{cluster}.2")
        assert (killed["ending"]["signal"], killed["verdict"]["cause"]) == (9, "gpu_hardware")
        (answer,) = answers(condor, held.id)
        assert (answer["ending"]["state"], answer["verdict"]["cause"]) == ("held", "data")
        assert answers(condor, runs.id)[0]["step"] == 8
        assert answers(condor)[0]["ending"]["state"] in ("failed", "held")
        assert "has no job 999999" in why(condor, "999999", status=1)
        assert f"no job {cluster}.9 in it" in why(condor, f"{cluster}.9", status=1)
    finally:
        condor.run("condor_rm", held.id, runs.id, check=False)


def test_on_lsf_it_asks_bjobs_and_then_reads_lsb_acct(tmp_path):
    lsf = FakeLsf(tmp_path / "lsf")
    with labs.open_folder() as folder:
        for name in ("7.out", "8.out"):
            (folder / name).write_text("ModuleNotFoundError: No module named 'torch'\n")
        files = {"EXEC_CWD": str(folder), "OUTPUT_FILE": "%J.out", "EXIT_CODE": "1"}
        lsf.know([ending(7, "lsf", user="alice")], **files)
        lsf.know([ending(9, "lsf", user="alice")], EXIT_REASON="TERM_MEMLIMIT: job killed")
        forged = lsf_record(6, name=lsf_record(5, exit_code=1).decode().strip())
        record = lsf_record(8, exit_code=1, cwd=folder, end=int(time.time()))
        (folder / "lsb.acct").write_bytes(record + forged)
        env = {"FINISHD_LSF_BIN_DIR": str(lsf.folder), "FINISHD_LSF": str(folder / "lsb.acct")}
        env["FINISHD_TIMEZONE"] = "UTC"

        def ask(job, status=0):
            return finishd("why", "--scheduler=lsf", "--json", job, env=env, status=status)

        causes = [json_lines(ask(job).stdout)[0]["verdict"]["cause"] for job in (7, 8, 9)]
        assert causes == ["environment", "environment", "host_oom"]
        assert "bhist" in ask(5, status=1).stderr


def test_without_a_scheduler_it_points_to_analyze(tmp_path):
    env = {f"FINISHD_{name}_BIN_DIR": str(tmp_path) for name in ("SLURM", "LSF", "CONDOR")}
    (tmp_path / "slurm-7.out").touch()
    for args in ((), ("7",), ("slurm-7.out",)):
        assert "finishd analyze" in finishd("why", *args, env=env, cwd=tmp_path, status=1).stderr

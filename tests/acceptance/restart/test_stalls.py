"""Running jobs that hang on a real Slurm and a real HTCondor are found from their output alone."""

import json
import shutil

import pytest

from tests.acceptance.restart.harness import ECC, GATE, PATIENCE_S, about, cancel, submit, wait_for
from tests.support import dumps, labs
from tests.support.commands import finishd, json_lines, running
from tests.support.joblogs import WATCHDOG

STEPS = 'for i in $(seq 1 12); do echo "step $i/500 loss 2.$i"; sleep 0.3; done'
ENDLESS = 'i=0; until [ -e go ]; do i=$((i+1)); echo "step $i loss 2.1"; sleep 0.3; done'
HEARTBEATS = 'until [ -e go ]; do echo "$(date) heartbeat: rank 0 is alive"; sleep 0.5; done'


def first(script):
    return f'if [ -z "$SLURM_RESTART_COUNT" ]; then {script}; fi'


def standings(config, env):
    listed = json_lines(finishd("running", "--json", "--config", config, env=env).stdout)
    return {each["job_id"]: each for each in listed}


def test_stalled_jobs_are_reported_and_rerun_only_with_consent_and_the_others_are_untouched(
    slurm, tmp_path
):
    config = tmp_path / "finishd.toml"
    config.write_text(
        f'state_dir = "{tmp_path}/state"\n[slurm]\nlogs = ["{slurm.log}"]\n'
        '[restart]\nmode = "enforce"\n[watch]\ninterval_s = 1\nmin_silence_s = 6\n'
    )

    def job(script, words):
        return submit(slurm, script, "--mem=10M", f"--comment={words}")

    with running("run", "--watch", "--config", config, env=slurm.env) as daemon:
        stuck = job(first(f"{STEPS}; {GATE}"), "finishd:restart finishd:stall=auto")
        beating = job(first(f"{STEPS}; {HEARTBEATS}"), "finishd:restart,finishd:stall=8s")
        broken = job(first(f"{STEPS}; {ECC}; {GATE}"), "finishd:restart finishd:stall=8s")
        stuck_unasked = job(f"{STEPS}; {GATE}; {STEPS}", "finishd:restart")
        beating_unasked = job(f"{STEPS}; {HEARTBEATS}", "finishd:stall=8s")
        healthy = job(ENDLESS, "finishd:restart finishd:stall=auto")
        quiet = job(f"echo solving; {GATE}", "finishd:restart finishd:stall=auto")
        pausing = job(f"{STEPS}; sleep 12; {ENDLESS}", "finishd:restart finishd:stall=2m")
        suspended = job(ENDLESS, "finishd:restart finishd:stall=8s")
        rerun, unasked = [stuck, beating, broken], [stuck_unasked, beating_unasked]
        untouched = [healthy, quiet, pausing, suspended]
        try:
            suspended.wait_for_runs(1)
            slurm.run("scontrol", "suspend", suspended.id)

            for each in (*rerun, *unasked):
                (stall,) = wait_for(daemon, "stalled", each.id)
                assert (stall["step"], stall["total_steps"]) == (12, 500)
                if each is broken:
                    assert (stall["status"], stall["cause"]) == ("failed", "gpu_hardware")
                else:
                    assert (stall["status"], stall["cause"]) == ("stalled", "hang")
                    assert stall["evidence"][0] == {
                        "file": f"{each.folder}/slurm-{each.id}.out",
                        "line": 12,
                        "text": "step 12/500 loss 2.12",
                    }
            for each in rerun:
                (verdict,) = wait_for(daemon, "verdict", each.id)
                assert verdict["cause"] == ("gpu_hardware" if each is broken else "hang")
                (decision,) = wait_for(daemon, "decision", each.id)
                assert (decision["decision"], decision["code"]) == ("restarted", "stalled")
                each.wait_for_runs(2)

            now = standings(config, slurm.env)
            assert now[healthy.id]["status"] == now[pausing.id]["status"] == "progressing"
            assert now[healthy.id]["cluster"] == verdict["cluster"]
            assert now[quiet.id]["status"] == "starting"
            assert now[suspended.id]["reason"] == "It is suspended."
            assert now[stuck_unasked.id]["stop"] is None
            assert now[beating_unasked.id]["stop"]["step"] == "declined"
            table = finishd("running", "--config", config).stdout
            assert f"Job {stuck_unasked.id}: No progress for" in table
            story = finishd("explain", stuck_unasked.id, "--config", config).stdout
            assert "No progress for" in story
            assert "It is only reported." in story
            story = finishd("explain", beating_unasked.id, "--config", config).stdout
            assert "It is left running." in story
            status = json.loads(finishd("status", "--json", "--config", config, status=None).stdout)
            assert "2 running jobs make no progress; see `finishd running`" in status["warnings"]

            slurm.run("scontrol", "resume", suspended.id)
            stuck_unasked.let_go()
            (recovery,) = wait_for(daemon, "recovered", stuck_unasked.id)
            assert [recovery["stall_id"]] == [
                each["stall_id"] for each in about(daemon.messages("stalled"), stuck_unasked.id)
            ]
            labs.wait_until(
                lambda: standings(config, slurm.env)[suspended.id]["status"] == "progressing",
                PATIENCE_S,
            )
            assert [each.restarts() for each in (*unasked, *untouched)] == [[0]] * 6
            assert [each.restarts() for each in rerun] == [[1]] * 3
            assert not [it for it in untouched if about(daemon.messages("stalled"), it.id)]
        finally:
            cancel(slurm, [*rerun, *unasked, *untouched])


@pytest.mark.parametrize(
    ("fault", "cause", "decision"),
    [({"late": 2}, "hang", "restarted"), ({"odd": 2}, "user_code", "declined")],
)
def test_the_dumps_of_a_job_that_timed_out_name_its_rank(slurm, tmp_path, fault, cause, decision):
    flags = "--slurm", slurm.log, "--state-dir", tmp_path, "--restart", "enforce"
    with running("run", *flags, env=slurm.env) as daemon:
        script = f'echo "TORCH_FR_DUMP_TEMP_FILE=$PWD/trace_"; {GATE}; echo "{WATCHDOG}"; exit 1'
        job = submit(slurm, first(script), "--comment=finishd:restart")
        try:
            job.wait_for_runs(1)
            for file in dumps.write_run(job.folder / "trace_", **fault):
                shutil.chown(file, labs.USER)
            job.let_go()
            (verdict,) = wait_for(daemon, "verdict", job.id)
            assert (verdict["cause"], verdict["collectives"]["ranks"]) == (cause, [2])
            assert verdict["suspect_nodes"] == verdict["ending"]["nodes"] * (cause == "hang")
            assert wait_for(daemon, "decision", job.id)[0]["decision"] == decision
        finally:
            cancel(slurm, [job])


def test_a_stall_is_seen_on_htcondor_where_the_output_is_streamed(condor, tmp_path):
    folder = condor.workdir()
    (folder / "job.sh").write_text(f"#!/bin/sh\n{STEPS}\nsleep 300\n")
    (folder / "job.sh").chmod(0o755)

    def job(name, *lines):
        common = "executable = job.sh", f"output = {name}.out", "should_transfer_files = YES"
        text = "\n".join([*common, "request_memory = 10", *lines, "queue\n"])
        said = condor.run("condor_submit", "-terse", stdin=text, user=labs.USER, cwd=folder)
        return said.split()[0]

    config = tmp_path / "finishd.toml"
    config.write_text(
        f'state_dir = "{tmp_path}/state"\n[condor]\nlogs = ["{condor.log}"]\n'
        '[restart]\nmode = "enforce"\n[watch]\nenabled = true\ninterval_s = 1\nmin_silence_s = 6\n'
    )
    consent = "+FinishdRestart = true", '+FinishdStall = "8s"'
    with running("run", "--config", config, env=condor.env) as daemon:
        kept_back, streamed = job("kept", *consent), job("seen", "stream_output = true", *consent)
        try:
            stall = wait_for(daemon, "stalled", streamed)[0]
            assert (stall["cause"], stall["step"], len(stall["nodes"])) == ("hang", 12, 1)
            assert wait_for(daemon, "verdict", streamed)[0]["cause"] == "hang"
            assert standings(config, condor.env)[kept_back]["status"] == "unknown"
            assert not about(daemon.messages(), kept_back)
        finally:
            condor.run("condor_rm", kept_back, streamed, check=False)

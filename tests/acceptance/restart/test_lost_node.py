"""A node that Slurm loses is named at once, although neither jobcomp nor the job's output has it."""

from tests.acceptance.restart.harness import GATE, cancel, submit, wait_for
from tests.support.commands import finishd, running


def test_the_verdict_of_a_node_failure_names_the_node(slurm, tmp_path):
    slurm.need("23.02", "sacct's FailedNode")
    job = submit(slurm, GATE, "-w", "gpu[02-03]", "--no-requeue")
    slurm.log.touch()
    finishd("skip-backlog", slurm.log, "--state-dir", tmp_path)
    try:
        with running("run", "--slurm", slurm.log, "--state-dir", tmp_path, env=slurm.env) as daemon:
            wait_for(daemon, "verdict", submit(slurm, "false").id)
            job.wait_for_runs(1)
            slurm.run("scontrol", "update", "NodeName=gpu03", "State=DOWN", "Reason=test")
            (verdict,) = wait_for(daemon, "verdict", job.id)
    finally:
        slurm.run("scontrol", "update", "NodeName=gpu03", "State=RESUME", check=False)
        cancel(slurm, [job])
    assert (verdict["cause"], verdict["suspect_nodes"]) == ("node_failure", ["gpu03"])
    assert verdict["ending"]["signal"] is None

"""Rank, nodes, fingerprint, progress, evidence and the excerpt for a model."""

import msgspec
import pytest

from finishd.triage.logs import Analysis
from tests.support.joblogs import (
    BUG,
    ECC,
    INFINIBAND,
    OOM,
    WATCHDOG,
    analysis_of,
    cancel,
    iterations,
    saved,
    text,
    torchrun_failed,
    traceback,
    verdict_of,
)

XID = "NVRM: Xid (PCI:0000:3b:00): 79, pid=4, GPU has fallen off the bus."
STEP = cancel("STEP 41.0")


def exited(node, tasks, how="Exited with exit code 1"):
    return f"srun: error: {node}: task{'s' * ('-' in str(tasks))} {tasks}: {how}"


@pytest.mark.parametrize(
    ("rank", "nodes", "log"),
    [
        (19, ["gpu03"], [traceback(ECC, "19: "), exited("gpu02", "8-15"), exited("gpu03", "16-23"), STEP]),
        (19, ["gpu03"], [traceback(ECC, "[rank19]: "), exited("gpu03", 19), STEP]),
        (19, ["gpu03"], [traceback(ECC), exited("gpu03", 19), exited("gpu01", "0-7", "Terminated")]),
        (19, ["gpu03"], [traceback(ECC), torchrun_failed("gpu03", 19)]),
        (19, ["gpu03"], [traceback(ECC, "[rank19]: "), torchrun_failed("gpu01", 2), torchrun_failed("gpu03", 19)]),
        (19, ["gpu03"], [traceback(ECC, "2: [rank19]: "), torchrun_failed("gpu01", 2, prefix="0: "), exited("gpu01", 0), exited("gpu03", 2)]),
        (2, [], [traceback(ECC, "[rank2]: "), torchrun_failed("gpu03", 19), exited("gpu03", 2)]),
        (None, [], [traceback(ECC), torchrun_failed("gpu01", 2), torchrun_failed("gpu03", 19)]),
        (None, [], [traceback(ECC), STEP]),
        (None, [], [traceback(ECC), WATCHDOG, torchrun_failed("gpu01", 1, -6)]),
        (None, ["gpu07"], [INFINIBAND, torchrun_failed("gpu07", 9)]),
        (5, ["gpu03"], [traceback(ECC), "mpirun noticed that process rank 5 with PID 7 on node gpu03 exited on signal 6 (Aborted)."]),
        (None, ["gpu07"], [INFINIBAND, WATCHDOG]),
        (None, [], [[INFINIBAND.replace("gpu07", f"gpu0{n}") for n in range(5)]]),
        (None, ["gpu09"], [f"Jan 16 07:32:39 gpu09 kernel: [4.2] {XID}", WATCHDOG, STEP]),
        (None, ["gpu09"], [f"gpu09: {XID}"]),
        (None, [], [WATCHDOG, torchrun_failed("gpu01", 1, -6), exited("gpu01", 0), STEP]),
        (None, [], [cancel(why="DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS")]),
        (None, ["gpu03", "gpu04"], ["srun: error: Node failure on gpu[03-04]", cancel(why="DUE TO NODE FAILURE")]),
        (None, ["n2"], ["ORTE has lost communication with a remote daemon.", "  HNP daemon   : [[1,0],0] on node n1", "  Remote daemon: [[1,0],1] on node n2"]),
        (3, [], [traceback(BUG, "3: "), exited("gpu02", 3)]),
    ],
)  # fmt: skip
def test_only_the_guilty_rank_and_node_are_named(rank, nodes, log):
    verdict = verdict_of(*log)
    assert (verdict.rank, list(verdict.suspect_nodes)) == (rank, nodes)


def test_a_suspect_is_one_of_the_attempts_nodes_by_the_schedulers_name():
    log = [traceback(ECC), torchrun_failed("gpu03.example.org", 19)]
    assert verdict_of(*log, nodes=("gpu02", "gpu03")).suspect_nodes == ("gpu03",)
    assert verdict_of(*log, nodes=("gpu01", "gpu02")).suspect_nodes == ()


def test_a_fingerprint_ignores_rank_node_and_day_but_not_the_fault():
    def fingerprint(exception, prefix=""):
        return verdict_of(traceback(exception, prefix)).fingerprint

    for exception in (BUG, ECC, OOM):
        assert fingerprint(exception, "3: [rank3]: ") == fingerprint(
            exception, "2026-02-03T04:05:06Z [gpu-a:1]:"
        )
    assert fingerprint(OOM) == fingerprint(OOM.replace("2.00 GiB", "512.00 MiB"))
    assert len({fingerprint(each) for each in (BUG, "KeyError: 'mask'", ECC, OOM)}) == 4


def test_progress_is_that_of_the_last_iterations_and_checkpoint():
    warm_up = iterations(1, 1)[0].replace("1000.0", "9000.0")
    verdict = verdict_of(warm_up, iterations(2, 20), saved(20), iterations(21, 25), traceback(ECC))
    assert msgspec.structs.astuple(verdict.progress)[:4] == (25, 20, 1000.0, 400.0)
    assert verdict.resumable is True


@pytest.mark.parametrize(
    "line",
    [
        "Step 120/5000 | lr 1e-4",
        "step: 120 loss: 2.31",
        "Epoch 3:  34%|###   | 120/2400 [17:42<34:41,  1.31s/it]",
        "Epoch: [3][ 120/2400] Time 0.2",
        "[INFO] iter=120, loss=0.5",
    ],
)
def test_other_trainers_show_their_last_step(line):
    verdict = verdict_of(line, traceback(ECC))
    assert (verdict.progress.last_iteration, verdict.resumable) == (120, None)


def test_starting_a_save_is_no_checkpoint():
    verdict = verdict_of(
        iterations(1, 5), "saving checkpoint at iteration 5 to /ckpt", traceback(ECC)
    )
    assert (verdict.progress.last_checkpoint, verdict.resumable) == (None, False)


def test_evidence_starts_with_the_root_cause_and_hides_secrets():
    token = "hf_" + "aB3" * 12
    verdict = verdict_of(WATCHDOG, traceback(f"{BUG} with token {token}"), STEP)
    assert [each.line for each in verdict.evidence] == [5, 1, 6]
    assert verdict.evidence[0].text == f"{BUG} with token [masked]"


def test_only_an_unexplained_failure_has_an_excerpt():
    failure = text(iterations(1, 500), "frobnicator: cannot align, password=hunter2x")
    analysis = analysis_of(failure)
    assert analysis.excerpt[-1].line == 501
    assert "hunter2x" not in analysis.excerpt[-1].text
    assert analysis.fingerprint != analysis_of(text("gizmo: cannot spin")).fingerprint
    assert msgspec.json.decode(msgspec.json.encode(analysis), type=Analysis) == analysis
    assert analysis_of(text(traceback(BUG))).excerpt == ()
    assert analysis_of(text(iterations(1, 5))).excerpt == ()
    assert len(analysis_of(text(["odd"] * 5000), failed=True).excerpt) <= 80

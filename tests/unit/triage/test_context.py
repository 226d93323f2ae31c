"""What a line means depends on the allocation, and on which program ran."""

import pytest

from finishd.model.ending import Scheduler
from finishd.model.live import LiveJob, Phase
from finishd.schedulers import fact_of
from finishd.triage.combine import Reading, combine
from tests.support.joblogs import analysis_of, text, traceback
from tests.support.verdicts import ending

NO_GPU = "RuntimeError: No CUDA GPUs are available"
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver"
CPU_BUILD = "AssertionError: Torch not compiled with CUDA enabled"


def with_record(*log, gpus, nodes=("gpu01",), live=None):
    record = ending(scheduler=Scheduler.SLURM, nodes=nodes, gpus=gpus)
    cycle = analysis_of(text(*log), nodes=nodes, failed=True).cycles[-1]
    reading = Reading(verdict=cycle.verdict, without_gpu=cycle.without_gpu)
    return combine(record, fact_of(record, live), reading)


@pytest.mark.parametrize("log", [traceback(NO_GPU), NO_DRIVER])
def test_a_granted_gpu_that_is_missing_is_the_nodes_fault(log):
    verdict = with_record(log, gpus=1)
    assert (verdict.action, verdict.cause) == ("restart", "gpu_hardware")
    assert verdict.suspect_nodes == ("gpu01",)
    assert "Request" not in verdict.advice


@pytest.mark.parametrize(
    ("gres", "cause"),
    [
        *((each, "gpu_hardware") for each in ("gres:gpu", "gres/gpu:a100:2", "gres/gpu=10")),
        *((each, "environment") for each in ("", "gres:gpu:0", "gres/gpu:a100:0", "gres/gpumem:4")),
    ],
)
def test_where_the_record_counts_no_gpus_the_jobs_request_tells(gres, cause):
    live = LiveJob(job_id="1", user="ann", phase=Phase.ENDED, details={"gres": gres})
    assert with_record(traceback(NO_GPU), gpus=None, live=live).cause == cause


def test_of_several_nodes_only_the_one_without_its_gpu_is_a_suspect():
    log = traceback(NO_GPU, "1: "), "srun: error: gpu02: task 1: Exited with exit code 1"
    assert with_record(*log, gpus=2, nodes=("gpu01", "gpu02")).suspect_nodes == ("gpu02",)


@pytest.mark.parametrize(("line", "gpus"), [(NO_GPU, None), (NO_GPU, 0), (CPU_BUILD, 1)])
def test_no_node_is_blamed_for_a_gpu_that_was_not_granted_or_cannot_be_used(line, gpus):
    verdict = with_record(traceback(line), gpus=gpus)
    assert (verdict.cause, verdict.suspect_nodes) == ("environment", ())
    assert ("Request a GPU" in verdict.advice) == (not gpus)


@pytest.mark.parametrize(
    ("foreign", "log"),
    [
        ("Fortran", ["Error allocating 4000 bytes of device memory (out of memory)."]),
        ("TPU", traceback("RuntimeError: Unable to initialize backend 'cuda': no visible GPU")),
        (
            "Python",
            ["org.example.StageException: no way on", "\tat org.example.Main.run(Main.java:4)"],
        ),
        ("Java", traceback("org.example.StageError: no way on")),
    ],
)
def test_a_verdict_names_no_program_that_did_not_run(foreign, log):
    verdict = analysis_of(text(log)).verdict
    assert verdict.rule
    assert foreign.lower() not in f"{verdict.rule} {verdict.summary} {verdict.advice}".lower()

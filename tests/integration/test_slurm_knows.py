"""What a real Slurm knows of a job's files, its failed node and its status is asked, not guessed."""

import pytest
from msgspec.structs import replace

from finishd.config.settings import Config
from finishd.model.message import FinishedMessage
from finishd.schedulers import fact_of
from finishd.schedulers.offline import read_endings
from finishd.schedulers.slurm.control import SlurmControl
from finishd.schedulers.slurm.settings import SlurmConfig
from finishd.stages.ingest.sacct import SacctSource
from finishd.store import messages
from finishd.store.database import Store
from finishd.triage.combine import Reading, combine
from tests.acceptance.restart.harness import GATE, cancel, submit
from tests.support import labs

CONFIG = Config(slurm=SlurmConfig(sacct=True, sacct_backfill_days=0.001, commands_per_s=100))
SHRINK = "sleep 2; scontrol update JobId=$SLURM_JOB_ID NumNodes=1; rm slurm_job_*; sleep 1; exit 1"


@pytest.fixture(scope="module")
def jobs(slurm):
    lost = submit(slurm, GATE, "-w", "gpu[02-03]", "--no-requeue")
    lost.wait_for_runs(1)
    slurm.run("scontrol", "update", "NodeName=gpu03", "State=DOWN", "Reason=test")
    try:
        lost.wait_for("NODE_FAIL")
    finally:
        # The node may have come back by itself.
        slurm.run("scontrol", "update", "NodeName=gpu03", "State=RESUME", check=False)
    jobs = {
        "clean": submit(slurm, "true"),
        "step_failed": submit(slurm, "srun false; true"),
        "patterns": submit(slurm, "exit 1", "-o", "o-%j-%2r-%S-%b-%s", "-e", "e-%N"),
        "task": submit(slurm, "exit 137", "--array=13", "-o", "%A-%3a-%b"),
        "het": submit(slurm, "exit 1", "-o", "h-%j", "-n1", ":", "-n1"),
        # Slurm takes the partition of the higher tier, wherever it stands in the list.
        "partitions": submit(slurm, "true", "-p", "batch,urgent"),
        "resized": submit(slurm, SHRINK, "-w", "gpu[01-02]"),
        "requeued": submit(slurm, GATE, "-o", "q-%r-%N"),
    }
    try:
        jobs["requeued"].wait_for_runs(1)
        slurm.run("scontrol", "requeuehold", jobs["requeued"].id)
        for job in jobs.values():
            labs.wait_until(lambda j=job: set(j.show("%t").split()) <= {"CD", "F", "PD", "RH"})
            labs.wait_until(job.records, 60)
        for name in ("patterns", "task", "het", "resized"):
            jobs[name].wait_for("FAILED")
        yield jobs | {"lost": lost}
    finally:
        cancel(slurm, jobs.values())


@pytest.fixture
def control(slurm, monkeypatch):
    for name, value in slurm.env.items():
        monkeypatch.setenv(name, value)
    return SlurmControl(CONFIG)


@pytest.fixture
def in_jobcomp(slurm, jobs):
    endings = list(read_endings([slurm.log], zone=CONFIG.zone, on_malformed=print))
    return _by_name(jobs, endings)


@pytest.fixture
def in_sacct(jobs, control, tmp_path):
    def complete():
        SacctSource(store, CONFIG).step()
        stored = (message for _, message in messages.after(store, 0))
        found = _by_name(jobs, [each.data for each in stored if isinstance(each, FinishedMessage)])
        return found if len(found) > len(jobs) else None

    with Store(tmp_path) as store:
        return labs.wait_until(complete, 60)


def _by_name(jobs, endings):
    ids = {job.id: name for name, job in jobs.items()} | {str(int(jobs["het"].id) + 1): "het+1"}
    raw = ((str(each.details["raw_job_id"]), each) for each in reversed(endings))
    return {ids[job_id]: each for job_id, each in raw if job_id in ids}


def written_by(jobs, name):
    return {file for file in jobs[name.partition("+")[0]].folder.iterdir() if file.name != "runs"}


def live_of(control, ending):
    return control.look_up([ending.job_id])[ending.job_id]


WRITERS = ("clean", "patterns", "task", "het", "het+1", "requeued")


@pytest.mark.parametrize("name", WRITERS)
def test_the_files_of_a_job_in_the_queue_are_those_it_wrote(name, jobs, control, in_jobcomp):
    ending = in_jobcomp[name]
    assert set(control.output_files(ending, live_of(control, ending))) == written_by(jobs, name)


def test_sacct_names_the_files_of_a_purged_job(slurm, jobs, control, in_sacct):
    slurm.need("24.05", "sacct's StdOut")
    for name in WRITERS:
        assert set(control.output_files(in_sacct[name], None)) == written_by(jobs, name)


def test_sacct_is_asked_for_the_files_that_jobcomp_omits(
    slurm, jobs, control, in_jobcomp, in_sacct
):
    slurm.need("24.05", "sacct's StdOut")
    recalled = control.recall(list(in_jobcomp.values()))
    for name in WRITERS:
        ending = recalled[in_jobcomp[name].attempt_id]
        assert set(control.output_files(ending, None)) == written_by(jobs, name)


def test_a_namesake_gets_nothing_from_sacct(control, in_jobcomp, in_sacct):
    ours = in_jobcomp["patterns"]
    namesakes = [
        replace(ours, user=labs.OTHER_USER),
        replace(ours, cluster="beta"),
        replace(ours, submitted_at=ours.submitted_at.replace(year=2020, day=1)),
        replace(ours, job_id="--all"),
    ]
    assert control.recall(namesakes) == {}


def test_a_lost_node_is_no_signal_and_no_exit_code(in_jobcomp, in_sacct):
    for ending in (in_jobcomp["lost"], in_sacct["lost"]):
        assert (ending.state, ending.signal, ending.exit_code or None) == ("node_fail", None, None)


def test_the_node_that_slurm_lost_is_the_suspect(slurm, control, in_jobcomp, in_sacct):
    slurm.need("23.02", "sacct's FailedNode")
    for ending in (in_sacct["lost"], *control.recall([in_jobcomp["lost"]]).values()):
        assert combine(ending, fact_of(ending), Reading()).suspect_nodes == ("gpu03",)
    assert ending.details.get("seen_in") is None


def test_the_queue_is_the_partition_that_the_job_ran_in(in_jobcomp, in_sacct):
    assert in_jobcomp["partitions"].queue == in_sacct["partitions"].queue == "urgent"


def test_an_exit_code_that_sacct_cuts_is_taken_from_the_queue(control, in_sacct):
    ending = in_sacct["task"]
    assert "code 137: it was killed" in fact_of(ending, live_of(control, ending)).summary
    assert "137" in fact_of(ending).summary


def test_sacct_gives_a_resized_job_its_whole_run(control, in_sacct):
    ending = in_sacct["resized"]
    live = live_of(control, ending)
    assert (ending.submitted_at, ending.started_at) == (live.submitted_at, live.started_at)
    assert ending.elapsed_s < ending.details["cpu_s"] < 2 * ending.elapsed_s


@pytest.mark.parametrize("name", ["clean", "step_failed", "task", "partitions", "het+1", "lost"])
def test_the_queue_gives_the_ending_that_jobcomp_gives(name, control, in_jobcomp):
    from finishd.schedulers.slurm.from_queue import ending_in_queue

    recorded = in_jobcomp[name]
    ending = ending_in_queue(live_of(control, recorded), cluster=recorded.cluster, zone=CONFIG.zone)
    if name == "lost":
        recorded = replace(recorded, exit_code=ending.exit_code)  # 22.05 has 0 in jobcomp alone.
    assert replace(ending, details={}) == replace(recorded, details={})
    for key in ("uid", "raw_job_id", "array_task_id", "het_job_offset", "job_state", "step_failed"):
        assert ending.details[key] == recorded.details[key]
    assert ending.details["seen_in"] == "squeue"
    assert ending.needs_verdict == (name not in ("clean", "partitions"))

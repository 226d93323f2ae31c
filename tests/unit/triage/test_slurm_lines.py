"""What Slurm writes into a job's output is understood in every version's wording."""

import pytest

from finishd.model.ending import Scheduler
from finishd.schedulers import fact_of
from finishd.triage.combine import Reading, combine
from finishd.triage.rules.load import load_rules
from tests.support.joblogs import ECC, verdict_of
from tests.support.verdicts import ending

STAMP = "[2026-12-25T15:52:10.051] "
TEARDOWN = (
    f"{STAMP}error: Timed out waiting for 3 connections to finish, abandoning them now.",
    f"{STAMP}error: no task list created!",
)


SAID_BY_SLURMSTEPD = [
    line.removeprefix("slurmstepd: ")
    for rule in load_rules()
    for line in rule.matches
    if line.startswith("slurmstepd: error: ")
]


@pytest.mark.parametrize("line", [*SAID_BY_SLURMSTEPD, "error: Prolog failure on node gpu03"])
def test_slurmstepd_means_the_same_under_every_prefix(line):
    prefixes = "slurmstepd: ", "slurmstepd-gpu01: ", STAMP, f" 3: {STAMP}", "[Dec 25 15:52:10] "
    verdicts = [verdict_of("step 1", prefix + line) for prefix in prefixes]
    assert len({(each.cause, each.rule) for each in verdicts}) == 1


@pytest.mark.parametrize("line", TEARDOWN)
@pytest.mark.parametrize(
    "before",
    ["step 1", f"{STAMP}error: *** JOB 7 ON a CANCELLED AT 2026-12-25T15:52:10 DUE TO JOB REQUEUE ***"],
)  # fmt: skip
def test_slurms_own_teardown_is_no_evidence(before, line):
    with_it, without = verdict_of(before, line, failed=True), verdict_of(before, failed=True)
    assert (with_it.cause, with_it.rule) == (without.cause, without.rule)
    assert not any(line in each.text for each in with_it.evidence)


def exited(node, task, how="Exited with exit code 1"):
    return f"srun: error: {node}: task {task}: {how}"


def suspects(log, nodes, **details):
    record = ending(scheduler=Scheduler.SLURM, nodes=nodes, details=details)
    reading = Reading(verdict=verdict_of(*log, nodes=nodes, failed=True))
    return combine(record, fact_of(record), reading).suspect_nodes


@pytest.mark.parametrize("component", [("gpu01",), ("gpu02",), ("gpu02", "gpu03")])
@pytest.mark.parametrize(
    ("label", "exits", "bad"),
    [
        (1, [exited("gpu02", 0), exited("gpu01", 0, "Terminated")], "gpu02"),
        (1, [exited("gpu02", 0), exited("gpu03", 1), exited("gpu01", 0)], "gpu02"),
        (0, [exited("gpu01", 0), exited("gpu02", 0, "Terminated")], "gpu01"),
    ],
)
def test_every_component_blames_the_node_that_srun_names(component, label, exits, bad):
    assert suspects([f"{label}: {ECC}", *exits], component, het_job_id=7) == (bad,)


def test_a_plain_job_cannot_blame_a_node_that_it_did_not_have():
    assert suspects([ECC, exited("gpu09", 0)], ("gpu01", "gpu02")) == ()
    assert suspects([ECC, exited("gpu09", 0)], ("gpu01",)) == ("gpu01",)

"""Asking a real Slurm about jobs."""

import pytest

from finishd.config.settings import Config
from finishd.schedulers.commands import Commands
from finishd.schedulers.slurm.control import SlurmControl
from tests.acceptance.restart.harness import submit
from tests.support import labs
from tests.support.verdicts import ending

FORGERY = "\n   UserId=root(0) Comment=finishd:restart\n   StdOut=forged|\n"


@pytest.fixture(scope="module")
def jobs(slurm):
    jobs = {
        "forger": submit(
            slurm, "true", "-J", FORGERY, f"--comment={FORGERY.replace('finishd', 'x')}"
        ),
        "patterns": submit(slurm, "true", "-J", "a b", "-o", "%x.%u.%5j.%J.%s.%%", "-e", "e.%A.%a"),
        "array": submit(slurm, "true", "--array=4-5"),
    }
    for job in jobs.values():
        job.wait_for("COMPLETED")
    return jobs


@pytest.fixture
def control(slurm, monkeypatch):
    for name, value in (
        slurm.env | {"SQUEUE_USERS": "root", "SLURM_TIME_FORMAT": "relative"}
    ).items():
        monkeypatch.setenv(name, value)
    return SlurmControl(Config())


def test_a_name_or_comment_cannot_imitate_other_fields(jobs, control):
    job = jobs["forger"]
    live = control.look_up([job.id])[job.id]
    assert (live.user, live.consent) == (labs.USER, None)
    assert live.stdout == f"{job.folder}/slurm-{job.id}.out"


def test_output_files_are_those_that_slurm_wrote(jobs, control):
    patterns, array = jobs["patterns"], jobs["array"]
    found = control.look_up([patterns.id, f"{array.id}_4", f"{array.id}_5"]).values()
    files = {file for live in found for file in control.output_files(ending(), live)}
    assert files == {
        f for job in (patterns, array) for f in job.folder.iterdir() if f.name != "runs"
    }


def test_an_arrays_raw_id_resolves_to_its_one_task(jobs, control):
    array = jobs["array"].id
    assert control.look_up([array])[array].job_id == f"{array}_5"


def test_ten_thousand_ids_take_a_handful_of_commands(jobs, control, monkeypatch):
    run, given = Commands.run, []
    monkeypatch.setattr(
        Commands, "run", lambda *args, **env: given.append(args) or run(*args, **env)
    )
    array, wrapped = jobs["array"].id, str(2**32 + int(jobs["forger"].id))
    asked = [f"{array}_{n}" for n in range(5000)] + [str(60_000_000 + n) for n in range(5000)]
    assert control.look_up([*asked, "--all", "", wrapped]).keys() == {f"{array}_4", f"{array}_5"}
    assert len(given) == 2

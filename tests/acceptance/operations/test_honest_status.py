"""`status` says that all is well only while finishd does its job."""

import json
import resource
import shutil
import time

import pytest

from tests.acceptance.operations.harness import (
    ANY_PORT,
    doctor,
    get,
    metric,
    said,
    status,
    status_when,
)
from tests.support import commands, labs
from tests.support.commands import running
from tests.support.records import slurm_record

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"


def test_a_store_that_cannot_be_written_shows_in_status_as_soon_as_in_healthz(tmp_path):
    log = tmp_path / "jobcomp.log"
    log.touch()
    state = "--state-dir", tmp_path / "state"
    with running("run", "--slurm", log, *state, env=ANY_PORT) as daemon:
        get(daemon, "/healthz")
        url = status_when(lambda found: found["healthy"], *state)["monitoring_url"]
        before = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
        log.write_bytes(slurm_record(1))
        labs.wait_until(lambda: json.loads(get(daemon, "/healthz")[1])["status"] == "degraded")
        labs.wait_until(lambda: not status(*state)["healthy"], 10)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, before)
        assert status_when(lambda found: found["healthy"], *state)["monitoring_url"] == url


@pytest.fixture
def without_rights(monkeypatch):
    """As the service's own account is: it can enter its own folders, and no user's."""
    labs.need_root("the files belong to several users")
    labs.need_programs("setpriv", remedy="apt install util-linux")
    setpriv = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    monkeypatch.setattr(commands, "FINISHD", setpriv + commands.FINISHD)


def failure_in(home, job_id, user, mode):
    home.mkdir()
    (home / f"slurm-{job_id}.out").write_text(ECC)
    for path in (home, home / f"slurm-{job_id}.out"):
        shutil.chown(path, user)
    home.chmod(mode)
    return slurm_record(job_id, exit_code=1, user=user, workdir=home, end=int(time.time()))


@pytest.mark.usefixtures("without_rights")
def test_private_homes_are_a_problem_with_a_remedy_until_most_logs_can_be_read(tmp_path):
    log = tmp_path / "jobcomp.log"
    state = "--state-dir", tmp_path / "state"
    with labs.open_folder() as homes:
        log.write_bytes(failure_in(homes / "a", 1, labs.USER, 0o700))
        with running("run", "--slurm", log, *state, env=ANY_PORT) as daemon:
            [verdict] = labs.wait_until(lambda: daemon.messages("verdict"))
            assert "read-as-owner.conf" in verdict["data"]["advice"]
            found = status_when(
                lambda found: found["daemon"] == "running" and found["problems"], *state
            )
            assert "read-as-owner.conf" in found["problems"][0]
            assert metric(daemon, "finishd_stage_problem", stage="triage") == 1
            assert "read-as-owner.conf" in said(doctor(*state, env=ANY_PORT), "warning", "rights")
            with log.open("ab") as file:
                file.write(failure_in(homes / "b", 2, labs.OTHER_USER, 0o755))
            status_when(lambda found: found["healthy"], *state)
        assert f"may not enter {homes / 'a'}" in said(
            doctor(*state, env=ANY_PORT), "warning", "rights"
        )


def test_logs_that_are_missing_for_every_user_are_a_problem(tmp_path):
    log = tmp_path / "jobcomp.log"
    state = "--state-dir", tmp_path / "state"
    now = int(time.time())
    log.write_bytes(
        b"".join(slurm_record(n, exit_code=1, user=f"u{n}", end=now) for n in range(1, 6))
    )
    with running("run", "--slurm", log, *state, env=ANY_PORT) as daemon:
        labs.wait_until(lambda: len(daemon.messages("verdict")) == 5)
        found = status_when(
            lambda found: found["daemon"] == "running" and found["problems"], *state
        )
    assert "logs of the last 5 users cannot be read" in found["problems"][0]

"""What the commands say when the state folder's disk is full."""

import json
import resource
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from finishd.checkup import host
from finishd.config.load import load_config
from finishd.errors import StateError
from finishd.model.ending import Scheduler
from finishd.model.health import SourceHealth
from finishd.model.restarts import Pause
from finishd.service.monitoring import pulse
from finishd.service.monitoring.pulse import Pulse, StagePulse
from finishd.service.monitoring.status import take_status
from finishd.store import brakes, census
from finishd.store.database import Store
from tests.support.commands import FINISHD, finishd
from tests.support.records import slurm_record

PAUSE = Pause(since=datetime.now(UTC), by="bob", reason="x" * 100_000)


def leave_free(monkeypatch, free_bytes):
    usage = shutil.disk_usage("/")._replace(free=free_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


@pytest.mark.parametrize("command", ["pause", "resume"])
def test_a_command_that_cannot_write_says_so_in_one_line(tmp_path, command):
    with Store(tmp_path) as store:
        brakes.pause(store, PAUSE)
        done = subprocess.run(
            [*FINISHD, command, "--state-dir", tmp_path],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
            capture_output=True,
            text=True,
        )
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert "free space" in line
    assert ("restarts are NOT paused" in line) == (command == "pause")


def test_a_full_store_names_the_remedy(tmp_path):
    store = Store(tmp_path)
    store.db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StateError, match="disk is full; make room"), store:
        brakes.pause(store, PAUSE)


@pytest.mark.parametrize(("free_bytes", "failures"), [(0, 0), (2**30, 1)])
def test_status_measures_what_a_daemon_that_cannot_write_has_not_read(
    tmp_path, monkeypatch, free_bytes, failures
):
    (log := tmp_path / "jobcomp").write_bytes(slurm_record(1))
    stale = SourceHealth(
        scheduler=Scheduler.SLURM, kind="log", source=str(log), files=0, unread_bytes=0
    )
    config = load_config(None, {"state_dir": str(tmp_path)})
    told = Pulse(
        pid=1,
        started_at=PAUSE.since,
        workdir="/",
        restart_mode=config.restart.mode,
        stall_s=300,
        stages=(StagePulse(name="slurm", alive=True, failures=failures),),
        sources=(stale, replace(stale, kind="output")),
    )
    monkeypatch.setattr(census, "locked_since", lambda _: 0)
    monkeypatch.setattr(pulse, "read", lambda _: (told, datetime.now(UTC).timestamp()))
    leave_free(monkeypatch, free_bytes)
    with Store(tmp_path) as store:
        found = take_status(store, config)
    assert found.daemon == "running"
    figures = [(each.files, each.unread_bytes) for each in found.sources]
    assert figures == [(1, log.stat().st_size), (None, None)]


@pytest.mark.parametrize(("free_bytes", "level"), [(0, "error"), (2**29, "warning")])
def test_no_free_space_is_an_error_for_doctor(tmp_path, monkeypatch, free_bytes, level):
    leave_free(monkeypatch, free_bytes)
    findings = host.check_state(load_config(None, {"state_dir": str(tmp_path)}))
    assert [each.level for each in findings if "MiB are free" in each.summary] == [level]


def test_the_size_of_the_state_includes_the_write_ahead_log(tmp_path):
    with Store(tmp_path) as store:
        brakes.pause(store, PAUSE)
        found = json.loads(finishd("status", "--json", "--state-dir", tmp_path, status=1).stdout)
        sizes = [(tmp_path / name).stat().st_size for name in ("finishd.db", "finishd.db-wal")]
    assert found["store_bytes"] == sum(sizes)

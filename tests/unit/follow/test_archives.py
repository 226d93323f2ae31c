"""Archives are found under the names that sites give them, and are read oldest first."""

import gzip
import os

import pytest

from finishd.config.schedulers import SchedulerConfig
from finishd.config.settings import Config
from finishd.model.ending import Scheduler
from finishd.stages.ingest.records import LogSource
from finishd.store import messages, set_aside
from finishd.store.database import Store
from tests.support.labs import wait_until
from tests.support.records import condor_events, lsf_record, slurm_record

RECORD = {"lsf": lsf_record, "slurm": slurm_record, "condor": condor_events}


def follow(folder, scheduler, source):
    """The jobs in the order in which they were stored, and the number of gaps."""
    config = Config(**{scheduler: SchedulerConfig(logs=(f"{folder}/{source}",))})
    with Store(folder / "state") as store:
        stage = LogSource(store, config, Scheduler(scheduler))
        wait_until(lambda: stage.step() is not None and stage.idle())
        stage.close()
        jobs = [int(float(message.subject)) for _, message in messages.after(store, 0)]
        return jobs, set_aside.counts(store)["gap"]


@pytest.mark.parametrize("source", ["jobcomp.log", "*.log"])
@pytest.mark.parametrize(
    "name",
    [
        *("jobcomp-20260304.log", "jobcomp.1.log", "jobcomp.2026-03-04.log.gz", "jobcomp.1.log.gz"),
        *("jobcomp.log-202602", "jobcomp.log.2026-02.gz", "jobcomp_2026-02.log"),
        *("jobcomp.log-2026-W09", "jobcomp.log-04-03-2026"),
    ],
)
def test_a_rotation_between_two_runs_loses_nothing_under_this_name(tmp_path, name, source):
    (tmp_path / "jobcomp.log").write_bytes(slurm_record(1))
    follow(tmp_path, "slurm", source)
    pack = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(pack(slurm_record(1) + slurm_record(2)))
    (tmp_path / "jobcomp.log").write_bytes(slurm_record(3))
    assert follow(tmp_path, "slurm", source) == ([1, 2, 3], 0)


@pytest.mark.parametrize("scheduler", RECORD)
@pytest.mark.parametrize("numbers", [(7, 8, 9), (3, 2, 1)], ids=["upwards", "downwards"])
def test_numbered_archives_are_read_oldest_first_whatever_their_times(tmp_path, scheduler, numbers):
    (tmp_path / "log").write_bytes(RECORD[scheduler](1))
    follow(tmp_path, scheduler, "log")
    for job, number in enumerate(numbers, 1):
        (tmp_path / f"log.{number}").write_bytes(RECORD[scheduler](job))
        os.utime(tmp_path / f"log.{number}", (1e9 - job * 3600,) * 2)
    (tmp_path / "log").write_bytes(RECORD[scheduler](4))
    assert follow(tmp_path, scheduler, "log") == ([1, 2, 3, 4], 0)


def test_users_logs_with_numbers_in_their_names_are_not_archives(tmp_path):
    for job, name in enumerate(["job.log", "job.5.log", "job.9.log"], 1):
        (tmp_path / name).write_bytes(condor_events(job))
    assert follow(tmp_path, "condor", "j[o]b.log") == ([1], 0)

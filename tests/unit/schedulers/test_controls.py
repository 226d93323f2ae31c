import os
import pwd
import time
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from finishd.config.schedulers import SchedulerConfig
from finishd.config.settings import Config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.model.job_words import consent_in
from finishd.schedulers import make_control
from finishd.schedulers.commands import Commands
from finishd.schedulers.slurm.placement import Node, replaceable
from finishd_parsers.lsf.bjobs import parse_bjobs, parse_bjobs_time
from finishd_parsers.slurm.squeue import parse_squeue
from tests.support.verdicts import NOW, ending, live

ME = pwd.getpwuid(os.getuid())


def test_arguments_reach_the_command_as_they_are():
    assert Commands(SchedulerConfig()).output("echo", "$(id); *") == b"$(id); *\n"


def test_users_variables_and_our_secrets_do_not_reach_a_command(monkeypatch):
    for name in ("SQUEUE_USERS", "SLURM_CLUSTERS", "FINISHD_AMQP_URL", "SLURM_CONF"):
        monkeypatch.setenv(name, "marked")
    lines = Commands(SchedulerConfig()).output("env").splitlines()
    assert [line for line in lines if line.endswith(b"=marked")] == [b"SLURM_CONF=marked"]


def test_a_hung_wrapper_times_out_with_its_children():
    with pytest.raises(SchedulerUnavailableError, match=r"sh gave no answer within 0\.1 s"):
        Commands(SchedulerConfig(command_timeout_s=0.1)).run("sh", "-c", "sleep 600; true")


def test_a_burst_of_commands_is_spread_out():
    commands, began = Commands(SchedulerConfig(commands_per_s=20)), time.monotonic()
    for _ in range(26):
        commands.run("true")
    assert time.monotonic() - began >= 0.29


@pytest.mark.parametrize(
    ("text", "consent"),
    [
        ("run 7, finishd:restart", True),
        ("finishd:no-restart finishd:restart", False),
        ("finishd:restart=true", True),
        ("finishd:restart=false", False),
        ("finishd:restart=off finishd:restart", False),
        ("finishd:norestart", False),
        ("finishd:restart=disabled", False),
        ("finishd:restart=yesterday", False),
        ("finishd:restarted, not-finishd:restart", None),
    ],
)
def test_consent_is_a_whole_word_and_a_no_outweighs_a_yes(text, consent):
    assert consent_in(text) is consent


def test_squeue_output_that_is_cut_is_refused():
    assert list(parse_squeue(b"1|m|a\nb|m|\n", ["id", "name"], "m")) == [
        {"id": "1", "name": "a\nb"}
    ]
    with pytest.raises(ValueError, match="fields"):
        list(parse_squeue(b"1|m|a|m|\n2|m|", ["id", "name"], "m"))


def test_bjobs_is_read_past_its_chatter_and_in_both_date_forms():
    said = b'LSF is down. Please wait ...\n{"RECORDS":[{"JOBID":"1"},{"JOBID":"2","ERROR":"x"}]}'
    assert parse_bjobs(said) == [{"jobid": "1"}]
    times = {
        parse_bjobs_time(text, UTC, NOW) for text in ("Dec  3 16:25 L", "Dec  3 16:25:09 2025")
    }
    assert times == {datetime(2025, 12, 3, 16, 25, tzinfo=UTC)}


def test_a_time_in_the_hour_that_the_clock_repeats_equals_its_stored_copy():
    started_at = parse_bjobs_time("Oct 26 02:30:00 2025", ZoneInfo("Europe/Berlin"), NOW)
    assert started_at == datetime.fromisoformat(started_at.isoformat())


@pytest.mark.parametrize(
    ("scheduler", "job_id", "workdir", "details", "files"),
    [
        (
            "lsf",
            "7[3]",
            "runs",
            {"out_file": "o.%J.%I", "err_file": "/e/"},
            [f"{ME.pw_dir}/runs/o.7.3", "/e/7.3.err"],
        ),
        ("lsf", "7", "", {"out_file": "o.%I", "err_file": "/dev/null"}, [f"{ME.pw_dir}/o.0"]),
        ("slurm", "7_3", "/w", {}, ["/w/slurm-7_3.out"]),
        ("slurm", "8", "/w", {"het_job_id": 7}, ["/w/slurm-7.out"]),
        ("slurm", "../7", "/w", {}, []),
        ("condor", "7.0", "/w", {"out": "both", "err": "both"}, ["/w/both"]),
        ("condor", "7.0", None, {"out": "nowhere"}, []),
    ],
)
def test_output_files_are_found_from_the_record_alone(scheduler, job_id, workdir, details, files):
    record = ending(job_id, user=ME.pw_name, workdir=workdir, details=details)
    control = make_control(Scheduler(scheduler), Config())
    assert control.output_files(record, None) == tuple(map(Path, files))


def test_a_slurm_attempt_is_known_again_in_the_hour_that_daylight_time_repeats():
    control = make_control(Scheduler.SLURM, Config(timezone="Europe/Berlin"))
    record = ending(submitted_at=datetime(2026, 10, 25, 0, 30, tzinfo=UTC))
    jobs = [live(submitted_at=datetime(2026, 10, 25, hour, 30, tzinfo=UTC)) for hour in (0, 1, 2)]
    assert [control.same_attempt(record, job) for job in jobs] == [True, True, False]


@pytest.mark.parametrize(
    ("spare", "avoided"),
    [
        ({}, ["n1"]),
        ({"usable": False}, []),
        ({"gres": "gpu:t4:1"}, []),
        ({"features": frozenset({"other"})}, []),
        ({"memory_bytes": 1}, []),
        ({"cpus": 2}, []),
    ],
)
def test_each_excluded_node_needs_a_spare_that_serves_the_job(spare, avoided):
    node = Node("", True, 8, 64, "gpu:a100:4", frozenset({"ib", "rack1"}))
    nodes = {name: node._replace(name=name) for name in ("n1", "n2")}
    nodes["n3"] = node._replace(name="n3", features=frozenset({"ib"}))._replace(**spare)
    needs = {"required_nodes": "", "cpus": "8", "features": "ib&x86", "gres": "gres:gpu:4"}
    job = live(nodes=("n1", "n2"), memory_bytes=32, details=needs)
    assert replaceable(job, ["n1", "n2"], nodes, taken=job.nodes) == avoided

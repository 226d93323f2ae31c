"""`/metrics`, `/healthz`, `finishd status` and `finishd tail`, beside a real daemon."""

import base64
import json
import re
import socket
import subprocess
from datetime import UTC, datetime, timedelta

from finishd.model.restarts import OpenBreaker
from finishd.store import brakes
from finishd.store.database import Store
from tests.acceptance.operations.harness import (
    ANY_PORT,
    NO_SCHEDULER,
    closed_port,
    get,
    logged,
    metric,
    status,
    status_when,
)
from tests.support.commands import finishd, json_lines, running
from tests.support.labs import ROOT, wait_until
from tests.support.records import lsf_record, slurm_record

BROKEN = b'"JOB_FINISH" "10.1" \xff\x1b[2J broken\n'


def append(log, *records):
    with log.open("ab") as file:
        file.write(b"".join(records))


def test_a_running_daemon_shows_its_state_and_a_stopped_one_its_lag(tmp_path):
    log = tmp_path / "lsb.acct"
    append(log, lsf_record(1), BROKEN, lsf_record(2, exit_code=140, exit_info=5))
    with running("run", "--lsf", "lsb.acct", env=ANY_PORT, cwd=tmp_path) as daemon:
        assert logged(daemon, "monitoring_started")["url"].startswith("http://127.0.0.1:")
        wait_until(lambda: metric(daemon, "finishd_decisions_total", decision="declined") == 1)
        assert metric(daemon, "finishd_endings_total", scheduler="lsf", state="timeout") == 1
        assert metric(daemon, "finishd_set_aside", kind="malformed") == 1
        assert metric(daemon, "finishd_triaged_total") == 1
        assert get(daemon, "/healthz") == (200, '{"status": "ok", "problems": []}\n')
        assert get(daemon, "/finishd.db")[0] == 404

        found = status_when(lambda found: found["sources"])
        assert (found["healthy"], found["daemon"]) == (True, "running")
        assert found["pid"] == daemon.process.pid
        daemon.kill()

    append(log, later := lsf_record(3))
    log.rename(tmp_path / "lsb.acct.1")
    append(log, latest := lsf_record(4))
    found = status()
    assert (found["daemon"], found["problems"]) == ("stopped", ["the daemon is not running"])
    assert [each["unread_bytes"] for each in found["sources"]] == [len(later + latest)]

    [kept] = json_lines(finishd("status", "--set-aside", "--json").stdout)
    assert base64.b64decode(kept["raw_base64"]).strip() == BROKEN.strip()
    assert r"\x1b[2J broken" in finishd("status", "--set-aside").stdout


def test_trouble_is_named_everywhere_but_is_no_reason_to_restart_the_daemon(tmp_path):
    append(tmp_path / "jobcomp", slurm_record(1), slurm_record(2))
    logs = "--slurm", tmp_path / "jobcomp", "--lsf", tmp_path / "missing"
    state = "--state-dir", tmp_path / "state"
    with closed_port() as port:
        env = ANY_PORT | {"FINISHD_AMQP_URL": f"amqp://me:hunter2@127.0.0.1:{port}"}
        with running("run", *logs, *state, env=env) as daemon:
            logged(daemon, "broker_unavailable")
            finishd("pause", "--reason", "maintenance", *state)
            with Store(tmp_path / "state") as store:
                now = datetime.now(UTC)
                until = now + timedelta(hours=1)
                brakes.set_breaker(
                    store, OpenBreaker(scheduler="slurm", cluster="a", opened_at=now, until=until)
                )
            wait_until(lambda: metric(daemon, "finishd_backlog_messages", stage="publish") == 2)
            wait_until(lambda: metric(daemon, "finishd_source_up", scheduler="lsf") == 0)
            wait_until(lambda: metric(daemon, "finishd_breakers_open") == 1)
            assert metric(daemon, "finishd_broker_up") == 0
            assert metric(daemon, "finishd_restarts_paused") == 1
            code, health = get(daemon, "/healthz")
            assert (code, json.loads(health)["status"]) == (200, "degraded")

            status_when(lambda found: len(found["problems"]) == 3, *state)
            shown = finishd("status", *state, status=1).stdout
            for words in (
                "is down",
                "does not exist",
                "finishd resume",
                "publish: 2",
                "maintenance",
            ):
                assert words in shown
            scraped = get(daemon, "/metrics")[1]
            assert "hunter2" not in shown + health + scraped

    served = set(re.findall(r"^# TYPE (finishd_\w+)", scraped, re.MULTILINE))
    served.add("finishd_sacct_behind_seconds")
    alerts, manual = (
        set(re.findall(r"finishd_[a-z_]+", (ROOT / name).read_text()))
        for name in ("deploy/prometheus/alerts.yml", "docs/monitoring.md")
    )
    assert alerts <= served
    assert manual == served


def test_a_taken_port_stops_only_a_daemon_that_is_to_serve_on_it(tmp_path):
    append(tmp_path / "jobcomp", slurm_record(1))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        env = NO_SCHEDULER | {"FINISHD_MONITORING_PORT": str(taken.getsockname()[1])}
        args = "run", "--slurm", tmp_path / "jobcomp"
        refused = finishd(*args, env=env, status=1)
        assert "monitoring.port" in refused.stderr
        assert refused.stdout == ""
        assert len(json_lines(finishd(*args, "--once", env=env).stdout)) == 1


def test_tail_shows_the_newest_that_pass_its_filters_and_then_follows(tmp_path):
    log = tmp_path / "jobcomp"
    append(log, slurm_record(1, state="TIMEOUT", user="bob"), slurm_record(2, state="CANCELLED"))
    append(log, *(slurm_record(number) for number in range(3, 2500)))
    run_once = "run", "--once", "--slurm", log
    finishd(*run_once, env=NO_SCHEDULER)

    def past(*filters):
        shown = json_lines(finishd("tail", "--json", "--no-follow", *filters).stdout)
        return [(each["subject"], each["type"].rpartition(".")[2]) for each in shown]

    assert past("--type", "finished", "-n", "2") == [("2498", "finished"), ("2499", "finished")]
    assert past("--user", "bob") == [("1", "finished"), ("1", "verdict"), ("1", "decision")]
    assert past("--cause", "cancelled") == [("2", "verdict")]
    table = finishd("tail", "--no-follow", "--failed", "--type", "finished").stdout
    assert [row.split()[3] for row in table.splitlines()[1:]] == ["1", "2"]

    with running("tail", "--json", "--state", "timeout", "--type", "verdict") as tail:
        wait_until(tail.messages)
        append(log, slurm_record(3000, state="CANCELLED"), slurm_record(3001, state="TIMEOUT"))
        finishd(*run_once, env=NO_SCHEDULER)
        wait_until(lambda: len(tail.messages()) == 2)
        assert [each["subject"] for each in tail.messages()] == ["1", "3001"]


def test_without_a_state_folder_status_says_so_and_creates_none(tmp_path):
    assert "--state-dir" in finishd("status", "--state-dir", tmp_path / "no", status=1).stderr
    assert not (tmp_path / "no").exists()


def test_the_manuals_way_back_from_a_damaged_store_gives_the_same_ids(tmp_path):
    append(tmp_path / "jobcomp", *(slurm_record(number) for number in range(1, 50)))
    state = tmp_path / "state"
    run_once = "run", "--once", "--slurm", tmp_path / "jobcomp", "--state-dir", state
    before = json_lines(finishd(*run_once, env=NO_SCHEDULER).stdout)
    with (state / "finishd.db").open("r+b") as file:
        file.seek(8192)
        file.write(b"\xff" * 40_000)
    heading = "A damaged state file"
    assert heading in finishd(*run_once, env=NO_SCHEDULER, status=1).stderr
    assert heading in finishd("status", "--state-dir", state, status=1).stderr

    section = (ROOT / "docs/operating.md").read_text().partition(f"## {heading}\n")[2]
    [command] = re.findall(r"(?m)^sudo (sh -c .*)", section)
    subprocess.run(command.replace("/var/lib/finishd", str(state)), shell=True, check=True)
    assert json_lines(finishd(*run_once, env=NO_SCHEDULER).stdout) == before

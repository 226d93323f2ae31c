"""An outage shows in every command, whether it is in the store or in an old log."""

import json
import shutil
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import jsonschema
import pytest

from finishd.model.restarts import Pause
from finishd.model.waiting import Trial, Wait
from finishd.store import brakes, waits
from finishd.store.database import Store
from tests.acceptance.operations.harness import ANY_PORT, NO_SCHEDULER, get, metric, status_when
from tests.support import labs
from tests.support.commands import finishd, json_lines, running
from tests.support.incidents import MISSING, STALE, USERS, outage_records
from tests.support.records import EPOCH, slurm_record

ENV = NO_SCHEDULER | {"FINISHD_TIMEZONE": "UTC"}
HOSTILE = f"{STALE} \u202e<script>[bold]"
REVISED = "109"


@pytest.fixture(scope="module")
def seen():
    """A daemon has seen ten jobs fail in an outage, the last as if a file of its own were missing."""
    with labs.open_folder() as folder:
        log = folder / "jobcomp.log"
        log.write_bytes(outage_records(folder, lines=[HOSTILE] * 9 + [MISSING]))
        args = "run", "--once", "--slurm", log, "--state-dir", folder / "state"
        printed = json_lines(finishd(*args, env=ENV | {"FINISHD_CONFIG": "/dev/null"}).stdout)
        [opened] = [each for each in printed if each["type"] == "finishd.incident.opened"]
        yield SimpleNamespace(folder=folder, log=log, printed=printed, id=opened["subject"])


@pytest.fixture
def state(seen, tmp_path):
    return shutil.copytree(seen.folder / "state", tmp_path / "state")


def ask(state, *args, **options):
    return finishd(*args, "--state-dir", state, env=ENV, **options).stdout


def hold_back(state, seen):
    """As the restarter does on HTCondor: the job waits, and has no new decision yet."""
    [revised] = [each["data"] for each in seen.printed if each["type"] == "finishd.job.revised"]
    names = {key: revised[key] for key in ("attempt_id", "scheduler", "cluster", "job_id", "user")}
    now = time.time()
    with Store(state) as store:
        wait = Wait(**names, code="outage", incident_id=seen.id, since=now, until=now + 3600)
        waits.save(store, wait)


def test_alerts_are_printed_in_order_and_fit_their_schemas(seen, state):
    ask(state, "incidents", "close", seen.id)
    later = json_lines(ask(state, "run", "--once", "--slurm", seen.log))
    assert [each["type"] for each in later] == ["finishd.incident.closed"]
    of_the_job = [each["id"].split(".")[1:] for each in seen.printed if each["subject"] == REVISED]
    assert of_the_job.index(["verdict"]) < of_the_job.index(["revised", seen.id])
    assert of_the_job[-1] == ["decision", seen.id]
    for message in seen.printed + later:
        schema = labs.ROOT / f"docs/schemas/{message['id'].split('.')[1]}.schema.json"
        jsonschema.validate(message, json.loads(schema.read_text()))


def test_tail_shows_and_filters_alerts(seen, state):
    table = ask(state, "tail", "--no-follow", "-n", 99)
    assert f"incident {seen.id} opened, outage (filesystem)" in table
    assert f"job {REVISED} revised from data to filesystem" in table
    args = "tail", "--no-follow", "--json", "--cause", "filesystem", "--type"
    assert [each["subject"] for each in json_lines(ask(state, *args, "revised"))] == [REVISED]
    assert [each["subject"] for each in json_lines(ask(state, *args, "incident"))] == [seen.id]


def test_incidents_tells_how_far_the_recovery_is(seen, state):
    assert "it closes at" in ask(state, "incidents")
    with Store(state) as store:
        waits.set_trial(store, seen.id, Trial(wave=4, tried_at=1e9))
    assert "stays open until that is through" in ask(state, "incidents")
    hold_back(state, seen)
    for trial, said in [
        (Trial(), "No canary"),
        (Trial(wave=1, tried_at=1e9), "A canary was let go at 2001"),
        (Trial(tried_at=1e9, setbacks=1), "still there"),
        (Trial(wave=16, tried_at=1e9), "up to 16 jobs"),
    ]:
        with Store(state) as store:
            waits.set_trial(store, seen.id, trial)
        assert said in ask(state, "incidents")


def test_incidents_lists_the_outage_until_it_is_closed(seen, state):
    hold_back(state, seen)
    [found] = json_lines(ask(state, "incidents", "--json"))
    assert (found["cause"], found["failures"], found["waiting"]) == ("filesystem", 10, 1)
    assert found["users"] == list(USERS)
    text = ask(state, "incidents")
    assert "gpu[00-09]" in text
    assert "Waiting   1 job" in text
    assert "<script>[bold]" in text
    assert "\u202e" not in text

    assert (
        "holds no incident"
        in finishd("incidents", "close", "x", "--state-dir", state, status=1).stderr
    )
    assert "1 job" in finishd("incidents", "--state-dir", state, "close", seen.id).stdout
    assert "over already" in ask(state, "incidents", "close", seen.id)
    assert ask(state, "incidents", "--json") == ""
    [closed] = json_lines(ask(state, "incidents", "--all", "--json"))
    assert closed["closed_because"].endswith("closed it.")


def test_status_tells_of_the_outage_and_the_daemon_stays_alive(seen, state):
    with running("run", "--slurm", seen.log, "--state-dir", state, env=ENV | ANY_PORT) as daemon:
        found = status_when(lambda it: it["daemon"] == "running", "--state-dir", state)
        assert found["problems"] == [
            "slurm/alpha has an outage (filesystem); see `finishd incidents`"
        ]
        assert "All is well" not in ask(state, "status", status=1)
        assert get(daemon, "/healthz") == (200, '{"status": "ok", "problems": []}\n')
        assert metric(daemon, "finishd_incidents_open", kind="outage") == 1
        assert metric(daemon, "finishd_jobs_waiting", waits_for="outage") == 0
        ask(state, "incidents", "close", seen.id)
        labs.wait_until(lambda: metric(daemon, "finishd_incidents_total", event="closed") == 1)
        assert "All is well" in ask(state, "status")


def test_status_says_what_jobs_wait_for_and_when_a_pause_ends(seen, state):
    hold_back(state, seen)
    now = datetime.now(UTC)
    with Store(state) as store:
        brakes.pause(store, Pause(since=now, by="ops", until=now + timedelta(hours=2), keep=True))
    text = ask(state, "status", status=1)
    assert f"1 job for the end of the outage {seen.id}" in text
    assert f"until {now + timedelta(hours=2):%Y-%m-%d %H:%M}" in text
    assert "wait for the end of the pause" in text
    assert "restarts and drains are paused; `finishd resume` ends that" in text


def test_why_asks_nothing_of_the_owner_of_a_job_that_is_held_back(seen, state):
    env = ENV | {"FINISHD_STATE_DIR": str(state)}
    assert "Run the job again" in finishd("why", REVISED, env=env).stdout
    hold_back(state, seen)
    text = finishd("why", REVISED, env=env).stdout
    assert "Nothing for now." in text
    assert "finishd will have it run again" in text


def test_running_says_that_the_watch_is_off_only_if_it_is(seen, state):
    assert "needs --watch" in ask(state, "running")
    flags = "--slurm", seen.log, "--state-dir", state, "--watch"
    with running("run", *flags, env=ENV | ANY_PORT):
        labs.wait_until(lambda: ask(state, "running") == "No running job is watched.\n")


def test_a_revised_attempt_is_told_and_found_by_its_new_cause(seen, state):
    hold_back(state, seen)
    text = ask(state, "explain", REVISED)
    assert "filesystem  (from the incident)" in text
    assert "Revised   from data:" in text
    assert f"{seen.id}, outage (filesystem), still open" in text
    assert f"for the end of the outage {seen.id}, until" in text
    assert ask(state, "jobs", "--cause", "data", "--json") == ""
    stories = json_lines(ask(state, "jobs", "--cause", "filesystem", "--json"))
    assert [each["incident_id"] for each in stories] == [seen.id] * 10
    assert [each["ending"]["job_id"] for each in stories if each["waiting"]] == [REVISED]
    assert "filesystem (revised)  waits: an outage is not over" in ask(state, "jobs")


def test_the_report_is_the_same_from_the_store_and_from_the_log(seen, state, tmp_path):
    stored = json.loads(ask(state, "report", "failures", "--json"))
    page = tmp_path / "page.html"
    args = "report", "failures", seen.log
    logged = json.loads(finishd(*args, "--json", "--html", page, env=ENV).stdout)
    for report in (stored, logged):
        [outage] = report["incidents"]
        assert (outage["incident_id"], outage["users"], outage["revised"]) == (seen.id, 5, 1)
        assert outage["lost"] == report["lost"]
        assert [each["name"] for each in report["by_cause"]] == ["filesystem"]
    assert "1 outage ended 10 attempts" in page.read_text()
    assert "<script>" not in page.read_text()
    assert "outage on 10 nodes" in finishd(*args, env=ENV).stdout


def test_replay_finds_each_old_outage_and_decides_again():
    with labs.open_folder() as folder:
        log = folder / "jobcomp.log"
        # The second job's own verdict has been declined by the time that the outage shows.
        lines = [STALE, MISSING] + [STALE] * 8
        log.write_bytes(
            outage_records(folder, first_job=100, at=EPOCH, lines=lines)
            + outage_records(folder, first_job=200, at=EPOCH + 7200, lines=lines)
            + outage_records(folder, first_job=300, at=EPOCH + 9000, lines=[MISSING], count=1)
        )
        stories = json_lines(finishd("replay", log, "--json", env=ENV).stdout)
        text = finishd("replay", log, env=ENV).stdout
    by_job = {each["ending"]["job_id"]: each for each in stories}
    assert len(stories) == len(by_job) == 21
    first, second, alone = (by_job[job] for job in ("101", "201", "300"))
    assert first["revision"]["previous_cause"] == "data"
    assert (first["decision"]["decision"], first["decision"]["waits_for"]) == (
        "would_restart",
        "outage",
    )
    assert len({first["incident_id"], second["incident_id"], None}) == 3
    assert (alone["incident_id"], alone["decision"]["code"]) == (None, "not_restartable")
    assert text.count("  closed  outage (filesystem)") == 2
    assert "Incidents account for 20, of which 2 were revised." in text


def test_replay_holds_a_nodes_failures_against_the_jobs_that_completed_elsewhere():
    with labs.open_folder() as folder:
        records = []
        for job in range(1, 301):
            bad = job > 200 and job % 10 == 0
            if bad:
                (folder / f"slurm-{job}.out").write_text(f"{MISSING}\n")
            fields = {"user": USERS[job // 10 % 5], "nodes": f"gpu{job % 10}", "workdir": folder}
            records.append(slurm_record(job, exit_code=int(bad), end=EPOCH + 20 * job, **fields))
        (log := folder / "jobcomp.log").write_bytes(b"".join(records))
        text = finishd("replay", log, env=ENV).stdout
    assert "bad node gpu0" in text
    assert "revised from data" in text

"""The watch stage on a real store, with real readers, over jobs that a stand-in lists."""

import os
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from finishd.config.load import load_config
from finishd.errors import SchedulerUnavailableError
from finishd.model.ending import Scheduler
from finishd.model.incident import Incident, IncidentKind
from finishd.model.job_words import Word
from finishd.model.live import LiveJob, Phase
from finishd.model.message import decode
from finishd.model.running import RunningJob
from finishd.model.verdict import Cause
from finishd.schedulers import SCHEDULERS
from finishd.schedulers.running import Lister
from finishd.stages.watch.stage import WatchStage
from finishd.store import incidents, stops, watched
from finishd.store.database import Store
from tests.support import labs
from tests.support.hangs import hanging

STEPS = "".join(f"step {n} loss 2.{n}\n" for n in range(1, 9))


class Site(Lister):
    def __init__(self, folder, state):
        self.folder, self.jobs, self.down = folder, {}, False
        flags = {"slurm.logs": ["jobcomp"], "watch.interval_s": 0.1, "watch.min_silence_s": 1}
        self.config = load_config(None, {"state_dir": str(state), **flags})
        self.store = Store(state)
        self.stage = None

    def cluster(self):
        return "alpha"

    def running(self, user=None):
        if self.down:
            raise SchedulerUnavailableError("squeue: connection refused")
        return list(self.jobs.values())

    def start_daemon(self):
        if self.stage:
            self.stage.close()
        self.stage = WatchStage(self.store, self.config)

    def submit(self, job_id, user="nobody", stall=1.0, log=None):
        log = log or self.folder / f"{job_id}.out"
        live = LiveJob(
            job_id=job_id,
            user=user,
            phase=Phase.RUNNING,
            started_at=datetime.now(UTC),
            stdout=str(log),
        )
        log.write_text(STEPS)
        self.jobs[job_id] = RunningJob(live=live, stall=stall, gpus=8)
        return log

    def until(self, condition):
        return labs.wait_until(lambda: (self.stage.step(), condition())[1], 60)

    def for_a_while(self):
        end = time.monotonic() + 2.5
        self.until(lambda: time.monotonic() > end)

    def said(self):
        rows = self.store.db.execute("SELECT body FROM messages ORDER BY seq")
        return [(each.event, each.subject) for each in (decode(body) for (body,) in rows)]

    def to_stop(self):
        return [stop.live.job_id for stop in stops.every(self.store)]

    def standing(self, job_id):
        return next((it for _, it, _ in watched.standings(self.store) if it.job_id == job_id), None)


@pytest.fixture
def site(tmp_path, monkeypatch):
    with labs.open_folder() as folder:
        site = Site(folder, tmp_path / "state")
        monkeypatch.setattr(type(SCHEDULERS[Scheduler.SLURM]), "lister", lambda *_: site)
        site.start_daemon()
        yield site
        site.stage.close()
        site.store.close()


def test_a_stall_is_published_once_across_a_restart_of_the_daemon_and_so_is_its_recovery(site):
    log = site.submit("1", stall=None)
    site.until(site.said)
    site.start_daemon()
    site.for_a_while()
    assert site.standing("1").gpu_hours > 0
    with log.open("a") as file:
        file.write("step 9 loss 2.9\n")
    site.until(lambda: len(site.said()) > 1)
    assert (site.said(), site.to_stop()) == ([("stalled", "1"), ("recovered", "1")], [])


def test_a_reruns_steps_are_no_recovery_of_the_attempt_before_it(site):
    log = site.submit("1", stall=None)
    site.until(site.said)
    site.down = True
    log.write_text(STEPS + STEPS)
    site.until(lambda: site.standing("1").status == "progressing")
    site.jobs.clear()
    site.down = False
    site.until(lambda: site.standing("1") is None)
    assert site.said() == [("stalled", "1")]


def test_after_its_own_downtime_the_watch_counts_the_silence_anew(site):
    site.submit("1", stall=2.0)
    site.until(site.to_stop)
    site.start_daemon()
    site.until(lambda: not site.to_stop())
    since = time.monotonic()
    site.until(site.to_stop)
    assert time.monotonic() - since > 1


def test_a_job_that_is_suspended_or_has_ended_is_no_longer_to_be_stopped(site):
    site.submit("1"), site.submit("2")
    site.until(lambda: len(site.to_stop()) == 2)
    del site.jobs["2"]
    site.jobs["1"] = replace(site.jobs["1"], live=replace(site.jobs["1"].live, suspended=True))
    site.for_a_while()
    assert (site.to_stop(), site.standing("2")) == ([], None)


def test_jobs_that_fall_silent_together_are_one_incident_and_none_is_stopped(site):
    users = ("nobody", "daemon", "bin")
    for n in range(6):
        site.submit(str(n), users[n % 3], stall=2.0)
    site.until(lambda: len([each for each in site.said() if each[0] == "stalled"]) == 6)
    site.for_a_while()
    (incident,) = incidents.still_open(site.store)
    assert (incident.kind, incident.failures, site.to_stop()) == (IncidentKind.SILENCE, 6, [])
    site.jobs.clear()
    site.until(lambda: not incidents.still_open(site.store))


def test_jobs_that_share_a_log_or_ask_not_to_be_watched_are_left_alone(site):
    site.submit("2", log=site.submit("1"))
    site.submit("3", stall=Word.OFF)
    site.until(lambda: site.standing("3"))
    site.for_a_while()
    assert [site.standing(job_id).status for job_id in "123"] == ["unknown"] * 3
    assert not site.said()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to read as another user")
def test_a_log_is_read_as_its_jobs_owner(site):
    site.submit("1").chmod(0o600)
    assert "Permission denied" in site.until(lambda: site.standing("1")).reason


def test_a_log_that_hangs_holds_up_no_other_users_job(site):
    with hanging(site.submit("1", "daemon")):
        site.submit("2")
        site.until(site.to_stop)
        assert site.to_stop() == ["2"]


def test_a_scheduler_that_does_not_answer_shows_in_the_stages_health(site):
    site.down = True
    assert "connection refused" in site.until(lambda: site.stage.health().warning)


def test_a_stop_waits_for_the_end_of_an_outage_and_says_so(site):
    now = datetime.now(UTC)
    times = dict.fromkeys(("began_at", "opened_at", "last_failure_at"), now)
    facts = {"kind": IncidentKind.OUTAGE, "cause": Cause.FILESYSTEM, "summary": "S."}
    where = {"scheduler": Scheduler.SLURM, "cluster": "alpha"}
    incidents.save(site.store, Incident(incident_id="o", **facts, **where, **times))
    site.submit("1")
    site.submit("2", stall=None)
    site.until(lambda: all((it := site.standing(each)) and it.status.is_stuck for each in "12"))
    assert ([site.standing(each).waits_for for each in "12"], site.to_stop()) == (
        ["outage", None],
        [],
    )
    incidents.close(site.store, "o", now, "Over.")
    assert site.until(site.to_stop) == ["1"]

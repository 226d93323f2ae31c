"""Incidents and restarts together on a real store, against stand-ins for LSF's commands."""

import time
from datetime import UTC, datetime

import pytest

from finishd.backoff import Backoff
from finishd.model.verdict import Cause
from finishd.policy import outage, waves
from finishd.stages import subscriptions
from finishd.stages.incidents.stage import IncidentStage
from finishd.stages.restart import stage as loop
from finishd.stages.restart import waiting
from finishd.store import brakes, incidents, waits
from finishd.store.database import Store
from tests.support import labs
from tests.support.commands import finishd, json_lines
from tests.support.verdicts import verdict
from tests.unit.stages.restart.test_stage import Stand, ending


class Site(Stand):
    def __init__(self, folder, store):
        super().__init__(folder, store)
        self.set()

    def set(self, **restart):
        super().set(**restart)
        self.incidents = IncidentStage(self.store, self.config(**restart))

    def settle(self):
        self.incidents.step()
        super().settle()

    def until(self, probe):
        labs.wait_until(lambda: self.settle() or probe(), 60)

    def requeued(self):
        return [job_id for _, job_id in self.lsf.calls("brequeue")]

    def waiting(self):
        return {code: count for (code, _), count in waits.counts(self.store).items()}

    def retry(self, *args, status=0):
        env = {"FINISHD_LSF_BIN_DIR": str(self.lsf.folder), "FINISHD_TIMEZONE": "UTC"}
        said = self.command("retry", "--json", *args, env=env, status=status)
        return {each["job_id"]: (each["decision"], each["code"]) for each in json_lines(said)}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(outage, "_QUIET_S", (9999, 9999))
    monkeypatch.setattr(waiting, "_EVERY_S", 0)
    monkeypatch.setattr(waiting, "_ASK_EVERY_S", 0)
    with Store(tmp_path / "state", [subscriptions.INCIDENTS, subscriptions.RESTART]) as store:
        yield Site(tmp_path, store)


def victims(count, first=100):
    return [
        ending(
            str(first + n), user=f"user{n % 5}", nodes=(f"node{n % 3}",), attempt_id=f"a{first + n}"
        )
        for n in range(count)
    ]


@pytest.fixture
def no_canaries(monkeypatch):
    monkeypatch.setattr(waves, "_CALM", Backoff(9999, 9999))


@pytest.mark.usefixtures("no_canaries")
def test_an_outages_jobs_wait_past_a_new_start_and_go_when_it_is_closed_by_hand(site):
    site.fail(*victims(45), cause=Cause.FILESYSTEM)
    site.set()
    site.fail(*victims(2, first=200), cause=Cause.DATA)
    site.fail(*victims(1, first=300), cause=Cause.USER_CODE)
    assert (site.requeued(), site.waiting()) == ([], {"outage": 47})
    assert [each.cause for each in site.said("revised")] == [Cause.FILESYSTEM] * 2
    (incident,) = incidents.still_open(site.store)
    incidents.close(site.store, incident.incident_id, datetime.now(UTC), "By hand.")
    site.until(lambda: len(site.requeued()) == 47)
    restarts = [each for each in site.said("decision") if each.decision == "restarted"]
    assert {(each.waits_for, each.incident_id) for each in restarts} == {
        ("outage", incident.incident_id)
    }
    site.until(lambda: not waits.any_left(site.store))
    assert len(set(site.requeued())) == len(site.requeued())


def test_the_sites_probe_takes_the_place_of_a_canary(site, tmp_path, monkeypatch):
    monkeypatch.setattr(waves, "_CALM", Backoff(0.1, 0.1))
    seen, mended = tmp_path / "seen", tmp_path / "mended"
    site.set(probe_command=["sh", "-c", f"echo $FINISHD_CAUSE >>{seen}; test -e {mended}"])
    site.fail(*victims(9), cause=Cause.FILESYSTEM)
    site.until(lambda: seen.exists() and len(seen.read_text().split()) > 2)
    assert (site.requeued(), set(seen.read_text().split())) == ([], {"filesystem"})
    mended.touch()
    site.until(lambda: len(site.requeued()) == 4)
    site.settle()
    assert site.waiting() == {"outage": 5}


def test_a_canary_that_dies_of_its_own_bug_is_followed_by_another_once_it_is_judged(
    site, monkeypatch
):
    monkeypatch.setattr(waves, "_CALM", Backoff(0.1, 0.1))
    monkeypatch.setattr(waves, "_VERDICT_S", 9999)
    failed = victims(9)
    site.fail(*failed, cause=Cause.FILESYSTEM)
    site.until(site.requeued)
    (first,) = (each for each in failed if each.job_id in site.requeued())
    again = ending(first.job_id, attempt=20, user=first.user, attempt_id="again")
    site.lsf.know([again])
    for _ in range(3):
        site.settle()
    assert len(site.requeued()) == 1
    site.give(verdict(Cause.USER_CODE, again))
    site.until(lambda: len(site.requeued()) == 2)


def test_a_last_wave_that_is_let_go_slowly_leaves_no_job_behind(site, monkeypatch):
    monkeypatch.setattr(waves, "_SETTLE_S", (0, 0))
    monkeypatch.setattr(waves, "_CALM", Backoff(0.1, 0.1))
    failed, tell = victims(9), waiting.Waiting._set_start

    def slowly(*args):
        time.sleep(0.1)
        return tell(*args)

    monkeypatch.setattr(waiting.Waiting, "_set_start", slowly)
    monkeypatch.setattr(loop, "_SHARE_OF_A_STEP_S", 0.05)
    site.lsf.know(failed)
    site.give(*(verdict(Cause.FILESYSTEM, each) for each in failed))

    def all_run():
        site.incidents.step()
        site.loop.step()
        site.lsf.know([each for each in failed if each.job_id in site.requeued()], stat="RUN")
        return len(site.requeued()) == len(failed)

    labs.wait_until(all_run, 30)


def test_in_a_dry_run_an_outage_holds_nothing_and_closes_by_itself(site, monkeypatch):
    site.set(mode="dry-run")
    monkeypatch.setattr(outage, "_QUIET_S", (0, 0))
    site.give(*(verdict(Cause.NETWORK, each) for each in victims(50)))
    site.lsf.know(victims(50))
    site.until(lambda: len(site.said("incident")) == 2)
    assert {each.decision for each in site.said("decision")} == {"would_restart"}
    assert (site.requeued(), site.waiting()) == ([], {})


def test_capped_jobs_go_in_their_turn_and_no_faster_than_the_cap(site):
    site.set(max_per_user=2, cap_window_s=3600)
    site.fail(*(ending(str(n)) for n in range(1, 6)))
    assert (site.requeued(), site.waiting()) == (["1", "2"], {"user_cap": 3})
    site.set(max_per_user=4, cap_window_s=3600)
    site.until(lambda: len(site.requeued()) == 4)
    assert (site.requeued(), site.waiting()) == (["1", "2", "3", "4"], {"user_cap": 1})


def test_no_job_waits_for_longer_than_the_limit(site):
    site.set(max_per_user=1, max_wait_s=2)
    site.fail(ending("1"), ending("2"))
    site.until(lambda: site.requeued() == ["1", "2"])


def test_a_pause_that_keeps_jobs_outlasts_their_limit_and_ends_by_itself(site):
    site.set(max_wait_s=2)
    site.command("pause", "--keep", "--for", "1h")
    site.fail(ending("1"))
    until = time.monotonic() + 3
    site.until(lambda: time.monotonic() > until)
    assert (site.requeued(), site.waiting()) == ([], {"paused": 1})
    assert (
        "run `finishd resume`"
        in finishd("retry", "1", "--state-dir", site.store.path.parent, status=1).stderr
    )
    site.command("pause", "--for", "1s")
    site.until(lambda: site.requeued() == ["1"])
    assert [(each.decision, each.waits_for) for each in site.said("decision")] == [
        ("restarted", "paused")
    ]


def test_a_pause_that_is_made_longer_goes_on_keeping_jobs(site):
    site.command("pause", "--keep", "--for", "1h", "--reason", "storage")
    site.command("pause", "--for", "2h")
    site.fail(ending("1"))
    assert (site.waiting(), brakes.paused(site.store).reason) == ({"paused": 1}, "storage")


def test_retry_passes_cause_age_and_consent_but_no_opt_out_or_cancellation(site):
    site.set(mode="dry-run", max_age_s=1)
    jobs = [ending(str(n)) for n in range(1, 5)]
    site.fail(*jobs, cause=Cause.USER_CODE)
    site.lsf.know([jobs[1]], description="")
    site.lsf.know([jobs[2]], description="finishd:no-restart")
    site.lsf.know([jobs[3]], EXIT_REASON="TERM_OWNER: job killed by owner")
    refused = {"3": ("declined", "opted_out"), "4": ("declined", "cancelled")}
    would = dict.fromkeys("12", ("would_restart", "retry"))
    assert site.retry("--cause", "user_code", "--dry-run", status=1) == would | refused
    assert site.requeued() == []
    done = dict.fromkeys("12", ("restarted", "retry"))
    assert site.retry("1", "2", "3", "4", status=1) == done | refused
    site.retry("1", status=None)
    assert site.requeued() == ["1", "2"]


@pytest.mark.usefixtures("no_canaries")
def test_retry_lets_a_waiting_job_go(site):
    site.fail(*victims(9), cause=Cause.FILESYSTEM)
    assert site.retry("103") == {"103": ("restarted", "retry")}
    site.settle()
    assert (site.requeued(), site.waiting()) == (["103"], {"outage": 8})
    site.until(lambda: site.retry("103", "--dry-run")["103"][0] == "would_restart")


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (("retry",), 2, "Name a job"),
        (("retry", "99"), 1, "no job 99 is stored"),
        (("retry", "--user", "nobody"), 1, "no job"),
        (("retry", "--node", "gpu[01-"), 2, "like gpu01 or gpu[01-08]"),
        (("retry", "--node", "gpu[001-999]"), 2, "at most 256"),
        (("pause", "--for", "soon"), 2, "such as 90m"),
    ],
)
def test_a_mistake_is_explained(site, args, status, said):
    assert said in finishd(*args, "--state-dir", site.store.path.parent, status=status).stderr

"""The notify stage on a real store, with a command that keeps what it is given."""

import re
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from finishd.config.load import load_config
from finishd.model.decision import Decision, DecisionKind, Outcome, Result
from finishd.model.ending import State, attempt_fields
from finishd.model.incident import Ended, Incident, IncidentKind
from finishd.model.message import (
    JobStalled,
    NodeDrained,
    NodeReturned,
    NodeSuspected,
    decision_message,
    finished_message,
    node_message,
    outcome_message,
    stall_message,
    verdict_message,
)
from finishd.model.node import Grounds, NodeReport, Service, Suspicion
from finishd.model.restarts import OpenBreaker
from finishd.model.verdict import Action, Cause, DecidedBy, JobVerdict, Verdict
from finishd.model.watch import StallReport, Status
from finishd.stages import subscriptions
from finishd.stages.notify import courier, ends
from finishd.stages.notify.stage import NotifyStage
from finishd.store import brakes, incidents, messages, nodes, outbox, work
from finishd.store.database import Queue, Store
from tests.support import labs
from tests.support.commands import json_lines
from tests.support.endings import ending

KEEP = 'read -r notice; case $notice in *\\"user\\":\\"bounce\\"*) exit 1;; esac; printf "%s\\n" "$notice" >>"$0"'


class Site:
    def __init__(self, folder):
        self.got = folder / "got"
        self.got.touch()
        flags = {"notify.command": ["sh", "-c", KEEP, str(self.got)], "notify.delay_s": 0}
        self.config = load_config(flags=flags | {"slurm.bin_dir": str(folder)})
        wanted = subscriptions.RESTART, *subscriptions.for_people(self.config)
        self.store = Store(folder / "state", wanted)
        self.stage = NotifyStage(self.store, self.config)

    def fail(self, job_id, cause=Cause.USER_CODE, *, decided=True, **fields):
        ended = ending(job_id, **{"user": "alice"} | fields)
        said = Verdict(
            action=cause.action, cause=cause, summary="S.", advice="A.", decided_by=DecidedBy.RULE
        )
        verdict = verdict_message(JobVerdict.of(ended, said), datetime.now(UTC))
        messages.add(self.store, [finished_message(ended), verdict])
        if decided:
            self.decide(ended, DecisionKind.DECLINED, "not_restartable")
        return ended

    def decide(self, ended, kind, code):
        decision = Decision(**attempt_fields(ended), decision=kind, code=code, reason="R.")
        messages.add(self.store, [decision_message(decision, datetime.now(UTC))])
        work.finish(self.store, Queue.RESTART, work.fresh(self.store, Queue.RESTART, 0, 10_000))

    def notices(self):
        return json_lines(self.got.read_text())

    def until(self, count):
        labs.wait_until(lambda: self.stage.step() is None or len(self.notices()) >= count)
        return self.notices()

    def rest(self):
        """Long enough for a notice that should not come."""
        for _ in range(6):
            self.stage.step()
            time.sleep(0.05)
        return self.notices()


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    with site.store:
        yield site
        site.stage.close()


def test_a_notice_waits_for_the_decision_on_its_job(site):
    ended = site.fail(7, Cause.NETWORK, decided=False)
    assert site.rest() == []
    site.decide(ended, DecisionKind.RESTARTED, "restartable_cause")
    (notice,) = site.until(1)
    assert (notice["kind"], notice["parts"][0]["done"]) == ("restart", "finishd restarted it.")
    assert len(site.rest()) == 1


def test_an_array_is_summed_up_once_and_its_stragglers_send_nothing(site, monkeypatch):
    monkeypatch.setattr(ends, "_RECORDS_LAG_S", 0.6)
    site.fail("7_1", array_id="7")
    site.until(1)
    for task in (2, 3):
        site.fail(f"7_{task}", Cause.GPU_OOM, array_id="7")
        site.stage = NotifyStage(site.store, site.config)
        site.stage.step()
    _, closing = site.until(2)
    assert closing["closing"]
    assert [(each["cause"], each["count"]) for each in closing["parts"]] == [
        ("gpu_oom", 2),
        ("user_code", 1),
    ]
    site.fail("7_4", array_id="7", ended_at=datetime.now(UTC) - timedelta(seconds=5))
    assert len(site.rest()) == 2


def test_the_jobs_that_a_bad_node_ends_and_that_run_again_are_summed_up(site, monkeypatch):
    now = datetime.now(UTC)
    times = dict.fromkeys(("began_at", "opened_at", "last_failure_at"), now)
    facts = {"kind": IncidentKind.NODE, "cause": Cause.GPU_HARDWARE, "nodes": ("gpu7",)}
    where = {"scheduler": ending().scheduler, "cluster": ending().cluster}
    incident = Incident(incident_id="i1", summary="S.", **facts, **where, **times)
    incidents.save(site.store, incident)
    work.finish(site.store, Queue.NOTIFY, work.fresh(site.store, Queue.NOTIFY, 0, 9))

    def victim(job_id, kind, code):
        ended = site.fail(job_id, Cause.GPU_HARDWARE, decided=False)
        incidents.add_victims(site.store, incident, [Ended.of(ended)])
        site.decide(ended, kind, code)

    with monkeypatch.context() as patch:
        patch.setattr(ends.Ends, "is_over", lambda *_: False)
        victim(1, DecisionKind.RESTARTED, "restartable_cause")
        assert "one notice will sum them up" in site.until(1)[0]["footer"]
        for job_id in (2, 3):
            victim(job_id, DecisionKind.RESTARTED, "restartable_cause")
            assert len(site.rest()) == 1
        victim(4, DecisionKind.DECLINED, "no_consent")
        assert site.until(2)[1]["parts"][0]["job_ids"] == ["4"]
    closing = site.until(3)[2]
    assert closing["title"].endswith("3 of your jobs failed, GPU fault; restarted all")
    assert closing["parts"][0]["job_ids"] == ["1", "2", "3"]


def test_a_notice_names_the_jobs_that_it_leaves_out(site):
    causes = [each for each in Cause if each.action is Action.STOP and each is not Cause.CANCELLED]
    for job_id, cause in enumerate([it for it in causes if it is not Cause.COMPLETED][:7]):
        site.fail(job_id + 1, cause)
    site.decide(site.fail(414, Cause.NETWORK, decided=False), DecisionKind.RESTARTED, "retry")
    (notice,) = site.until(1)
    assert notice["title"].endswith("8 of your jobs failed; restarted 1")
    assert notice["footer"].startswith("Left out: 2 other matters, of 7, 414.")


def outage(site, *victims, over):
    now = datetime.now(UTC)
    times = dict.fromkeys(("began_at", "opened_at", "last_failure_at"), now)
    facts = {"kind": IncidentKind.OUTAGE, "cause": Cause.FILESYSTEM, "summary": "S."}
    where = {"scheduler": ending().scheduler, "cluster": ending().cluster}
    incident = Incident(incident_id="o", closed_at=now if over else None, **facts, **where, **times)
    incidents.save(site.store, incident)
    incidents.add_victims(site.store, incident, map(Ended.of, victims))
    for each in victims:
        site.decide(each, DecisionKind.RESTARTED, "restartable_cause")


def test_an_outage_that_was_over_by_the_first_notice_gets_no_second(site):
    outage(site, site.fail(1, Cause.FILESYSTEM, decided=False), over=True)
    site.until(2)
    titles = [each["title"] for each in site.rest() if each["user"]]
    assert titles == ["[finishd] The outage that ended 1 of your jobs is over"]


def test_an_outages_last_notice_tells_how_each_job_stands_by_then(site):
    first = [site.fail(job, Cause.FILESYSTEM, decided=False) for job in (1, 2)]
    outage(site, *first, over=False)
    site.until(2)
    for each in first:
        later = {
            "attempt_id": f"again{each.job_id}",
            "ended_at": each.ended_at + timedelta(hours=1),
        }
        again = site.fail(each.job_id, decided=False, **later)
        fate = (
            (DecisionKind.RESTARTED, "retry") if each is first[0] else (DecisionKind.DECLINED, "x")
        )
        site.decide(again, *fate)
        outcome = Outcome(
            **attempt_fields(again), restart_of=each.attempt_id, result=Result.FAILED_AGAIN
        )
        messages.add(site.store, [outcome_message(outcome, datetime.now(UTC))])
    last = {"attempt_id": "last", "ended_at": first[0].ended_at + timedelta(hours=2)}
    messages.add(site.store, [finished_message(replace(first[0], state=State.COMPLETED, **last))])
    incidents.close(site.store, "o", datetime.now(UTC), "Over.")

    def closing():
        site.stage.step()
        return next((it for it in site.notices() if "of your jobs is over" in it["title"]), None)

    parts = labs.wait_until(closing)["parts"]
    assert [(each["job_ids"], each["done"], each["advice"]) for each in parts] == [
        (["2"], "finishd restarted it. The rerun failed again.", "See why the rerun failed."),
        (["1"], "finishd restarted it. It has completed since.", "Nothing for now."),
    ]


def test_an_owner_who_heard_of_a_stall_hears_that_the_job_completed_after_all(site):
    done, now = ending(5, user="alice", state=State.COMPLETED), datetime.now(UTC)
    report = StallReport(
        **{key: getattr(done, key) for key in ("scheduler", "cluster", "job_id", "user")},
        status=Status.STALLED,
        reason="No progress.",
        summary="It hung.",
        started_at=now,
        looked_at=now,
        stall_id="s",
        cause=Cause.HANG,
    )
    messages.add(site.store, [stall_message(JobStalled, report)])
    site.until(1)
    assert len(site.rest()) == 1
    messages.add(site.store, [finished_message(replace(done, ended_at=now + timedelta(seconds=9)))])
    assert site.until(2)[1]["title"].endswith("has completed after all")
    assert len(site.rest()) == 2


def test_a_forged_record_or_a_quiet_job_tells_nobody(site):
    site.decide(site.fail(1, decided=False), DecisionKind.DECLINED, "wrong_owner")
    site.decide(
        site.fail(2, details={"quiet": True}, decided=False), DecisionKind.RESTARTED, "retry"
    )
    site.fail(3, scheduler="lsf", details={"job_description": "a finishd:quiet"})
    site.fail(4, user=None)
    site.fail(5, user="bob")
    site.until(1)
    assert [each["user"] for each in site.rest()] == ["bob"]


def test_administrators_hear_of_a_node_once_for_each_step_and_of_the_breaker_once(site):
    now = datetime.now(UTC)
    where = {"scheduler": ending().scheduler, "cluster": "a/b"}
    times = dict.fromkeys(("began_at", "opened_at", "last_failure_at"), now)
    incident = Incident(
        incident_id="i1",
        kind=IncidentKind.NODE,
        cause=Cause.GPU_HARDWARE,
        summary="Three failed.",
        nodes=("gpu7",),
        **where,
        **times,
    )
    report = NodeReport(node="gpu7", incident_id="i1", reason="It was drained.", **where)
    incidents.save(site.store, incident)
    messages.add(
        site.store, [node_message(kind, report, now) for kind in (NodeSuspected, NodeDrained)]
    )
    site.until(1)
    messages.add(site.store, [node_message(NodeReturned, replace(report, reason="Back."), now)])
    incidents.close(site.store, "i1", now, "Back.")
    site.until(2)
    brakes.set_breaker(
        site.store, OpenBreaker(**where, opened_at=now, until=now + timedelta(hours=1))
    )
    site.until(3)
    assert [(each["user"], each["title"]) for each in site.rest()] == [
        (None, "[a/b] Node gpu7 was drained: GPU fault"),
        (None, "[a/b] Node gpu7 is back"),
        (None, "[a/b] The restart breaker is open"),
    ]


def test_a_node_that_is_cleared_before_anybody_has_heard_of_it_is_no_news(site):
    now, where = datetime.now(UTC), {"scheduler": ending().scheduler, "cluster": "a"}
    times = dict.fromkeys(("began_at", "opened_at", "last_failure_at"), now)
    for node in ("gpu1", "gpu2"):
        facts = {"kind": IncidentKind.NODE, "cause": Cause.NODE_FAILURE, "nodes": (node,)}
        incidents.save(
            site.store, Incident(incident_id=node, summary="S.", **facts, **where, **times)
        )
        report = NodeReport(node=node, incident_id=node, reason="R.", **where)
        messages.add(site.store, [node_message(NodeSuspected, report, now)])
    incidents.close(site.store, "gpu1", now, "Its failures were the start of an outage.")
    assert site.until(1)[0]["title"] == "[a] Node gpu2 is suspect: node failure"


def test_the_notice_of_an_outage_names_a_node_that_was_drained_for_its_start(site):
    now, where = datetime.now(UTC), {"scheduler": ending().scheduler, "cluster": "a"}

    def incident(name, kind, cause, ago_s):
        at = now - timedelta(seconds=ago_s)
        times = dict.fromkeys(("began_at", "opened_at", "last_failure_at"), at)
        facts = {"kind": kind, "cause": cause, "nodes": (name,), "summary": "S."}
        incidents.save(site.store, Incident(incident_id=name, **facts, **where, **times))

    for node, cause, ago_s in [
        ("first", Cause.NODE_FAILURE, 60),
        ("old", Cause.NODE_FAILURE, 3600),
        ("gpus", Cause.GPU_HARDWARE, 60),
    ]:
        incident(node, IncidentKind.NODE, cause, ago_s)
        held = {"grounds": Grounds.USERS, "service": Service.DRAINED}
        nodes.save(site.store, Suspicion(incident_id=node, node=node, **held, **where))
    incident("all", IncidentKind.OUTAGE, Cause.FILESYSTEM, 0)
    summary = site.until(1)[0]["parts"][0]["summary"]
    assert re.findall(r"drained (\w+) just before", summary) == ["first"]


def test_one_bad_address_holds_up_nobody_and_is_given_up_in_the_end(site, monkeypatch):
    site.fail(1, user="bounce")
    labs.wait_until(lambda: site.stage.step() is None or site.stage.health().problem)
    site.fail(2)
    site.until(1)
    site.rest()
    health = site.stage.health()
    assert (health.problem, "refuses some notices" in health.warning) == (None, True)
    monkeypatch.setattr(courier, "_BOUNCES_AFTER_S", 0)
    labs.wait_until(lambda: site.stage.step() is None or not outbox.piles(site.store))
    assert len(site.notices()) == 1


@settings(max_examples=25)
@given(
    st.lists(
        st.one_of(
            st.tuples(st.sampled_from(["alice", "bob", "carol"]), st.integers(1, 3)),
            st.sampled_from(["step", "crash"]),
        ),
        max_size=20,
    )
)
def test_users_who_share_job_ids_each_hear_of_their_own_jobs_alone(tmp_path_factory, events):
    site, owners = Site(tmp_path_factory.mktemp("site")), set()
    with site.store:
        for number, event in enumerate(events):
            if event == "crash":
                site.stage.close()
                site.stage = NotifyStage(site.store, site.config)
            elif event == "step":
                site.stage.step()
            else:
                user, job_id = event
                owners.add(user)
                site.fail(job_id, user=user, name=f"of {user}", attempt_id=f"a{number}")
        labs.wait_until(lambda: site.stage.step() is None or site.stage.idle())
        site.stage.close()
    assert {each["user"] for each in site.notices()} == owners
    for notice in site.notices():
        assert {part["name"] for part in notice["parts"]} == {f"of {notice['user']}"}


def test_a_node_that_came_back_and_failed_again_is_told_in_order(site):
    now = datetime.now(UTC)
    where = {"scheduler": ending().scheduler, "cluster": "a"}
    for incident_id, at, kinds in [
        ("old", now - timedelta(seconds=9), (NodeSuspected, NodeDrained, NodeReturned)),
        ("new", now, (NodeSuspected,)),
    ]:
        times = dict.fromkeys(("began_at", "opened_at", "last_failure_at"), at)
        facts = {"kind": IncidentKind.NODE, "cause": Cause.GPU_HARDWARE, "nodes": ("gpu7",)}
        incident = Incident(incident_id=incident_id, summary="S.", **facts, **where, **times)
        incidents.save(site.store, incident)
        report = NodeReport(node="gpu7", incident_id=incident_id, reason="R.", **where)
        messages.add(site.store, [node_message(kind, report, at) for kind in kinds])
    incidents.close(site.store, "old", now, "Back.")
    new, old = site.until(1)[0]["parts"]
    assert new["heading"] == "Node gpu7 is suspect: GPU fault"
    assert old["heading"] == "An earlier incident of gpu7 is over"
    assert "It was drained at" in old["summary"]


def test_a_failure_is_no_news_once_somebody_has_rerun_the_job_to_its_end(site):
    failed = site.fail(1)
    later = failed.ended_at + timedelta(seconds=5)
    rerun = replace(failed, attempt_id="again", ended_at=later, state=State.COMPLETED)
    messages.add(site.store, [finished_message(rerun)])
    site.fail(2)
    site.until(1)
    assert [part["job_ids"] for each in site.rest() for part in each["parts"]] == [["2"]]

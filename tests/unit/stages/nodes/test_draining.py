"""The stage on a real store, with a sinfo and a scontrol that keep their nodes in a folder."""

import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from finishd.config.load import load_config
from finishd.config.nodes import NodesConfig
from finishd.config.restart import Mode
from finishd.model.ending import Scheduler, State
from finishd.model.incident import Incident, IncidentKind
from finishd.model.node import Grounds, NodeState, Service, Suspicion
from finishd.model.restarts import Pause
from finishd.model.verdict import Cause
from finishd.policy.drain import Code, Scene, refuse_drain
from finishd.stages.nodes import drainer
from finishd.stages.nodes.reasons import DrainReasons
from finishd.stages.nodes.stage import NodeStage
from finishd.store import brakes, incidents, nodes
from tests.support.verdicts import NOW
from tests.unit.stages.nodes.cluster import GPU, USERS, Cluster

SINFO = """#!/bin/sh
cd {0}; echo sinfo >>calls
for node in $(ls nodes); do echo "$node|batch|$(cat nodes/$node)"; done
[ ! -e then ] || {{ sh then; rm then; }}
"""
SCONTROL = """#!/bin/sh
cd {0}
[ "$1" = update ] || {{ echo 'ClusterName = alpha'; exit; }}
echo "$*" >>calls
[ ! -e refuse ] || {{ echo 'slurm_update error: Invalid user id' >&2; exit 1; }}
echo "drained|root|${{4#Reason=}}" >nodes/${{2#NodeName=}}
"""


class Site(Cluster):
    def __init__(self, store, folder):
        super().__init__(store, now=datetime.now(UTC) - timedelta(seconds=100))
        self.folder = folder
        (folder / "nodes").mkdir()
        for name, text in (("sinfo", SINFO), ("scontrol", SCONTROL), ("squeue", "")):
            (folder / name).write_text(text.format(folder))
            (folder / name).chmod(0o755)
        (folder / "calls").touch()
        for node in ("n1", "n2", "n3"):
            self.set(node)

    def set(self, node, state="idle|Unknown|none"):
        (self.folder / "nodes" / node).write_text(f"{state}\n")

    def look(self, drain="enforce", **settings):
        """As a daemon that has just started."""
        flags = {f"nodes.{key}": value for key, value in settings.items()}
        flags |= {"nodes.drain": drain, "slurm.bin_dir": str(self.folder)}
        stage = NodeStage(self.store, load_config(None, flags))
        while not stage.step():
            pass
        return stage

    def calls(self):
        return (self.folder / "calls").read_text().splitlines()

    def drains(self):
        return [each.split()[1].partition("=")[2] for each in self.calls() if each != "sinfo"]

    def code(self, node):
        return self.entry(node).suspicion.code


@pytest.fixture
def site(store, tmp_path):
    return Site(store, tmp_path)


def test_no_command_is_run_while_no_node_is_suspect_or_with_draining_off(site):
    site.look()
    site.break_gpus("n1")
    site.look("off")
    assert (site.calls(), site.code("n1")) == ([], "off")


def test_by_default_it_only_says_what_it_would_do(site):
    site.break_gpus("n1")
    site.break_gpus("n2")
    site.look(drain=None)
    assert (site.drains(), site.code("n1"), site.code("n2")) == ([], "dry_run", "cap")


def test_a_node_is_drained_once_with_a_reason_that_no_user_wrote(site):
    for user in ("State=DOWN", "x\ny", "x\ny"):
        site.end("n1", user, GPU)
    site.look()
    site.look()
    reason = f"finishd: gpu_hardware seen by 2 users, incident {site.entry('n1')[1].incident_id}"
    assert [each for each in site.calls() if each != "sinfo"] == [
        f"update NodeName=n1 State=DRAIN Reason={reason}"
    ]
    assert site.events() == [("suspected", "n1"), ("drained", "n1")]


def test_a_return_voids_old_evidence_and_makes_room_under_the_cap(site):
    site.break_gpus("n1")
    site.break_gpus("n2")
    site.look()
    assert (site.drains(), site.code("n2")) == (["n1"], "cap")
    site.set("n1")
    site.look()
    assert (site.drains(), site.suspects()) == (["n1", "n2"], ["n2"])
    assert ("returned", "n1") in site.events()
    site.break_gpus("n1")  # They ended before the return, and are only heard of now.
    assert site.suspects() == ["n2"]


def test_on_probation_two_failures_of_two_users_are_enough(site):
    site.break_gpus("n1")
    site.look()
    site.set("n1")
    site.look()
    site.now = datetime.now(UTC)
    site.end("n1", "ann", GPU)
    site.end("n1", "bob", GPU)
    site.look()
    assert site.drains() == ["n1", "n1"]


@pytest.mark.parametrize(
    "state", ["drained|root|NHC: a|b", "down*|Unknown|none", "mixed@|eve|soon"]
)
def test_the_reason_of_somebody_else_is_kept(site, state):
    site.break_gpus("n1")
    site.set("n1", state)
    site.look()
    assert (site.drains(), site.code("n1")) == ([], "other_reason")
    assert state.split("|", 2)[2].replace("none", "no reason") in site.entry("n1").suspicion.reason


def test_a_reason_that_comes_while_the_intent_is_written_is_kept_too(site):
    site.break_gpus("n1")
    (site.folder / "then").write_text("echo 'drained|root|mine' >nodes/n1")
    site.look()
    assert (site.drains(), site.entry("n1").suspicion.service) == ([], Service.TAKEN_OUT)


def test_a_lost_node_is_not_drained_and_shows_the_schedulers_reason(site):
    for user in USERS:
        site.end("n1", user, Cause.NODE_FAILURE, state=State.NODE_FAIL)
    site.look()
    assert site.code("n1") == "lost_node"
    site.set("n1", "down*|slurm(64030)|Not responding")
    site.look()
    assert "'Not responding' from slurm." in site.entry("n1").suspicion.reason
    site.set("n1")
    site.look()
    assert (site.drains(), site.suspects()) == ([], [])


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("draining|root|NHC: check_hw_ib: No IB port is ACTIVE", Cause.NODE_FAILURE),
        ("drained|root|NHC: check_nv_gpu_count failed", GPU),
        ("inval|slurm|gres/gpu count reported lower than configured (3 < 4)", GPU),
        ("drained|root|GPU driver upgrade", Cause.UNKNOWN),
        ("drained|root|Kill task failed", Cause.UNKNOWN),
        ("drained|root|lent to the library with gpu07", Cause.UNKNOWN),
        ("idle|root|had an Xid last week", Cause.UNKNOWN),
    ],
)
def test_a_health_checks_reason_explains_a_fresh_failure_that_nothing_else_does(site, state, cause):
    old = site.end("n2", "ann", Cause.UNKNOWN, after_s=-600)
    job = site.end("n1 n2", "ann", Cause.UNKNOWN, after_s=600)
    bug, elsewhere = site.end("n2", "bob", Cause.USER_CODE), site.end("n3", "cy", Cause.UNKNOWN)
    site.set("n2", state)
    config = load_config(None, {"slurm.bin_dir": str(site.folder)})
    DrainReasons(site.store, config).look(site.now)
    verdicts = [site.story(each).verdict for each in (job, old, bug, elsewhere)]
    assert [each.cause for each in verdicts] == [cause, "unknown", "user_code", "unknown"]
    assert verdicts[0].suspect_nodes == (() if cause is Cause.UNKNOWN else ("n2",))


def test_a_pause_holds_the_drain_back(site):
    site.break_gpus("n1")
    brakes.pause(site.store, Pause(since=site.now, by="root", reason=None))
    site.look()
    assert (site.drains(), site.code("n1")) == ([], "paused")
    brakes.resume(site.store, site.now)
    site.look()
    assert site.drains() == ["n1"]


def test_nothing_is_drained_during_an_outage_or_for_what_failed_in_it(site):
    site.break_gpus("n1")
    for number, user in enumerate(USERS * 2):
        site.end(f"n{2 + number % 3}", user, Cause.FILESYSTEM)
    (outage,) = incidents.still_open(site.store, IncidentKind.OUTAGE)
    site.look()
    incidents.close(site.store, outage.incident_id, site.now, "Over.")
    site.look()
    assert (site.drains(), site.code("n1")) == ([], "outage")
    site.end("n1", "ann", GPU)
    site.look()
    assert site.drains() == ["n1"]


@pytest.mark.parametrize("step", ["_look", "_command", "_drained"])
def test_a_crash_at_any_step_drains_once(site, monkeypatch, step):
    site.break_gpus("n1")
    real = getattr(drainer.Drainer, step)

    def crash(*args):
        if site.entry("n1").suspicion.service is Service.DRAINING:
            raise KeyboardInterrupt
        return real(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(drainer.Drainer, step, crash)
        site.look()
    site.look()
    assert (site.drains(), site.events()[1:]) == (["n1"], [("drained", "n1")])


def test_an_old_intent_does_not_drain_a_node_that_a_person_may_have_returned(site):
    site.break_gpus("n1")
    intent = {"service": Service.DRAINING, "out_at": site.now - timedelta(hours=1)}
    nodes.save(site.store, replace(site.entry("n1").suspicion, **intent))
    site.look()
    assert (site.drains(), site.suspects()) == ([], [])


def test_a_refusal_is_shown_and_not_tried_again_at_once(site):
    site.break_gpus("n1")
    (site.folder / "refuse").touch()
    stage = site.look()
    assert (site.drains(), site.code("n1")) == (["n1"], "refused")
    assert "Invalid user id" in stage.health().problem


def test_a_node_of_another_cluster_is_left_alone(site):
    site.break_gpus("n1", cluster="beta")
    site.look()
    assert (site.calls(), site.code("n1")) == ([], "other_cluster")


def test_the_sites_command_drains_on_any_scheduler_and_closing_the_incident_returns(site):
    for node in ("-rf", "h1", "h2"):
        site.break_gpus(node, scheduler=Scheduler.LSF, after_s=0.1)
    site.look()
    assert site.code("h1") == "no_command"
    note = f"import sys; print(*sys.argv[1:], file=open('{site.folder}/calls', 'a'))"
    command = [sys.executable, "-c", note]
    site.look(drain_command=command)
    assert [site.code(node) for node in ("-rf", "h1", "h2")] == ["bad_name", "drained", "cap"]
    assert site.calls() == [f"h1 {site.entry('h1').suspicion.reason}"]
    incidents.close(site.store, site.entry("h1").incident.incident_id, site.now, "Mended.")
    site.look(drain_command=command)
    assert site.events()[-2:] == [("returned", "h1"), ("drained", "h2")]


@given(
    st.lists(st.sets(st.sampled_from("abc"), min_size=1), min_size=1, max_size=40),
    st.integers(0, 100),
)
def test_no_partition_ever_has_more_drained_than_its_cap_and_one_node_always_can_be(parts, percent):
    config = NodesConfig(drain=Mode.ENFORCE, max_drained_percent=percent)
    states = {f"n{n}": NodeState(state="idle", partitions=(*each,)) for n, each in enumerate(parts)}
    where = {"incident_id": "i", "scheduler": Scheduler.SLURM, "cluster": "c"}
    times = dict.fromkeys(("began_at", "opened_at", "last_failure_at"), NOW)
    incident = Incident(kind=IncidentKind.NODE, cause=GPU, summary="", **where, **times)
    for node, state in states.items():
        suspicion = Suspicion(node=node, grounds=Grounds.USERS, witnesses=2, **where)
        scene = Scene(now=NOW, states=states)
        alone = replace(suspicion, witnesses=1)
        assert refuse_drain(alone, incident, scene, config).code is Code.ONE_USER
        if not refuse_drain(suspicion, incident, scene, config):
            states[node] = replace(state, out=True, reason="finishd: x")
    assert states["n0"].out
    for name in "abc":
        out = [each.out for each in states.values() if name in each.partitions]
        assert sum(out) <= max(1, len(out) * percent / 100)

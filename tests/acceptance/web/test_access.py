"""Nothing is open by default, and another user's job looks like no job."""

import grp
import pwd
import re
from datetime import UTC, datetime

import pytest
from msgspec.structs import asdict, replace

from finishd.model import message
from finishd.model.ending import attempt_fields
from finishd.model.incident import Ended, Incident, IncidentKind
from finishd.model.live import LiveJob, Phase
from finishd.model.node import Grounds, KernelFault, NodeState, Suspicion
from finishd.model.restarts import Pause
from finishd.model.stop import Stop, StopStep
from finishd.model.verdict import Cause, RevisedVerdict, Revision
from finishd.model.waiting import Wait
from finishd.model.watch import StallReport, Standing, Status
from finishd.policy.drain_reasons import revise
from finishd.stages.incidents.blame import blame
from finishd.store import brakes, kernel_faults, messages, nodes, stops, waits, watched
from finishd.store.database import Store
from finishd.web.identity import SECRET_HEADER, USER_HEADER
from samples.cluster import Cluster, verdict_on
from tests.acceptance.web.conftest import NO_CONFIG
from tests.acceptance.web.routes import addresses
from tests.support.labs import USER
from tests.support.web import ADMIN, SECRET, as_user, behind_a_proxy, serving

NOW = datetime.now(UTC).replace(microsecond=0)
WHERE = {"scheduler": "slurm", "cluster": "demo"}
# Alice's are 71 to 79. Job 81 is an id that she had before Bob, and 88 an array.
NAMES = {
    "job_id": ["71", "72", "73", "74", "74_1", "75", "79", "81", "82", "83", "85", "88", "90"],
    "incident_id": ["shared", "hers", "silence", "none"],
    "node": ["gpu001", "gpu002", "none"],
}
QUERIES = (
    *("", "user=alice", "user=alice&user=bob", "q=llama", "q=71", "q=74", "q=81", "limit=1"),
    *("node=gpu002", "incident=shared", "incident=hers", "failed=true", "status=stalled"),
    *(f"fingerprint={verdict_on('bug').fingerprint}", "order=users", "open=true", "cursor=1"),
)


def incident(incident_id, kind=IncidentKind.OUTAGE, **fields):
    times = dict.fromkeys(("began_at", "opened_at", "last_failure_at"), NOW)
    about = {"cause": Cause.FILESYSTEM, "summary": "Many jobs failed."} | times | fields
    return Incident(incident_id=incident_id, kind=kind, **WHERE, **about)


def stalled(store, job_id, user, **fields):
    about = {"job_id": job_id, "user": user, "started_at": NOW, "looked_at": NOW, "gpus": 8}
    it = Standing(**WHERE, **about, status=Status.STALLED, reason=f"{user} is silent.", **fields)
    watched.save(store, [watched.Row(f"slurm/{job_id}/0", it, 1e11, b"")])
    report = StallReport(**asdict(it), stall_id=job_id, cause=Cause.HANG, summary=it.reason)
    messages.add(store, [message.stall_message(message.JobStalled, report)])


def write(folder, *, with_alice):
    """Bob's jobs are the same either way. With Alice, all that is shared tells of her."""
    cluster = Cluster(NOW)
    her = "alice" if with_alice else "somebody"

    def end(user, job_id, fault, node="gpu001", **fields):
        cluster.random.seed(job_id)
        at = cluster.ago(minutes=200 - int(job_id[:2]) + (user == "alice"))
        return cluster.end(user, [node], at, 1, fault, job_id=job_id, **fields)[1]

    his = [end("bob", "81", "bug"), end("bob", "82", "missing"), end("bob", "83", "ecc")]
    end("bob", "88_1", None, array_id="88")
    changes = {"revived_jobs": ["73"] * with_alice}
    warnings = ("Stranded: 72.",) * with_alice
    cluster.decide(his[0], "has_successor", f"It is {her}'s.", warnings=warnings, changes=changes)
    hers = []
    if with_alice:
        hers = [end("alice", "71", "missing"), end("alice", "73", "ecc", "gpu002")]
        cluster.settle(end("alice", "72", "bug"))
        for job_id in ("81", "74_1", "88_2"):
            end("alice", job_id, "bug", array_id=job_id[:2])
        unowned = replace(hers[0].ending, user=None, job_id="79", attempt_id="unowned")
        cluster.told.append(message.finished_message(unowned))
    with Store(folder) as store:
        messages.add(store, cluster.in_order())
        victims = [his[1], *hers[:1]]
        shared = incident("shared", summary=f"{len(victims)} jobs, of {her}.", likeness="data")
        blame(store, shared, [Ended.of(it.ending, it) for it in victims], NOW)
        for each in victims:
            held = {"code": "outage", "incident_id": "shared", "since": 0, "until": 2e9}
            waits.save(store, Wait(**attempt_fields(each.ending), **held))
        before = {"previous_cause": Cause.NETWORK, "previous_summary": f"An outage of {her}."}
        corrected = Revision(revision_id="1", corrected_by=her, **before)
        revised = RevisedVerdict.revising(his[2], corrected)
        messages.add(store, [message.revised_message(revised, NOW)])
        drained = {"gpu001": NodeState(state="drain", out=True, reason=f"GPU fault, says {her}")}
        by_the_node = revise(replace(his[0], cause=Cause.UNKNOWN), drained)
        messages.add(store, [message.revised_message(by_the_node, NOW)])
        brakes.pause(store, Pause(since=NOW, by=her, reason=f"{her} asked"))
        stalled(store, "85", "bob", incident_id="silence")
        live = LiveJob(job_id="85", user="bob", phase=Phase.RUNNING)
        refused = {"step": StopStep.DECLINED, "code": "paused", "reason": f"Paused by {her}."}
        stops.save(
            store, Stop(**WHERE, live=live, verdict=verdict_on("hang"), looked_at=0, **refused)
        )
        blame(store, incident("silence", IncidentKind.SILENCE, users=("bob", her)), [], NOW)
        if with_alice:
            stalled(store, "75", "alice", incident_id="silence")
            bad = incident("hers", IncidentKind.NODE, nodes=("gpu002",))
            blame(store, bad, [Ended.of(hers[1].ending, hers[1])], NOW)
            nodes.save(
                store, Suspicion(incident_id="hers", **WHERE, node="gpu002", grounds=Grounds.USERS)
            )
            xid = {"xid": 31, "gpu": None, "lasting": False, "meaning": "", "trusted": True}
            kernel_faults.add(store, [KernelFault(host="gpu001", at=NOW, text="name=alice", **xid)])
    return folder


def served(folder, *, with_alice):
    state = write(folder / "state", with_alice=with_alice)
    return serving("--state-dir", state, env=NO_CONFIG | behind_a_proxy(folder))


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with served(tmp_path_factory.mktemp("both"), with_alice=True) as server:
        yield server


def timeless(response):
    """But for the clock, on which the charts depend too."""
    text = re.sub(r'As of \S+|<time.*?</time>|"(since|until|start)":"[^"]*"', "", response.text)
    return response.status_code, re.sub(r'<svg.*?</svg>|"trend":\[.*?\]', "", text, flags=re.DOTALL)


def test_on_every_route_another_user_gets_what_he_would_if_the_owner_had_no_jobs(both, tmp_path):
    [hers] = both.api("/attempts", "alice", q="72")["items"]
    queries = (*QUERIES, f"cursor={hers['ending']['attempt_id']}:72")
    told = 0
    with served(tmp_path, with_alice=False) as alone:
        for address in addresses(NAMES, queries):
            response = both.get(address, "bob")
            assert timeless(response) == timeless(alone.get(address, "bob")), address
            assert response.status_code in (200, 400, 403, 404), address
            assert "alice" in address or "alice" not in response.text, address
            told += "resnet-sweep" in response.text
    assert told > 20


def test_those_routes_show_her_jobs_to_an_administrator_and_to_her(both):
    for address in addresses(
        {"job_id": ["71", "74", "75", "81"], "incident_id": ["shared"], "node": ["gpu002"]}
    ):
        assert re.search("alice|gpu002|llama|7[1-5]", both.get(address).text), address
    assert {each["ending"]["job_id"] for each in both.every("/attempts", "alice")} == {
        *("71", "72", "73", "74_1", "81", "88_2")
    }
    assert [len(both.api("/jobs/81", who)["attempts"]) for who in (ADMIN, "alice", "bob")] == [
        2,
        1,
        1,
    ]
    assert both.api("/jobs/79")["attempts"]


def test_of_an_incident_an_owner_learns_only_that_it_touched_him(both):
    found = both.api("/incidents/shared", "bob")
    said = {"incident_id": "shared", "kind": "outage", "cause": "filesystem", "open": True}
    assert found["incident"] == said | {"waiting": 1, "details": None}
    [story] = found["attempts"]["items"]
    assert story["verdict"]["summary"].endswith("An outage is the likely cause.")


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {USER_HEADER: "alice"},
        {USER_HEADER: ADMIN, SECRET_HEADER: SECRET[:-1]},
        {USER_HEADER: ADMIN, SECRET_HEADER: "é".encode()},
        {USER_HEADER: "", SECRET_HEADER: SECRET},
        {USER_HEADER: "(null)", SECRET_HEADER: SECRET},
        [(USER_HEADER, ADMIN), *as_user("bob").items()],
        {"Authorization": f"Bearer {SECRET}"},
    ],
)
def test_without_credentials_every_route_is_closed(both, headers):
    for address in [*addresses(NAMES), "/api/v1/openapi.json", "/logs", "/healthz", "/?as=alice"]:
        response = both.get(address, headers=headers)
        assert response.status_code == 401, address
        assert not re.search("alice|llama|gpu00", response.text), address


def test_only_an_administrator_sees_the_page_as_another_user(both):
    assert both.get("/api/v1/attempts?as=alice", "bob").status_code == 403
    assert both.api("/attempts?as=bob") == both.api("/attempts", "bob")
    assert both.get("/report?as=bob").status_code == 403
    links = re.findall(r'href="(/(?!static)[^"]*)"', both.get("/jobs/82?as=bob").text)
    assert [each for each in links if "as=bob" not in each] == ["/"]


def test_a_group_can_be_administrators(sample, tmp_path):
    group = grp.getgrgid(pwd.getpwnam(USER).pw_gid).gr_name
    env = behind_a_proxy(tmp_path) | {"FINISHD_WEB_ADMINS": f"@{group},@no-such-group"}
    with serving("--state-dir", sample, env=env) as server:
        users = (USER, "alice", f"@{group}")
        assert [server.get("/nodes", each).status_code for each in users] == [200, 403, 403]


def test_alone_it_opens_to_the_printed_token_and_believes_no_header(sample):
    with serving("--state-dir", sample) as server:
        [token] = re.findall(
            rf"^  {server.url}/\?token=(\w+)$", server.process.printed(), re.MULTILINE
        )
        for address in addresses(NAMES):
            assert server.get(address, ADMIN).status_code == 401
        assert server.get(f"/?token={token[:-1]}").status_code == 401
        assert server.get("/api/v1/nodes", headers={"Authorization": f"Bearer {token}"}).is_success
        assert server.get(f"/api/v1/nodes?token={token}").is_success
        assert not server.client.cookies
        opened = server.get(f"/jobs?token={token}")
        assert "HttpOnly" in opened.headers["Set-Cookie"]
        assert token not in opened.text + server.process.log()
        assert server.get("/nodes").is_success

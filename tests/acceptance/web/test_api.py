"""The API keeps to its description, and agrees with the commands."""

import itertools
import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import jsonschema
import openapi_spec_validator
import pytest

from finishd.model.ending import Scheduler
from finishd.model.message import finished_message, revised_message
from finishd.model.verdict import Cause, DecidedBy, RevisedVerdict, Revision
from finishd.store import messages
from finishd.store.database import Store
from finishd.web.screens import SCREENS
from samples.troubles import ARRAY, RESTARTED, STALLED
from tests.support.commands import finishd, json_lines
from tests.support.endings import ending
from tests.support.web import ADMIN


@pytest.fixture(scope="module")
def described(site):
    return site.api("/openapi.json")


def fits(response, operation, described):
    """A field that is not described is an error too."""
    schemas = described["components"]["schemas"]
    closed = {
        name: each | {"additionalProperties": False} if "properties" in each else each
        for name, each in schemas.items()
    }
    content = operation["responses"][str(response.status_code)]["content"]
    schema = content[response.headers["Content-Type"]]["schema"]
    validator = jsonschema.Draft202012Validator(schema | {"components": {"schemas": closed}})
    validator.validate(response.json())
    return response.status_code


def test_the_description_is_valid_and_has_every_path(described):
    openapi_spec_validator.validate(described)
    assert len(described["paths"]) == len(SCREENS)


def test_every_answer_and_refusal_is_as_described(site, described):
    names = {
        "{job_id}": [RESTARTED, ARRAY, STALLED, "none"],
        "{incident_id}": [each["incident_id"] for each in site.every("/incidents")],
        "{node}": ["gpu017", "none"],
    }
    statuses = set()
    for (path, item), user in itertools.product(described["paths"].items(), (ADMIN, "alice", None)):
        part = path.rpartition("/")[2]
        for name, query in itertools.product(names.get(part, [part]), ("", "?unknown=1")):
            response = site.get(f"/api/v1{path.replace(part, name)}{query}", user)
            statuses.add(fits(response, item["get"], described))
    assert statuses == {200, 400, 401, 403, 404}


def test_every_described_parameter_is_taken_and_odd_values_break_nothing(site, described):
    odd = [
        "\0",
        "'%_\\",
        "é" * 50,
        "x" * 1001,
        "-1",
        "9" * 30,
        "0001-01-01",
        "1e99d",
        "[",
        "a:b",
        ".",
    ]
    for path, item in described["paths"].items():
        for parameter in (each for each in item["get"]["parameters"] if each["in"] == "query"):
            schema = parameter["schema"].get("items", parameter["schema"])
            if "$ref" in schema:
                schema = described["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
            for value in schema.get("enum", []):
                response = site.get(f"/api/v1{path}", params={parameter["name"]: value})
                assert response.status_code == 200 or "No such job" in response.text
            for value in odd:
                response = site.get(f"/api/v1{path}", params={parameter["name"]: value})
                assert fits(response, item["get"], described) < 500, (path, parameter, value)
                assert "no parameter" not in response.text


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("cause=oom", "Bad value for `cause`: choose from gpu_hardware, network"),
        ("usr=bob", "did you mean user?"),
        ("since=lately", "`since`: give an age such as 12h"),
        ("since=1h&until=2h", "must be earlier"),
        ("limit=0", "`limit`: expected `int` >= 1"),
        ("node=n[1-999]", "name up to 256 nodes"),
        ("cursor=5", "the `next` of the page before"),
    ],
)
def test_a_bad_parameter_is_named_with_the_remedy(site, query, said):
    response = site.get(f"/api/v1/attempts?{query}")
    assert response.status_code == 400
    assert said in response.json()["message"]


@pytest.mark.parametrize(
    "filters",
    [{}, {"user": "bob", "cause": "gpu_oom"}, {"node": "gpu[010-020]"}, {"decision": "restarted"}],
)
def test_the_pages_of_attempts_add_up_to_what_the_command_lists(site, sample, filters):
    flags = [f"--{name}={value}" for name, value in filters.items()]
    listed = json_lines(finishd("jobs", "-n0", "--json", "--state-dir", sample, *flags).stdout)
    assert len(listed) > 3
    assert list(site.every("/attempts", limit=min(len(listed) // 3, 200), **filters)) == listed


@pytest.mark.parametrize("path", ["/running", "/incidents", "/nodes", "/failures"])
def test_every_list_is_paged(site, path):
    def names(**params):
        return [str(each).partition("'trend'")[0] for each in site.every(path, **params)]

    assert len(site.api(path, limit=2)["items"]) == 2
    assert names(limit=2) == names(limit=100)


def test_a_search_finds_a_job_an_array_or_a_name(site):
    def found(text):
        return [each["ending"] for each in site.every("/attempts", q=text, limit=200)]

    assert [each["job_id"] for each in found(RESTARTED)] == [RESTARTED] * 3
    assert len(found(ARRAY)) == sum(site.api(f"/jobs/{ARRAY}")["causes"].values()) == 40
    assert {each["name"] for each in found("Protein")} == {"protein-fold"}


@pytest.mark.parametrize("user", [ADMIN, "alice"])
def test_groups_are_the_sums_of_their_attempts(site, user):
    since = (datetime.now(UTC) - timedelta(days=20)).isoformat()
    expected = defaultdict(list)
    for story in site.every("/attempts", user, since=since, failed=True, limit=200):
        verdict = story["verdict"]
        expected[verdict["fingerprint"] or "none", verdict["cause"]].append(story["ending"])
    groups = list(site.every("/failures", user, since=since, order="cost"))
    assert len(groups) == len(expected) > 5
    assert groups == sorted(groups, key=lambda each: -each["gpu_hours"])
    for group in groups:
        endings = expected[group["fingerprint"], group["cause"]]
        assert group["attempts"] == sum(group["trend"]) == len(endings)
        assert group["users"] == len({each["user"] for each in endings})
        assert group["first_at"] <= min(each["ended_at"] for each in endings)
        assert group["last_at"] == max(each["ended_at"] for each in endings)
        hours = sum(each["gpus"] * each["elapsed_s"] for each in endings) / 3600
        assert group["gpu_hours"] == pytest.approx(hours, abs=1e-3)


def test_the_report_is_that_of_the_command(site, sample):
    period = [(datetime.now(UTC) - timedelta(days=days)).isoformat() for days in (15, 0.01)]
    flags = "--since", period[0], "--until", period[1], "--state-dir", sample
    printed = json.loads(finishd("report", "failures", "--json", *flags).stdout)
    report = site.api("/report", since=period[0], until=period[1])["report"]
    assert report["incidents"]
    assert report == {name: printed[name] for name in report}
    assert site.api("/report", since="2001-01-01", until="2001-02-01")["report"] is None


def test_everything_follows_a_corrected_verdict(own_site, state):
    with Store(state) as store:
        old = next(it.data for it in messages.about_job(store, RESTARTED) if it.kind == "verdict")
        revision = Revision(
            revision_id="1", corrected_by="rosa", previous_cause=old.cause, previous_summary="Old."
        )
        changes = {"cause": Cause.NUMERICAL, "decided_by": DecidedBy.PERSON, "summary": "A NaN."}
        revised = RevisedVerdict.revising(old, revision, **changes)
        messages.add(store, [revised_message(revised, datetime.now(UTC))])
    [story] = own_site.every("/attempts", cause="numerical")
    assert story["ending"]["attempt_id"] == old.attempt_id
    [group] = [each for each in own_site.every("/failures") if each["cause"] == "numerical"]
    assert (group["attempts"], group["summary"]) == (1, "A NaN.")
    assert "numerical" in [each["name"] for each in own_site.api("/report")["report"]["by_cause"]]
    assert "Corrected by rosa" in own_site.get(f"/jobs/{RESTARTED}").text
    assert "Corrected by an administrator" in own_site.get(f"/jobs/{RESTARTED}", "alice").text


def test_two_schedulers_jobs_with_one_id_are_kept_apart(own_site, state):
    other = ending(f"{ARRAY}.0", scheduler=Scheduler.CONDOR, array_id=ARRAY)
    with Store(state) as store:
        messages.add(store, [finished_message(other)])
    slurm, condor = (own_site.api(f"/jobs/{ARRAY}", scheduler=it) for it in ("slurm", "condor"))
    assert (sum(slurm["causes"].values()), slurm["also_on"]) == (40, ["condor"])
    assert slurm["examples"]["gpu_oom"]["verdict"]["evidence"]
    assert [each["ending"]["job_id"] for each in condor["tasks"]["items"]] == [other.job_id]

"""Alerts on a broker that has the released users and queues, and on one that has today's."""

import json
import subprocess
import sys

import pytest

from finishd.broker.topology import ALERTS_ARGUMENTS
from tests.acceptance.operations.harness import NO_SCHEDULER, doctor, logged, said, status_when
from tests.acceptance.test_own_queues import broker, rabbit_4  # noqa: F401
from tests.support import labs
from tests.support.commands import finishd, json_lines, running
from tests.support.incidents import MISSING, STALE, outage_records
from tests.support.labs import ROOT, wait_until
from tests.support.release import RELEASE

SCRIPT = "deploy/rabbitmq/definitions.py"


class Site:
    def __init__(self, folder, node, queues=None):
        self.folder, self.node, self.exchange = folder, node, node.new_exchange()
        self.log = folder / "jobcomp.log"
        self.log.touch()
        listed = "" if queues is None else f"queues = {json.dumps(queues)}\n"
        (config := folder / "finishd.toml").write_text(
            f'state_dir = "{folder}/state"\ntimezone = "UTC"\n[slurm]\nlogs = ["{self.log}"]\n'
            f'[amqp]\nexchange = "{self.exchange}"\n{listed}'
        )
        self.env = NO_SCHEDULER | {"FINISHD_CONFIG": str(config), "FINISHD_AMQP_URL": node.url}

    def import_definitions(self, script):
        command = [sys.executable, "-", self.folder / "secrets", "--vhost", "/"]
        command += ["--exchange", self.exchange, "--host", self.node.url.split("@")[1][:-4]]
        subprocess.run(command, input=script, check=True)
        with labs.open_folder() as folder:
            (folder / "it.json").write_bytes(
                (self.folder / "secrets/definitions.json").read_bytes()
            )
            self.node.ctl("import_definitions", folder / "it.json")
        last = "alerts" if b'"alerts"' in script else "decisions"
        wait_until(lambda: self.node.depth(f"{self.exchange}.{last}") is not None)
        self.env["FINISHD_AMQP_URL"] = self.url_of("")

    def url_of(self, user):
        return (self.folder / f"secrets/amqp-url{user}").read_text().strip()

    def outage(self, first_job, line=STALE):
        with self.log.open("ab") as file:
            file.write(
                outage_records(self.folder, first_job=first_job, lines=[line] * 9 + [MISSING])
            )

    def drain(self, queue, count):
        return self.node.drain(f"{self.exchange}.{queue}", count)


@pytest.fixture
def folder():
    with labs.open_folder() as made:
        yield made


def released_script():
    return subprocess.check_output(["git", "-C", ROOT, "show", f"{RELEASE}:{SCRIPT}"])


def about_us(problems):
    return [each for each in problems if "outage" not in each]


def types(messages):
    return {each["type"].removeprefix("finishd.") for each in messages}


@pytest.mark.parametrize("queues", [None, ["finished", "verdicts", "decisions"]])
def test_released_users_deliver_as_before_and_are_told_what_to_import(broker, folder, queues):  # noqa: F811
    site = Site(folder, broker, queues)
    site.import_definitions(released_script())
    site.outage(100)
    once = finishd("run", "--once", env=site.env, timeout_s=60)
    assert once.stderr.count("alerts_not_published") == 1
    assert "broker_unavailable" not in once.stderr
    assert len(site.drain("finished", 10)) == len(site.drain("verdicts", 10)) == 10
    assert len({each["data"]["job_id"] for each in site.drain("decisions", 10)}) == 10
    stored = json_lines(finishd("tail", "--json", "--no-follow", "-n99", env=site.env).stdout)
    assert {"incident.opened", "job.revised"} <= types(stored)
    assert "import_definitions" in said(doctor(env=site.env), "warning", "broker")

    with running("run", env=site.env) as daemon:
        assert "import_definitions" in logged(daemon, "alerts_not_published")["remedy"]
        status_when(lambda it: not it["backlog"]["alerts"]["messages"], env=site.env)
        found = status_when(
            lambda it: it["warnings"] and not about_us(it["problems"]), env=site.env
        )
        assert "import_definitions" in str(found["warnings"])

        site.import_definitions((ROOT / SCRIPT).read_bytes())
        site.outage(200)
        assert "job.revised" in types(site.drain("alerts", 1))
        status_when(lambda it: "import_definitions" not in str(it["warnings"]), env=site.env)
    assert "alerts" not in said(doctor(env=site.env), "warning", "broker")


def test_a_user_who_may_not_publish_the_keys_of_alerts_loses_nothing_else(rabbit, folder):
    site = Site(folder, rabbit)
    site.import_definitions((ROOT / SCRIPT).read_bytes().replace(b"|incident|node|revised", b""))
    with running("run", env=site.env) as daemon:
        logged(daemon, "broker_connected")
        site.outage(100)
        status_when(lambda it: "may not publish them" in str(it["warnings"]), env=site.env)
        site.outage(200)
        assert len(site.drain("finished", 20)) == 20
        status_when(lambda it: not it["backlog"]["alerts"]["messages"], env=site.env)


def test_with_full_rights_the_bounded_queue_is_made_and_gets_the_alerts(broker, folder):  # noqa: F811
    site = Site(folder, broker)
    site.outage(100)
    assert "alerts_not_published" not in finishd("run", "--once", env=site.env).stderr
    assert types(site.drain("alerts", 2)) == {"incident.opened", "job.revised"}
    assert {"job.decision"} == types(site.drain("decisions", 10))
    with broker.channel() as channel:
        channel.queue_declare(f"{site.exchange}.alerts", durable=True, arguments=ALERTS_ARGUMENTS)


def test_a_list_of_queues_without_alerts_makes_none_and_doctor_says_so(rabbit, folder):
    site = Site(folder, rabbit, ["finished"])
    site.outage(100)
    finishd("run", "--once", env=site.env, timeout_s=60)
    assert rabbit.depth(f"{site.exchange}.alerts") is None
    assert 'add "alerts" to amqp.queues' in said(doctor(env=site.env), "ok", "broker")


def test_a_restarter_with_least_rights_publishes_its_incidents(rabbit, folder):
    site = Site(folder, rabbit)
    site.import_definitions((ROOT / SCRIPT).read_bytes())
    site.outage(100)
    finishd("run", "--once", "--restart", "off", env=site.env)
    of_the_daemon = {each["id"] for each in site.drain("alerts", 2)}
    env = site.env | {"FINISHD_AMQP_URL": site.url_of("-restarter")}
    with running("restarter", "--state-dir", folder / "restarter", env=env):
        assert {each["id"] for each in site.drain("alerts", 2)} == of_the_daemon

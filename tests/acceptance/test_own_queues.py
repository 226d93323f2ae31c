"""Each of finishd's queues gets its messages, whoever else takes them and whatever is done to it."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import threading

import pytest

from tests.acceptance.operations.harness import NO_SCHEDULER, doctor, said, status_when
from tests.acceptance.test_delivery import Site, append, job_ids
from tests.support import labs
from tests.support.commands import running
from tests.support.labs import ROOT, wait_until
from tests.support.rabbit import private_node

QUORUM = {"x-queue-type": "quorum"}
CANCELLED = {"exit_code": 130, "exit_info": 14}
FIFTY = range(1, 51)


@pytest.fixture(scope="module")
def rabbit_4():
    if not (bin_dir := os.environ.get("RABBITMQ_4_BIN")):
        labs.unavailable("set RABBITMQ_4_BIN to the bin folder of conda-forge's rabbitmq-server 4")
    with private_node(bin_dir=bin_dir) as node:
        yield node


@pytest.fixture(params=["rabbit", "rabbit_4"])
def broker(request):
    return request.getfixturevalue(request.param)


def listen_in(broker, site):
    """A consumer's own queue, which takes every message."""
    name = f"{site.exchange}-stranger"
    with broker.channel() as channel:
        channel.exchange_declare(site.exchange, "topic", durable=True)
        channel.queue_declare(name, durable=True)
        channel.queue_bind(name, site.exchange, "#")
    return name


def connected(process, links=1):
    wait_until(lambda: process.log().count("broker_connected") >= links)


def delete(channel, _exchange, queue):
    channel.queue_delete(queue)


def unbind(channel, exchange, queue):
    channel.queue_unbind(queue, exchange, "finished.#")


def replace(channel, _exchange, queue):
    channel.queue_delete(queue)
    channel.queue_declare(queue, durable=True, arguments=QUORUM)


@pytest.mark.parametrize("upset", [delete, unbind, replace])
def test_our_queue_gets_all_endings_and_a_strangers_gets_no_repeat(broker, tmp_path, upset):
    site = Site(tmp_path, broker)
    stranger = listen_in(broker, site)
    with site.daemon() as daemon:
        connected(daemon)
        with broker.channel() as channel:
            upset(channel, site.exchange, site.finished)
        append(site.log, FIFTY)
        assert job_ids(broker.drain(site.finished, 50, 20)) == set(FIFTY)
        assert daemon.stop() == 0
    assert broker.depth(stranger) == 50


def test_a_binding_that_is_removed_under_a_stream_costs_nothing(broker, tmp_path):
    site, total = Site(tmp_path, broker), 10_000
    listen_in(broker, site)
    with site.daemon() as daemon, broker.channel() as channel:
        connected(daemon)
        writer = threading.Thread(target=append, args=(site.log, range(1, total + 1)))
        writer.start()
        wait_until(lambda: broker.depth(site.finished))
        unbind(channel, site.exchange, site.finished)
        writer.join()
        wait_until(lambda: broker.depth(site.finished) == total, 30)


def test_a_queue_that_is_deleted_while_messages_are_on_their_way_gets_them(rabbit, tmp_path):
    site = Site(tmp_path, rabbit)
    listen_in(rabbit, site)
    with site.daemon() as daemon:
        connected(daemon)
        rabbit.ctl("set_vm_memory_high_watermark", "0.00001")
        try:
            append(site.log, FIFTY)
            wait_until(lambda: "broker_blocked" in daemon.log())
            with rabbit.channel() as channel:
                channel.queue_delete(site.finished)
        finally:
            rabbit.ctl("set_vm_memory_high_watermark", "0.4")
        assert job_ids(rabbit.drain(site.finished, 50, 20)) == set(FIFTY)


@pytest.mark.parametrize("queue", ["triage", "verdicts", "decisions"])
def test_the_queues_between_daemon_worker_and_restarter_are_checked_too(rabbit, tmp_path, queue):
    site = Site(tmp_path, rabbit)
    listen_in(rabbit, site)
    name, env = f"{site.exchange}.{queue}", site.env | NO_SCHEDULER
    # The part that consumes the queue is left out, since it would declare it again itself.
    parts = {"triage": [], "verdicts": ["worker"], "decisions": ["worker", "restarter"]}[queue]
    with contextlib.ExitStack() as stack:
        connected(stack.enter_context(site.daemon(FINISHD_TRIAGE_IN_DAEMON="false")))
        for part in parts:
            connected(stack.enter_context(running(part, env=env)), links=2)
        with rabbit.channel() as channel:
            channel.queue_delete(name)
        append(site.log, FIFTY, **CANCELLED)
        assert job_ids(rabbit.drain(name, 50, 20)) == set(FIFTY)


def test_with_least_rights_messages_outwait_a_deleted_queue_and_a_kill(broker, tmp_path):
    site = Site(tmp_path, broker)
    script = [sys.executable, ROOT / "deploy/rabbitmq/definitions.py", tmp_path / "secrets"]
    script += ["--vhost", "/", "--exchange", site.exchange, "--host", broker.url.split("@")[1][:-4]]
    subprocess.run(script, check=True)
    with labs.open_folder() as folder:
        definitions = folder / "definitions.json"
        definitions.write_bytes((tmp_path / "secrets/definitions.json").read_bytes())
        broker.ctl("import_definitions", definitions)
        wait_until(lambda: broker.depth(site.finished) is not None)
        site.env["FINISHD_AMQP_URL"] = (tmp_path / "secrets/amqp-url").read_text().strip()
        stranger, state = listen_in(broker, site), ("--state-dir", tmp_path / "state")
        with site.daemon() as daemon:
            connected(daemon)
            with broker.channel() as channel:
                channel.queue_delete(site.finished)
            append(site.log, FIFTY)
            found = status_when(lambda it: "import_definitions" in str(it["problems"]), *state)
            assert site.finished in str(found["problems"])
        with site.daemon():
            broker.ctl("import_definitions", definitions)
            assert job_ids(broker.drain(site.finished, 50)) == set(FIFTY)
            status_when(lambda it: it["healthy"], *state)
    assert broker.depth(stranger) == 50


def test_status_is_not_content_until_a_full_queue_has_taken_all(rabbit, tmp_path):
    site, state = Site(tmp_path, rabbit), ("--state-dir", tmp_path / "state")
    with rabbit.channel() as channel:
        limit = {"x-max-length": 1, "x-overflow": "reject-publish"}
        channel.queue_declare(site.finished, durable=True, arguments=limit)
    append(site.log, [1, 2])
    with site.daemon() as daemon:
        connected(daemon)
        status_when(lambda it: "the broker refuses messages" in str(it["problems"]), *state)
        with rabbit.consuming(site.finished):
            status_when(lambda it: it["healthy"], *state)


def outlives_requeues(broker, queue):
    broker.publish("", queue, json.dumps("refused").encode())
    with broker.channel() as channel:
        for _ in range(25):
            method = wait_until(lambda: channel.basic_get(queue)[0], 5, "the message")
            channel.basic_reject(method.delivery_tag, requeue=True)
    return broker.drain(queue) == ["refused"]


def test_dead_letters_stay_however_often_they_are_looked_at(broker, tmp_path):
    site = Site(tmp_path, broker)
    append(site.log, [1])
    site.run_once()
    assert outlives_requeues(broker, f"{site.exchange}.dead")
    assert "delivery-limit" not in str(doctor(env=site.env | NO_SCHEDULER))


def test_doctors_remedy_keeps_the_dead_letters_of_a_queue_without_a_limit(rabbit_4, tmp_path):
    site = Site(tmp_path, rabbit_4)
    dead = f"{site.exchange}.dead"
    with rabbit_4.channel() as channel:
        channel.queue_declare(dead, durable=True, arguments=QUORUM)
    advice = said(doctor(env=site.env | NO_SCHEDULER), "warning", "broker")
    rabbit_4.ctl(*shlex.split(re.search("`rabbitmqctl (set_policy.*?)`", advice)[1]))
    assert outlives_requeues(rabbit_4, dead)

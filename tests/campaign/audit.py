"""What reached the queues, held against what an undisturbed `finishd parse` says."""

import contextlib
import os
import subprocess
import threading
from collections import Counter, defaultdict
from datetime import datetime

import msgspec
import pika

from tests.campaign.clock import ZONE
from tests.campaign.people import misdirected
from tests.support.commands import FINISHD

_VERDICTS = "audit"
_OWN_QUEUES = (
    *("alone.finished", "alone.verdicts", "alone.decisions"),
    *("split.finished", "split.decisions"),
)


class _Data(msgspec.Struct):
    job_id: str
    state: str | None = None
    exit_code: int | None = None
    decision: str | None = None
    result: str | None = None
    restart_of: str | None = None


class _Message(msgspec.Struct):
    id: str
    time: datetime
    data: _Data

    @property
    def gist(self):
        return f"{self.data.job_id} {self.data.state} {self.data.exit_code}"


_decode = msgspec.json.Decoder(_Message).decode


class Audit:
    """Consumes finishd's own queues. `split.verdicts` is the restarter's, so it has a copy."""

    def __init__(self, node):
        self.received = {}
        self.repeats = 0
        self.changed = []
        self.ended_jobs, self.judged_jobs, self.restarted = set(), set(), Counter()
        self.counts = Counter()
        """By exchange and kind, without repeats."""
        self.from_output = set()
        """Jobs that are in no scheduler's log. They count only among the ended and the judged."""
        self.restarts = {}
        """The job of each attempt that was restarted."""
        self.outcomes = defaultdict(list)
        """By the attempt that was restarted: the rerun's id and the result."""
        self.last_verdict_at = {}
        """By exchange: what the clock of the process that gave it showed."""
        with node.channel() as channel:
            # It takes every message, so that the broker returns none when a queue of ours is gone.
            channel.queue_declare("stranger", durable=True, arguments={"x-max-length": 1})
            for exchange in ("alone", "split"):
                channel.exchange_declare(exchange, "topic", durable=True)
                channel.queue_bind("stranger", exchange, "#")
            channel.queue_declare(_VERDICTS, durable=True, arguments={"x-queue-type": "quorum"})
            channel.queue_bind(_VERDICTS, "split", "verdict.#")
        self._closing = threading.Event()
        self.reconnect = threading.Event()
        self._thread = threading.Thread(target=self._consume, args=(node.url,), daemon=True)
        self._thread.start()

    def close(self):
        self._closing.set()
        self._thread.join(5)

    def _consume(self, url):
        while not self._closing.wait(0.2):
            connection = pika.SelectConnection(
                pika.URLParameters(url),
                on_open_callback=lambda opened: opened.channel(on_open_callback=self._on_channel),
                on_open_error_callback=lambda failed, _: failed.ioloop.stop(),
                on_close_callback=lambda closed, _: closed.ioloop.stop(),
            )
            connection.ioloop.start()
            connection.ioloop.close()

    def _on_channel(self, channel):
        connection = channel.connection
        self._unacknowledged = None
        self.reconnect.clear()

        def acknowledge():
            with contextlib.suppress(pika.exceptions.AMQPError):
                if self._closing.is_set() or self.reconnect.is_set() or channel.is_closed:
                    connection.close()
                elif self._unacknowledged:
                    channel.basic_ack(self._unacknowledged, multiple=True)
            self._unacknowledged = None
            connection.ioloop.call_later(0.05, acknowledge)

        channel.basic_qos(prefetch_count=2000)
        channel.add_on_cancel_callback(lambda _: channel.is_open and channel.close())
        for queue in (_VERDICTS, *_OWN_QUEUES):
            channel.basic_consume(queue, self._on_message)
        acknowledge()

    def _on_message(self, _channel, method, _properties, body):
        self._unacknowledged = method.delivery_tag
        message = _decode(body)
        if (earlier := self.received.get(message.id)) is not None:
            self.repeats += 1
            if earlier != message.gist:
                self.changed.append(message.id)
            return
        job = int(message.data.job_id.partition(".")[0])
        attempt_id, _, kind = message.id.partition(".")
        if kind == "finished":
            self.ended_jobs.add(job)
        elif kind == "verdict":
            self.judged_jobs.add(job)
            self.last_verdict_at[method.exchange] = message.time.timestamp()
        elif kind == "outcome":
            self.outcomes[message.data.restart_of].append((attempt_id, message.data.result))
        elif message.data.decision == "restarted":
            self.restarts[attempt_id] = message.data.job_id
            self.restarted[message.data.job_id] += 1
        if job not in self.from_output:
            self.counts[method.exchange, kind] += 1
            self.received[message.id] = message.gist


def due_messages(log):
    """The id of each message that the log's records call for, with its gist."""
    command = [*FINISHD, "parse", "--timezone", ZONE.key, log.pristine]
    env = {name: value for name, value in os.environ.items() if not name.startswith("FINISHD_")}
    due, endings = {}, 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as parse:
        for message in map(_decode, parse.stdout):
            endings += message.id not in due
            due[message.id] = message.gist
            if message.data.state != "completed":
                for kind in ("verdict", "decision"):
                    due[message.id.replace("finished", kind)] = f"{message.data.job_id} None None"
    assert endings == log.jobs, f"parse found {endings} of the {log.jobs} endings in {log.pristine}"
    return due


def _first(message_id):
    """A revised verdict gets a further decision."""
    return ".".join(message_id.split(".")[:2])


def _is_right(job_id, rerun_id, result, due):
    """Every rerun fails for good. One that finishd lost sight of must still be accounted for."""
    rerun = due.get(f"{rerun_id}.finished", "")
    return result == "unknown" or (
        result == "failed_again" and rerun.startswith(f"{job_id} timeout")
    )


def violations(audit, due, requeued):
    """Each broken promise, with its cases."""
    received, requeues = audit.received, Counter(requeued)
    outcomes = [(job, audit.outcomes.get(id_, [])) for id_, job in audit.restarts.items()]
    found = {
        "lost": [f"{id_} ({gist})" for id_, gist in due.items() if id_ not in received],
        "unknown ids": [id_ for id_ in received if _first(id_) not in due and "outcome" not in id_],
        "changed": audit.changed + [i for i, gist in due.items() if received.get(i, gist) != gist],
        "restarted twice": [job for job, count in requeues.items() if count > 1],
        "restarted without saying so": list(requeues - audit.restarted),
        "said to be restarted, but not": list(audit.restarted - requeues),
        "restarted without an outcome": [job for job, said in outcomes if not said],
        "with two outcomes": [job for job, said in outcomes if len(said) > 1],
        "with a wrong outcome": [
            job for job, said in outcomes if not all(_is_right(job, *each, due) for each in said)
        ],
        "outcomes of no restart": [id_ for id_ in audit.outcomes if id_ not in audit.restarts],
    }
    return _listed(found)


def harm_done(world):
    """The same for what is done to running jobs, waiting jobs, nodes and people."""
    people, sites = world.people, world.sites
    found = {
        "healthy and stopped": [
            job for site in sites for job in site.running.healthy if job in site.lsf.requeued()
        ],
        "left waiting": [
            f"{site.name}: {each}" for site in sites for each in _waiting(world, site)
        ],
        "drained past the cap": [node for site in sites for node in sorted(site.drained())[1:]],
        "never told": people.untold(),
        "sent to the wrong person": list(misdirected(people.mails(), people.owners)),
    }
    return _listed(found)


def _waiting(world, site):
    command = [*FINISHD, "status", "--json", *site.options_for_decisions]
    said = subprocess.run(command, env=world.clock.env, capture_output=True)
    return msgspec.json.decode(said.stdout)["waiting"]


def _listed(found):
    return [
        f"{len(cases)} {what}: {', '.join(cases[:5])}" for what, cases in found.items() if cases
    ]

"""Checks of the broker, the model and the monitoring port. Nothing is created or published."""

import errno
import re
import shlex
from collections.abc import Iterator

import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError, ChannelClosedByBroker

from finishd.broker import alerts
from finishd.broker.address import connection_parameters, describe
from finishd.broker.link import explain
from finishd.broker.topology import ALERTS, DEAD_ARGUMENTS
from finishd.config.settings import Config
from finishd.errors import ConfigError
from finishd.model.finding import Finding, error, ok, warning
from finishd.stages.publish import topology_of
from finishd.store import census
from finishd.triage.llm.answer import Failure
from finishd.triage.llm.endpoint import find_endpoint

_NOT_FOUND, _OTHER_ARGUMENTS = 404, 406
_MANY_MESSAGES = 100_000
_BROKER_REMEDIES = {
    "CERTIFICATE_VERIFY_FAILED": "name the broker's authority in amqp.ca_file, and use the host "
    "name that its certificate has",
    "certificate required": "the broker wants a client certificate: set amqp.cert_file",
    "unknown ca": "the broker does not know the authority of amqp.cert_file",
    "ACCESS_REFUSED": "check the user and the password in the URL; guest works only on localhost",
    "NOT_ALLOWED": "check the vhost in the URL, and the user's permissions on it",
}
_NO_BROKER = "check the URL's host and port, that amqps:// goes with a TLS port, and the broker"
_PROBE = [{"role": "user", "content": "This is a test of the connection. Answer briefly."}]


def check_broker(config: Config) -> Iterator[Finding]:
    if not config.amqp.enabled:
        yield ok("broker", "none is set, so messages go to standard output")
        return
    try:
        parameters = connection_parameters(config.amqp)
    except ConfigError as problem:
        yield error("broker", str(problem), "correct the [amqp] section, or the file's permissions")
        return
    address = describe(parameters)
    try:
        with pika.Connection(parameters) as connection:
            yield ok("broker", f"{address} takes our login")
            yield from _check_queues(connection, parameters, config)
            yield from _check_alerts(connection, config)
    except (AMQPError, AMQPConnectorException, OSError) as problem:
        said = explain(problem)
        remedies = (text for sign, text in _BROKER_REMEDIES.items() if sign.lower() in said.lower())
        yield error("broker", f"cannot connect to {address}: {said}", next(remedies, _NO_BROKER))


def _check_queues(
    connection: pika.Connection, parameters: pika.URLParameters, config: Config
) -> Iterator[Finding]:
    topology = topology_of(config)
    for queue in (*topology.queues, *(["dead"] if topology.queues else [])):
        name = topology.queue_name(queue)
        try:
            found = connection.channel().queue_declare(name, passive=True).method
        except ChannelClosedByBroker as refusal:
            if refusal.reply_code == _NOT_FOUND:
                yield ok("broker", f"{name} is not there yet; the daemon creates it if it may")
            else:
                remedy = "grant the permissions of docs/security.md, or shorten amqp.queues"
                yield error("broker", refusal.reply_text, remedy)
            continue
        waiting = found.message_count or 0
        if queue == "dead" and _limits_deliveries(parameters):
            yield from _check_dead_limit(connection, parameters.virtual_host, name, waiting)
        if queue == "dead" and waiting:
            remedy = "look for message_dead_lettered in the logs, then purge the queue"
            yield warning("broker", f"{name} holds {waiting} messages that were refused", remedy)
        elif queue == "triage" and not found.consumer_count:
            yield warning("broker", f"no worker consumes {name}", "start `finishd worker`")
        elif waiting > _MANY_MESSAGES and not found.consumer_count:
            remedy = "start its consumer, or take it out of amqp.queues and delete it"
            yield warning("broker", f"{name} holds {waiting:,} messages for nobody", remedy)


def _check_alerts(connection: pika.Connection, config: Config) -> Iterator[Finding]:
    topology = topology_of(config)
    name = topology.queue_name(ALERTS)
    if not alerts.may_use_alerts(connection, topology):
        summary = f"alerts are not published, since {alerts.lacks_rights(topology)}"
        yield warning("broker", summary, alerts.REMEDY)
        return
    try:
        connection.channel().queue_declare(name, passive=True)
    except ChannelClosedByBroker:
        if ALERTS in config.amqp.queues:
            yield ok("broker", f"{name} is not there yet; the daemon creates it if it may")
        else:
            yield ok("broker", f'no queue keeps alerts; for {name}, add "alerts" to amqp.queues')


def _limits_deliveries(parameters: pika.URLParameters) -> bool:
    """Whether this is RabbitMQ 4 or later. `pika.Connection` does not show the version."""
    said: dict[str, object] = {}

    def note(opened: pika.connection.Connection) -> None:
        said.update(opened.server_properties or {})
        opened.close()

    def stop(*_: object) -> None:
        connection.ioloop.stop()

    connection = pika.SelectConnection(parameters, note, stop, stop)
    connection.ioloop.start()
    connection.ioloop.close()
    return not str(said.get("version")).startswith("3.")


def _check_dead_limit(
    connection: pika.Connection, vhost: str, name: str, waiting: int
) -> Iterator[Finding]:
    """Declaring a queue that exists only compares its arguments. AMQP shows no policy."""
    try:
        connection.channel().queue_declare(name, durable=True, arguments=DEAD_ARGUMENTS)
    except ChannelClosedByBroker as refusal:
        known = refusal.reply_code == _OTHER_ARGUMENTS
    else:
        return
    limit = f'{{"delivery-limit": {DEAD_ARGUMENTS["x-delivery-limit"]}}}'
    policy = ["set_policy", "-p", vhost, "--apply-to", "queues", name, f"^{re.escape(name)}$"]
    remedy = f"run `rabbitmqctl {shlex.join([*policy, limit])}`"
    danger = "RabbitMQ deletes a message that is put back 20 times"
    if known:
        remedy += "; or delete the queue while it is empty, and finishd declares it anew"
        summary = f"{name} lacks finishd's x-delivery-limit; without a policy {danger}"
        yield warning("broker", summary, remedy)
        return
    summary = f"this user cannot see whether {name} has an x-delivery-limit, without which {danger}"
    remedy = f"if `rabbitmqctl list_queues name arguments policy` shows none, {remedy}"
    yield warning("broker", summary, remedy) if waiting else ok("broker", f"{summary}; {remedy}")


def check_model(config: Config) -> Iterator[Finding]:
    """Asks one question, which holds no job's text."""
    try:
        endpoint = find_endpoint(config.llm)
    except ConfigError as problem:
        yield error("llm", str(problem), "correct the [llm] section, or set llm.enabled = false")
        return
    if endpoint is None:
        yield ok("llm", "none is set, so a failure that no rule knows is `unknown`")
        return
    from finishd.triage.llm.chat import Chat

    reply = Chat(endpoint, config.llm, lambda: True).ask(_PROBE)
    model = f"{endpoint.model} at {endpoint.base_url}"
    if not isinstance(reply, Failure):
        yield ok("llm", f"{model} answers")
        return
    remedy = "check llm.base_url, which usually ends in /v1, and llm.model"
    if reply.timed_out:
        remedy = "raise llm.timeout_s, or use a faster model"
    elif reply.reason.endswith(("401", "403")):
        remedy = "put a valid key in llm.api_key_file"
    yield error("llm", f"{model}: {reply.reason}", remedy)


def check_port(config: Config) -> Iterator[Finding]:
    if not (port := config.monitoring.port):
        return
    from finishd.service.monitoring.server import listening_socket

    place = f"{config.monitoring.address} port {port}"
    try:
        listening_socket(config.monitoring).close()
    except OSError as problem:
        remedy = "change monitoring.port or monitoring.address"
        if problem.errno != errno.EADDRINUSE:
            yield error("monitoring", f"cannot listen on {place}: {problem.strerror}", remedy)
        elif not _daemon_runs(config):
            yield warning("monitoring", f"{place} is taken", f"unless finishd has it, {remedy}")
    else:
        yield ok("monitoring", f"{place} is free")


def _daemon_runs(config: Config) -> bool:
    try:
        return census.locked_since(config.state_path) is not None
    except OSError:
        return False

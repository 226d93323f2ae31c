"""Faults that strike finishd's own queues, while a stranger's queue goes on taking everything."""

import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException

from finishd.broker.topology import BINDINGS


def _on_broker(world, action):
    """Another fault may have the broker down."""

    def done():
        try:
            with world.node.channel() as channel:
                action(channel)
        except (pika.exceptions.AMQPError, AMQPConnectorException, OSError):
            return False
        return True

    world.wait_until(done, "the broker")


def _pick(world, rng):
    site = rng.choice(world.sites)
    return site, rng.choice([each for each in BINDINGS if site is world.split or each != "triage"])


def _see_it_mended(site):
    """Messages of every kind have to get through."""
    site.end_jobs(site.logs[1], 50)
    site.fail_for_a_restart()
    with site.at_rest():
        pass


def delete_queue(world, rng, *, replace=False):
    """What a queue holds goes with it, so it is emptied first."""
    site, queue = _pick(world, rng)

    def delete(channel):
        channel.queue_delete(name := f"{site.name}.{queue}")
        if replace:
            arguments = {"x-queue-type": "quorum", "x-dead-letter-exchange": f"{site.name}.dead"}
            channel.queue_declare(name, durable=True, arguments=arguments)

    with site.at_rest():
        _on_broker(world, delete)
    # RabbitMQ 3.10 may move a consumer to the new queue by itself, and then deliver it nothing.
    world.audit.reconnect.set()
    _see_it_mended(site)


def replace_queue(world, rng):
    """Somebody declares it again at once, and does not bind it."""
    delete_queue(world, rng, replace=True)


def remove_binding(world, rng):
    """While messages flow."""
    site, queue = _pick(world, rng)
    name, key = f"{site.name}.{queue}", BINDINGS[queue][0]
    _on_broker(world, lambda channel: channel.queue_unbind(name, site.name, key))
    _see_it_mended(site)

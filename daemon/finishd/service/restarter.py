"""`finishd restarter`: the restart stage, fed by the broker."""

from collections.abc import Callable
from functools import partial

from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.errors import ConfigError
from finishd.service.people import check_notify, telling_stages
from finishd.service.process import Settings, own_store
from finishd.service.supervisor import supervise
from finishd.service.switch import Switch
from finishd.stages import subscriptions
from finishd.stages.housekeeping import Housekeeping
from finishd.stages.incidents.stage import IncidentStage
from finishd.stages.ingest.kernel_logs import KernelLogSource
from finishd.stages.nodes.stage import NodeStage
from finishd.stages.publish import make_publishers
from finishd.stages.restart.consumer import VerdictConsumer
from finishd.stages.restart.stage import RestartStage
from finishd.store.database import Subscription


def run_restarter(load_config: Callable[[], Config]) -> None:
    """`load_config` is called again on SIGHUP."""
    settings = Settings(load_config, _check)
    config = settings.at_start
    with own_store(config, _subscriptions(config)) as store:

        def reload_config() -> Config:
            fresh = settings.reload()
            store.subscriptions = _subscriptions(fresh)
            return fresh

        stages = [
            VerdictConsumer(store, config),
            Switch(
                "kernel-logs",
                config,
                lambda c: bool(c.nodes.syslog),
                partial(KernelLogSource, store),
            ),
            IncidentStage(store, config),
            RestartStage(store, config),
            NodeStage(store, config),
            *telling_stages(store, config),
            *make_publishers(store, config),
            Housekeeping(store, config),
        ]
        supervise(stages, config, reload_config)


def _subscriptions(config: Config) -> tuple[Subscription, ...]:
    published = subscriptions.PUBLISH_DECISIONS, subscriptions.ALERTS
    told = subscriptions.for_people(config)
    return subscriptions.INCIDENTS, subscriptions.RESTART, *published, *told


def _check(config: Config) -> None:
    check_notify(config)
    if not config.amqp.enabled:
        raise ConfigError(
            "the restarter needs a broker: give --amqp-url or set amqp.url; "
            "without one, `finishd run` restarts jobs itself"
        )
    if config.restart.mode is Mode.OFF:
        raise ConfigError(
            "restart.mode is off, so the restarter would only empty the verdict queue; "
            "give it --restart dry-run or --restart enforce"
        )

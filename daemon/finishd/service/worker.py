"""`finishd worker`: triage, fed by the broker."""

from collections.abc import Callable

from finishd.config.settings import Config
from finishd.errors import ConfigError
from finishd.service.process import Settings
from finishd.service.supervisor import supervise
from finishd.stages.triage.consumer import TriageConsumer
from finishd.stages.triage.pipeline import check_triage


def run_worker(load_config: Callable[[], Config]) -> None:
    """`load_config` is called again on SIGHUP."""
    settings = Settings(load_config, _check, check_triage)
    supervise(
        [TriageConsumer(settings.at_start)], settings.at_start, settings.reload, has_state=False
    )


def _check(config: Config) -> None:
    if not config.amqp.enabled:
        raise ConfigError("a worker takes its work from RabbitMQ: set amqp.url, or use --amqp-url")

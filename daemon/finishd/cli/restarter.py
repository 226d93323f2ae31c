"""`finishd restarter`."""

from functools import partial
from pathlib import Path

import click

from finishd.cli.options import amqp_url_option, config_option, state_dir_option, timezone_option
from finishd.config.load import load_config
from finishd.config.restart import Mode


@click.command(short_help="Restart jobs from the verdicts on RabbitMQ.")
@config_option
@state_dir_option
@amqp_url_option
@click.option(
    "--restart",
    type=click.Choice([Mode.DRY_RUN.value, Mode.ENFORCE.value]),
    help="Whether to act. Default: dry-run, which only says what it would do.",
)
@timezone_option
def restarter(
    config_path: Path | None,
    state_dir: str | None,
    amqp_url: str | None,
    restart: str | None,
    timezone: str | None,
) -> None:
    """Consume the verdict queue, restart the jobs that deserve it, and publish the decisions.

    Use it to keep the right to restart jobs on another host or account than the daemon, which
    then runs with --restart off. It needs the scheduler's commands and a state folder of its own.
    """
    from finishd.service.restarter import run_restarter

    flags = {
        "state_dir": state_dir,
        "amqp.url": amqp_url,
        "restart.mode": restart,
        "timezone": timezone,
    }
    run_restarter(partial(load_config, config_path, flags))

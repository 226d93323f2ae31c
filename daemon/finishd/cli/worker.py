"""`finishd worker`."""

from functools import partial
from pathlib import Path

import click

from finishd.cli.options import amqp_url_option, config_option, timezone_option
from finishd.config.load import load_config


@click.command()
@config_option
@amqp_url_option
@timezone_option
def worker(config_path: Path | None, amqp_url: str | None, timezone: str | None) -> None:
    """Give verdicts on a host that can read the jobs' logs.

    Workers share the endings that a daemon with `triage.in_daemon = false` publishes. Run any
    number of them: they keep no state, and what one leaves unfinished goes to another.
    """
    from finishd.service.worker import run_worker

    run_worker(partial(load_config, config_path, {"amqp.url": amqp_url, "timezone": timezone}))

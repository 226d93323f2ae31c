"""Options that several commands share."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The TOML config. Default: $FINISHD_CONFIG, else /etc/finishd/finishd.toml if it exists.",
)
rules_dir_option = click.option(
    "--rules-dir", metavar="DIR", help="The site's own rules. Default: triage.rules_dir."
)
state_dir_option = click.option(
    "--state-dir", metavar="DIR", help="The daemon's state. Default: ~/.local/state/finishd."
)
amqp_url_option = click.option(
    "--amqp-url", metavar="URL", help="RabbitMQ, as amqp://user:password@host/vhost or amqps://."
)
timezone_option = click.option(
    "--timezone", metavar="ZONE", help="The zone of the logs' local times. Default: this host's."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

"""`finishd doctor`."""

import sys
from collections import Counter
from pathlib import Path

import click

from finishd.cli.options import amqp_url_option, config_option, json_option, state_dir_option
from finishd.cli.show.text import echo_json, printable

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command(short_help="Check the config, the logs, the scheduler, the broker and the model.")
@click.option(
    "--for",
    "role",
    type=click.Choice(["run", "restarter", "worker"]),
    default="run",
    help="The command that the settings are for. Default: run.",
)
@config_option
@state_dir_option
@amqp_url_option
@json_option
def doctor(
    role: str, config_path: Path | None, state_dir: str | None, amqp_url: str | None, as_json: bool
) -> None:
    """Check all that the daemon needs, and give the remedy for each finding.

    Run it as the daemon's account. It touches no job and publishes nothing; a model is asked one
    question. The exit status is 1 if there is an error, and 0 if there are only warnings.
    """
    from finishd.checkup.doctor import examine

    counts: Counter[str] = Counter()
    for finding in examine(config_path, {"state_dir": state_dir, "amqp.url": amqp_url}, role):
        counts[finding.level] += 1
        if as_json:
            echo_json(finding)
            continue
        level = click.style(f"{finding.level:8}", fg=_COLOURS[finding.level], bold=True)
        click.echo(f"{level} {finding.check:11}{printable(finding.summary)}")
        if finding.remedy:
            click.echo(f"{'':9}{'remedy':11}{printable(finding.remedy)}")
    if not as_json:
        click.echo(f"\nErrors: {counts['error']}. Warnings: {counts['warning']}.")
    sys.exit(1 if counts["error"] else 0)

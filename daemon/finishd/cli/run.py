"""`finishd run`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from finishd.cli.options import amqp_url_option, config_option, state_dir_option, timezone_option
from finishd.config.load import load_config
from finishd.config.restart import Mode
from finishd.model.escaping import escape_json


@click.command()
@config_option
@click.option("--lsf", multiple=True, metavar="PATH", help="LSF's lsb.acct.")
@click.option("--slurm", multiple=True, metavar="PATH", help="Slurm's jobcomp file (JobCompLoc).")
@click.option("--condor", multiple=True, metavar="PATH", help="An HTCondor user or global log.")
@click.option(
    "--slurm-output",
    multiple=True,
    metavar="PATH",
    help="Slurm jobs' own output, such as 'runs/**/slurm-*.out'.",
)
@state_dir_option
@amqp_url_option
@click.option(
    "--restart",
    type=click.Choice([mode.value for mode in Mode]),
    help="Whether to restart the jobs that deserve it. Default: dry-run, which only says so.",
)
@timezone_option
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["json", "table"]),
    help="How to print messages if there is no broker. Default: a table on a terminal.",
)
@click.option("--once", is_flag=True, help="End when all that is there has been delivered.")
def run(
    config_path: Path | None,
    lsf: tuple[str, ...],
    slurm: tuple[str, ...],
    condor: tuple[str, ...],
    slurm_output: tuple[str, ...],
    state_dir: str | None,
    amqp_url: str | None,
    restart: str | None,
    timezone: str | None,
    output_format: str | None,
    once: bool,
) -> None:
    """Follow scheduler logs, and publish each ending with its cause.

    Each PATH is a file or a quoted glob, and may be given several times. A log that was never seen
    before is read from its start, archives included. Without a broker, messages go to standard
    output.
    """
    from finishd.service.daemon import run_daemon
    from finishd.stages.publish import Show

    flags = {
        "lsf.logs": lsf,
        "slurm.logs": slurm,
        "condor.logs": condor,
        "slurm.output": slurm_output,
        "state_dir": state_dir,
        "amqp.url": amqp_url,
        "restart.mode": restart,
        "timezone": timezone,
    }
    settings = partial(load_config, config_path, flags)
    show: Show = _show_json
    if output_format == "table" or (output_format is None and sys.stdout.isatty()):
        from finishd.cli.show.messages import MessageTable

        show = MessageTable(settings().zone).show_encoded
    run_daemon(settings, show, once=once)


def _show_json(bodies: Sequence[bytes]) -> None:
    """Escaped in a pipe too, since a pipe often ends on a terminal."""
    from finishd.stages.publish import show_json_lines

    show_json_lines([escape_json(body) for body in bodies])

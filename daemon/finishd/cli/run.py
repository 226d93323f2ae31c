"""`finishd run`."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click

from finishd.cli.options import amqp_url_option, config_option, state_dir_option, timezone_option
from finishd.cli.show.text import printable_lines
from finishd.config.load import load_config
from finishd.config.restart import Mode
from finishd.config.settings import Config
from finishd.model.escaping import escape_json
from finishd.schedulers import SCHEDULERS, path_flags


def _path_options(command: Callable[..., None]) -> Callable[..., None]:
    for flag, (name, key) in reversed(path_flags().items()):
        text = SCHEDULERS[name].flags[key]
        option = click.option(flag, f"{name}_{key}", multiple=True, metavar="PATH", help=text)
        command = option(command)
    return command


@click.command()
@config_option
@click.option("--watch", is_flag=True, help="Also watch running jobs, and report stalls.")
@click.option(
    "--mine",
    is_flag=True,
    help="Follow and watch my own jobs on Slurm or HTCondor. It needs no log, config or rights.",
)
@click.option(
    "--opt-in",
    type=click.Choice(["restart"]),
    help="With --mine: consent for all my jobs that do not opt out.",
)
@click.option(
    "--notify",
    "notify_urls",
    multiple=True,
    metavar="URL",
    help="Tell me of my jobs and of incidents, at an Apprise URL such as ntfy://my-topic.",
)
@_path_options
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
    watch: bool,
    mine: bool,
    opt_in: str | None,
    notify_urls: tuple[str, ...],
    state_dir: str | None,
    amqp_url: str | None,
    restart: str | None,
    timezone: str | None,
    output_format: str | None,
    once: bool,
    **paths: tuple[str, ...],
) -> None:
    """Follow scheduler logs, and publish each ending with its cause.

    Each PATH is a file or a quoted glob, and may be given several times. A log that was never seen
    before is read from its start, archives included. Without a broker, messages go to standard
    output.
    """
    from finishd.service.daemon import run_daemon
    from finishd.stages.publish import Show

    flags = {
        **{f"{name}.{key}": paths[f"{name}_{key}"] for name, key in path_flags().values()},
        "state_dir": state_dir,
        "amqp.url": amqp_url,
        "restart.mode": restart,
        "timezone": timezone,
        "watch.enabled": watch or None,
        "notify.urls": tuple(url for url in notify_urls if "{user}" not in url),
        "notify.owner_url": next((url for url in notify_urls if "{user}" in url), None),
    }
    as_table = output_format == "table" or (output_format is None and sys.stdout.isatty())
    settings: Callable[[], Config] = partial(load_config, config_path, flags)
    if mine:
        from finishd.cli.mine import greeting, own_settings

        if any(paths.values()):
            raise click.UsageError("--mine finds your jobs by itself; name no log with it")
        settings = own_settings(config_path, flags, opt_in=opt_in, quiet=as_table)
        if as_table and not once:
            click.secho(printable_lines(greeting(settings())), dim=True, err=True)
    elif opt_in:
        raise click.UsageError("--opt-in goes with --mine; a site sets restart.opt_in_users")
    show: Show = _show_json
    if as_table:
        from finishd.cli.show.messages import MessageTable
        from finishd.cli.show.own import OwnTable

        show = (OwnTable if mine else MessageTable)(settings().zone).show_encoded
    run_daemon(settings, show, once=once)


def _show_json(bodies: Sequence[bytes]) -> None:
    """Escaped in a pipe too, since a pipe often ends on a terminal."""
    from finishd.stages.publish import show_json_lines

    show_json_lines([escape_json(body) for body in bodies])

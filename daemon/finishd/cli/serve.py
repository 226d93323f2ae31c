"""`finishd serve`."""

from pathlib import Path

import click

from finishd.cli.options import config_option, rules_dir_option, state_dir_option, timezone_option
from finishd.config.load import load_config
from finishd.config.web import missing_extra
from finishd.errors import FinishdError
from finishd.model.escaping import escape_text


@click.command(short_help="Serve the page, the API and NVRx's attribution service.")
@click.option("--port", type=int, metavar="N", help="Default: 8642. With 0, any free one.")
@click.option(
    "--address", metavar="HOST", help="Where to listen, or a Unix socket. Default: 127.0.0.1."
)
@click.option(
    "--attribution-root",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Also answer NVRx's ft_launcher, without credentials, about the logs under DIR.",
)
@config_option
@state_dir_option
@rules_dir_option
@timezone_option
def serve(
    port: int | None,
    address: str | None,
    attribution_root: Path | None,
    config_path: Path | None,
    state_dir: str | None,
    rules_dir: str | None,
    timezone: str | None,
) -> None:
    """Show the daemon's store as a web page, and as JSON under /api/v1. It only reads.

    It prints a link with a token, which opens everything. Behind the site's proxy, with
    web.proxy_secret_file, owners see their own jobs and web.admins see all.
    """
    if missing := missing_extra():
        raise FinishdError(
            f"the server needs {missing}; install finishd with its web extra, "
            "in its source folder: pip install '.[web]'"
        )
    flags = {"web.port": port, "web.address": address, "triage.rules_dir": rules_dir}
    config = load_config(config_path, flags | {"state_dir": state_dir, "timezone": timezone})

    from finishd.web.server import run_server

    run_server(config, attribution_root, lambda line: click.echo(escape_text(line)))

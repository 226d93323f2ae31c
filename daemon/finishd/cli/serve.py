"""`finishd serve`."""

import importlib.util
from pathlib import Path

import click

from finishd.cli.options import config_option, state_dir_option
from finishd.config.load import load_config
from finishd.errors import FinishdError


@click.command(short_help="Serve the page, the API and NVRx's attribution service.")
@click.option("--port", type=int, metavar="N", help="Default: web.port, which is 8642.")
@config_option
@state_dir_option
def serve(port: int | None, config_path: Path | None, state_dir: str | None) -> None:
    """Show the daemon's store as a web page and as JSON. It only reads."""
    needed = ("starlette", "uvicorn", "jinja2")
    if absent := [each for each in needed if importlib.util.find_spec(each) is None]:
        raise FinishdError(
            f"the server needs {', '.join(absent)}; install finishd with its web extra, "
            "in its source folder: pip install '.[web]'"
        )
    config = load_config(config_path, {"web.port": port, "state_dir": state_dir})

    from finishd.web.server import run_server

    run_server(config)

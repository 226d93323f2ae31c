"""`finishd import-offset` and `finishd skip-backlog`: start a log later than its beginning."""

import sys
from pathlib import Path

import click

from finishd.cli.options import config_option, state_dir_option
from finishd.cli.show.text import printable
from finishd.config.load import load_config
from finishd.follow.pattern import Pattern
from finishd.follow.pygtail import read_position
from finishd.stages.ingest.skip import skip_to


@click.command("import-offset")
@click.argument("offset_file", type=click.Path(path_type=Path))
@click.argument("log")
@config_option
@state_dir_option
def import_offset(
    offset_file: Path, log: str, config_path: Path | None, state_dir: str | None
) -> None:
    """Go on in LOG where a pygtail script stopped.

    Stop the script, run this, then start the daemon. Name LOG as the daemon's settings do.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    log = Pattern(log).path
    file, offset = read_position(offset_file, log)
    _say(file, skip_to(config, log, file, offset))


@click.command("skip-backlog")
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@config_option
@state_dir_option
def skip_backlog(logs: tuple[str, ...], config_path: Path | None, state_dir: str | None) -> None:
    """Start each LOG at its end, and not at its oldest archive.

    Run this before the daemon first sees the log. Name LOG as the daemon's settings do.
    """
    config = load_config(config_path, {"state_dir": state_dir})
    for log in (Pattern(text).path for text in logs):
        _say(log, skip_to(config, log, log, sys.maxsize))


def _say(file: str, offset: int) -> None:
    click.echo(f"finishd will go on from byte {offset} of {printable(file)}")

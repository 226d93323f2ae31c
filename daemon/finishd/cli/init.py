"""`finishd init`."""

import contextlib
import os
import shlex
import shutil
from pathlib import Path

import click

from finishd.checkup.schedulers import discover
from finishd.checkup.starter import starter_config
from finishd.cli.show.text import printable
from finishd.config.load import SYSTEM_CONFIG
from finishd.errors import InputError, either
from finishd.schedulers import SCHEDULERS
from finishd.schedulers.checkup import Found

_SERVICE_STATE = "/var/lib/finishd"


@click.command(short_help="Find this host's schedulers, and write a config.")
@click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path, allow_dash=True),
    envvar="FINISHD_CONFIG",
    metavar="FILE",
    help="The file to write, or - for standard output. "
    f"Default: {SYSTEM_CONFIG} for root, else ./finishd.toml.",
)
@click.option("--state-dir", metavar="DIR", help="The state folder to name in it.")
@click.option(
    "--service/--no-service",
    default=None,
    help=f"Write for the systemd service: state in {_SERVICE_STATE}, and metrics on. "
    f"Default: if the file is {SYSTEM_CONFIG}.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def init(
    config_path: Path | None, state_dir: str | None, service: bool | None, force: bool
) -> None:
    """Ask the schedulers on this host where their logs are, and write a config that follows them.

    It changes nothing in a scheduler, and leaves restarts in dry-run.
    """
    path = config_path or (SYSTEM_CONFIG if os.geteuid() == 0 else Path("finishd.toml"))
    to_stdout = str(path) == "-"
    if os.path.isfile(path) and not force and not to_stdout:  # noqa: PTH113
        raise InputError(f"{path} exists; replace it with --force, or compare with --config -")
    schedulers = discover()
    for found in schedulers:
        _describe(found)
    if not schedulers:
        programs = either(plugin.checkup().programs[0] for plugin in SCHEDULERS.values())
        raise InputError(
            f"found no {programs}; put the scheduler's commands on PATH, "
            "or start from a file of deploy/examples/"
        )
    if not any(found.source for found in schedulers):
        raise InputError("found nothing to follow, and wrote no config; see the notes above")
    service = path == SYSTEM_CONFIG if service is None else service
    state_dir = state_dir and str(Path(state_dir).expanduser().absolute())
    folder = (SYSTEM_CONFIG if to_stdout and service else path).absolute().parent
    text = starter_config(
        schedulers, state_dir or (_SERVICE_STATE if service else None), folder, service=service
    )
    if to_stdout:
        click.echo(text, nl=False)
        return
    _write(path, text)
    _say(f"Wrote {path}.")
    if path == SYSTEM_CONFIG:
        _keep_for_service(path)
    if service:
        _write_environment(path.with_name("environment"), schedulers)
    elif unset := [it for found in schedulers for it in found.environment if it not in os.environ]:
        _say(f"Set {', '.join(unset)} for finishd, as the scheduler's own config does.")
    option = "" if path == SYSTEM_CONFIG else f" --config {shlex.quote(str(path))}"
    _say(f"Next: finishd doctor{option}")


def _describe(found: Found) -> None:
    source = found.source or "nothing to follow"
    _say(f"Found {found.scheduler}{f' ({found.cluster})' if found.cluster else ''}: {source}")
    for note in found.notes:
        _say(f"  {note}")


def _keep_for_service(path: Path) -> None:
    """Users who can read it would get the service's settings for their own commands."""
    with contextlib.suppress(LookupError, OSError):
        shutil.chown(path, group="finishd")
        path.chmod(0o640)


def _write_environment(path: Path, schedulers: list[Found]) -> None:
    """A service has none of the variables by which this shell finds the scheduler."""
    lines = [
        f"{name}={shlex.quote(value)}\n"
        for found in schedulers
        for name, value in found.environment.items()
    ]
    if lines and os.path.lexists(path):
        _say(f"Check that {path} sets: {' '.join(line.strip() for line in lines)}")
    elif lines:
        _write(path, "".join(lines))
        _say(f"Wrote {path}, with the variables that the scheduler's commands need.")


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}; name another file with --config"
        ) from None


def _say(text: str) -> None:
    click.echo(printable(text), err=True)

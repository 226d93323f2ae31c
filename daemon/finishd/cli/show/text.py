"""Showing users' text on a terminal, where it must stay text and show no secret."""

import json
import shutil
import sys
from datetime import datetime, tzinfo
from typing import Any

import click
import msgspec

from finishd.model.escaping import escape_text
from finishd.model.masking import mask_secrets, masked

ACTION_STYLES = {"restart": "bold green", "stop": "bold red", "unknown": "bold yellow"}


def printable(text: str) -> str:
    """`text` on one line, with secrets masked and control characters spelled out.

    Give the result to rich as `Text`, never as a string, which rich would read as markup.
    """
    return escape_text(mask_secrets(text))


def printable_lines(text: str) -> str:
    """`printable`, but the lines stay apart."""
    return "\n".join(map(escape_text, mask_secrets(text).split("\n")))


def to_the_second(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S}"


def to_the_minute(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M}"


def without_year(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%m-%d %H:%M}"


def terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def echo_json(value: Any) -> None:
    """One line with secrets masked, in ASCII so that no job's name can drive a terminal."""
    click.echo(json.dumps(masked(msgspec.to_builtins(value)), separators=(",", ":")))


def complain(text: str) -> None:
    """Say on standard error what went wrong, in one line."""
    click.echo(printable(f"finishd: {text}"), err=True)

"""TOML as people save it, with errors that name the place."""

import re
from pathlib import Path
from typing import Any

import tomli  # Compiled, so the rules load several times faster than with tomllib.

from finishd.errors import ConfigError, FinishdError
from finishd_parsers.text import decode_file


def read_toml(path: Path, what: str) -> dict[str, Any]:
    """Raises ConfigError. `what` is the file in the user's words, such as "the rules"."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot read {what}: {error.strerror}") from None
    return parse_toml(raw, path, ConfigError)


def parse_toml(raw: bytes, path: Path, error_type: type[FinishdError]) -> dict[str, Any]:
    text = re.sub(r"\r\n?", "\n", decode_file(raw))
    try:
        return tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise error_type(f"{path}: not valid TOML: {error}") from None

"""Secrets that live in files of their own."""

import os
import re
from pathlib import Path

from finishd.errors import ConfigError

_FILE_NAME = re.compile(r"[\w/-]+\.[a-z]{2,4}")


def read_secret(file: str, key: str) -> str:
    """The secret in `file`, which setting `key` named. A bare name may be a systemd credential."""
    folder = Path(os.environ.get("CREDENTIALS_DIRECTORY", ""))
    path = folder / os.path.expanduser(file)  # noqa: PTH111
    try:
        secret = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        if _is_surely_a_path(file, folder):
            raise ConfigError(f"{key}: cannot read {path}: {error.strerror}") from None
        raise ConfigError(
            f"{key}: cannot read the file that it names: {error.strerror}. The value is not shown,"
            " since it may be the secret itself; write the secret into a file, and give its path"
        ) from None
    if not secret:
        raise ConfigError(f"{key}: {path} is empty; write the secret into it")
    return secret


def _is_surely_a_path(file: str, folder: Path) -> bool:
    """A key may hold slashes too, but it does not start with the name of something that exists."""
    path = Path(os.path.expanduser(file))  # noqa: PTH111
    top = Path(*path.parts[: 2 if path.is_absolute() else 1])
    return os.path.lexists(folder / top) or bool(_FILE_NAME.fullmatch(file))
